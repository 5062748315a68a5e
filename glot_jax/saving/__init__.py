"""A fitted model on disk, on the hub, and as an export."""
