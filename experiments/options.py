"""The options that every script takes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

import glot_jax as gj
from experiments.files import DEFAULT_OUT, public_name
from experiments.records import Record

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-70m"


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: Annotated[str, typer.Option(help="The backbone's hub name or folder.")]
    data_dir: Annotated[Path | None, typer.Option(help="Holds TASK/SPLIT.jsonl. By default, the hub is read.")] = None
    seeds: int = 3
    dtype: str = "float32"
    out: Annotated[Path, typer.Option(help="The folder of results.")] = DEFAULT_OUT

    @cached_property
    def backbone(self) -> gj.Backbone:
        return gj.Backbone.from_pretrained(self.model, dtype=self.dtype)

    def read(self, task: str, split: str) -> Any:
        return gj.read_task(task, split, data_dir=self.data_dir)

    def record_name(self, name: str) -> str:
        return f"{name}-{Path(public_name(self.model)).name}"

    def record(self, name: str, data: Any, **settings: Any) -> Record:
        """`data` is all that its cells read."""
        pinned = {"model": public_name(self.model), "revision": self.backbone.revision, "dtype": self.dtype}
        return Record(self.out, self.record_name(name), pinned | settings, data, self.backbone.digest)


def command(script: Callable[..., None], model: str) -> typer.Typer:
    """`script(setup, ...)` as a command with `Setup`'s options and its own. `model` is the default backbone."""
    shared = dict(inspect.signature(Setup).parameters)
    shared["model"] = shared["model"].replace(default=model)
    _, *own = inspect.signature(script).parameters.values()

    def main(**options: Any) -> None:
        script(Setup(**{name: options.pop(name) for name in shared}), **options)

    main.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(help=script.__globals__["__doc__"])(main)
    return app
