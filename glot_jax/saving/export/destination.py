"""Puts a finished export in its folder: all of it or none, and never over a file of the user's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from glot_jax.errors import GlotError, writing_to
from glot_jax.outputs.drafts import draft_folder, remove_abandoned_drafts
from glot_jax.outputs.files import Output, close_as, nearest_folder, users_files
from glot_jax.runtime.manifest import CONFIG, GRAPH, SUMMARIES, TOKENIZER, is_export

# The config comes last, since it is what makes a folder an export.
_FILES = (GRAPH, f"{GRAPH}.data", TOKENIZER, SUMMARIES, CONFIG)


@contextmanager
def exporting_to(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yields an empty draft, whose files go to the folder if nothing is raised."""
    _check_destination(folder, overwrite)
    # On the same file system: inside a folder that exists, which may be a mount, and else beside it.
    beside = folder.resolve().parent
    place = folder if folder.exists() else beside
    with writing_to(folder):
        place.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(beside)
        with draft_folder(place) as drafts:
            draft = drafts / "export"
            draft.mkdir()
            yield draft
            _check_destination(folder, overwrite)  # Again, since the user may have put files there during the work.
            _publish(draft, folder)
    for output in _outputs(folder, overwrite):
        output.keep_receipt()


def _outputs(folder: Path, overwrite: bool) -> list[Output]:
    return [
        Output(file=folder / name, kind="export", overwrite=overwrite) for name in _FILES if (folder / name).exists()
    ]


def _check_destination(folder: Path, overwrite: bool) -> None:
    if nearest_folder(folder, "export to") != folder:
        return
    names = users_files(folder)
    if names and not overwrite and not is_export(folder):
        raise GlotError(
            f"{folder} holds {names[0]}, and is not an export; name another folder, or pass --overwrite, "
            "or overwrite=True in Python"
        )
    for output in _outputs(folder, overwrite):
        output.check()


def _publish(draft: Path, folder: Path) -> None:
    """A new folder appears at once. In another, only an export's own files are replaced: all of them, or none."""
    if not folder.exists():
        draft.rename(folder.resolve())
        return
    old = [(folder / name, draft.with_name(f"old-{name}")) for name in reversed(_FILES) if (folder / name).exists()]
    new = [(draft / name, folder / name) for name in _FILES if (draft / name).exists()]
    for file, target in new:
        # A file that the earlier export lacked tells as much as its graph does.
        close_as(file, target if target.exists() else folder / GRAPH)
    with ExitStack() as undo:
        for source, target in [*old, *new]:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
