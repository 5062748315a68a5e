"""A seal says that a store's files were verified, and holds for as long as neither is changed by anything else."""

import json
from pathlib import Path

_SEAL_FILE = "seal.json"


def damaged_records(files: list[Path]) -> list[int] | None:
    """The numbers of the records that failed their checksums; None if the files are not as they were sealed."""
    try:
        seal = json.loads(files[0].with_name(_SEAL_FILE).read_bytes())
        return list(seal["damaged"]) if seal["files"] == _stamps(files) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def write_seal(files: list[Path], damaged: list[int]) -> None:
    """Under the store's lock. A seal that is only half written is no JSON, and so holds nothing."""
    files[0].with_name(_SEAL_FILE).write_text(json.dumps({"files": _stamps(files), "damaged": damaged}))


def _stamps(files: list[Path]) -> list[list[int]]:
    return [[status.st_ino, status.st_size, status.st_mtime_ns] for status in map(Path.stat, files)]
