"""What an experiment is run with: a backbone, the data, and where its results go."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import glot_jax as gj
from experiments.files import DEFAULT_OUT, public_name
from experiments.records import NO_LOG, NO_PART, Part, Record
from glot_jax.devices import default_dtype
from glot_jax.outputs.buckets import Place
from glot_jax.tracking import Log

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-70m"


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: str
    # Holds TASK/SPLIT.jsonl. Without it, the hub is read.
    data_dir: Path | None = None
    seeds: int = 3
    dtype: str = field(default_factory=default_dtype)
    out: Place = DEFAULT_OUT
    log: Log = NO_LOG
    part: Part = NO_PART

    @cached_property
    def backbone(self) -> gj.Backbone:
        return gj.Backbone.from_pretrained(self.model, dtype=self.dtype)

    def read(self, task: str, split: str) -> Any:
        return gj.read_task(task, split, data_dir=self.data_dir)

    def record(self, name: str, data: Any, **settings: Any) -> Record:
        """`data` is all that its cells read."""
        return self.record_for(self.backbone.digest, name, data, revision=self.backbone.revision, **settings)

    def record_for(self, weights: str | None, name: str, data: Any, **settings: Any) -> Record:
        model = public_name(self.model)
        settings = {"model": model, "dtype": self.dtype} | settings
        return Record(self.out, f"{name}-{Path(model).name}", settings, data, weights, self.part, self.log)
