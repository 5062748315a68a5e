"""A stand-in for a bucket, at standin://bucket. No test names a real protocol, whose driver would use the network."""

import fsspec
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

ROOT = "standin://bucket"


class Bucket(AbstractFileSystem):
    """As awkward as real ones: it has no folders and no renaming, and appending replaces a file, as in gcsfs.

    An upload that is interrupted keeps the part that was sent, as fsspec's own buffered files do.
    """

    protocol = "standin"

    def before(self, request, path):
        """Is called before each request. A test may put one that raises in its place."""

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        self.before("list", path)
        found = {}
        for name, data in self.objects.items():
            if name == path or name.startswith(f"{path}/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                kind = "file" if child == name else "directory"
                found[child] = {"name": child, "type": kind, "size": len(data) if kind == "file" else 0}
        if not found:
            raise FileNotFoundError(path)
        return list(found.values()) if detail else list(found)

    def info(self, path, **_):
        path = self._strip_protocol(path)
        own = [found for found in self.ls(path) if found["name"] == path]
        return own[0] if own else {"name": path, "type": "directory", "size": 0}

    def cp_file(self, source, target, **_):
        self.before("copy", self._strip_protocol(target))
        self.objects[self._strip_protocol(target)] = self.objects[self._strip_protocol(source)]

    def _rm(self, path):
        self.before("delete", path := self._strip_protocol(path))
        self.objects.pop(path, None)

    def _open(self, path, mode="rb", **_):
        if not path.startswith("bucket/"):
            raise FileNotFoundError(path.partition("/")[0])
        return _File(self, path, mode)


class _File(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.before("read", self.path)
        return self.fs.objects[self.path][start:end]

    def _upload_chunk(self, final=False):
        if final:
            data = self.buffer.getvalue()
            self.fs.objects[self.path] = data[: len(data) // 2]
            self.fs.before("write", self.path)
            self.fs.objects[self.path] = data
        return final


def empty_bucket():
    fsspec.register_implementation("standin", Bucket, clobber=True)
    bucket = fsspec.filesystem("standin")
    bucket.objects = {}
    reconnect(bucket)
    return bucket


def cut_off_after(bucket, changes):
    """From then on every change fails, as if the process had been killed, so nothing can be tidied either."""
    left = iter(range(changes))

    def before(request, path):
        if request in ("write", "copy", "delete") and next(left, None) is None:
            raise ConnectionError("the line is down")

    bucket.before = before


def reconnect(bucket):
    bucket.before = lambda request, path: None
