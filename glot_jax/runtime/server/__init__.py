"""An exported folder over HTTP. Of its modules, only `limits` can be imported without the extra `serve`."""
