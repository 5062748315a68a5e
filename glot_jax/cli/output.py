"""Results go to standard output; notes and warnings to standard error."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any


def show_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        from glot_jax.data import writing

        print(writing.as_json(result))
        return
    for name, value in _lines(result):
        print(f"{name.replace('_', ' '):<22} {value}")


def show_columns(table: Any) -> None:
    """A file of plain lines has none to speak of."""
    if table.columns_read and table.sheet.has_columns:
        texts_first = sorted(table.columns_read.items(), key=lambda read: read[0] not in ("text", "pair"))
        listed = ", ".join(f"{role} from {column!r:.200}" for role, column in texts_first)
        print(f"{table.sheet.name}: {listed}", file=sys.stderr)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[tuple[str, str]]:
    for name, value in result.items():
        if not isinstance(value, Mapping):
            yield indent + name, f"{value:.4g}" if isinstance(value, float) else str(value)
        elif value:
            yield indent + name, ""
            yield from _lines(value, indent + "  ")
