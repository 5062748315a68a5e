"""A checkpoint's files: which of them decide its results, and telling one checkpoint from another."""

import logging
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.model_files import ADAPTER_CONFIG, CONFIG, MODULES, ModelFolder, files_digest
from glot_jax.backbones.network import Family
from glot_jax.backbones.weights import Tensor, check_adapter, list_tensors, saved_vocabulary, tied_head, with_adapter
from glot_jax.errors import GlotError, GlotWarning

_WEIGHTS, _ADAPTER_WEIGHTS = "model.safetensors", "adapter_model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_GENERATION = "generation_config.json"
_GENERATION_IN_CONFIG = (
    *("do_sample", "temperature", "top_k", "top_p", "typical_p", "num_beams", "min_length", "eos_token_id"),
    *("repetition_penalty", "no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"),
    *("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"),
)
_TOKENIZER_CONFIG = "tokenizer_config.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model", "tokenizer.model")
_TOKENIZER = (*_VOCABULARIES, "merges.txt", _TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json")
_NEEDED = (CONFIG, _GENERATION, _SHARD_INDEX, *_TOKENIZER)
_OPTIONAL = (ADAPTER_CONFIG, MODULES, "chat_template.jinja")


@dataclass(frozen=True)
class Checkpoint:
    """`base` holds the config and the weights. It is the folder that was `named`, unless that is an adapter alone.

    A head of format 1 was trained without any adapter or `is_causal`, which `as_first_release` overlooks likewise.
    """

    named: ModelFolder
    base: ModelFolder
    adapter: ModelFolder | None = None
    as_first_release: bool = False

    @classmethod
    def find(cls, name: str | os.PathLike[str], revision: str | None = None) -> "Checkpoint":
        """Fetches no weights yet, so that an unsupported model is refused before a long download."""
        checkpoint = cls.find_as_stock(name, revision)
        for folder, file in ((checkpoint.base, CONFIG), (checkpoint.tokenizer_folder, _TOKENIZER_CONFIG)):
            if folder.settings_in(file).get("auto_map"):
                raise GlotError(
                    f"its {file} names code of its own in auto_map, which is never run; if transformers' stock code "
                    "gives the same results, remove auto_map from a copy of the folder"
                )
        return checkpoint

    @classmethod
    def find_as_stock(
        cls, name: str | os.PathLike[str], revision: str | None, base: ModelFolder | None = None
    ) -> "Checkpoint":
        """Overlooks `auto_map`, for a saved head that was trained on the stock family's states.

        `base` takes the place of the one that a lone adapter names.
        """
        named = ModelFolder.find(name, revision)
        own = _transformer_in(named)
        if not own.has(ADAPTER_CONFIG):
            return cls(named, own)
        settings = own.read_json(ADAPTER_CONFIG)
        check_adapter(settings)
        return cls(named, own if own.has(CONFIG) else _base_of(settings, base), own)

    @classmethod
    def find_as_first_release(cls, name: str | os.PathLike[str], revision: str | None) -> "Checkpoint":
        folder = ModelFolder.find(name, revision)
        folder.fetch(_NEEDED)
        return cls(folder, folder, as_first_release=True)

    @property
    def folder(self) -> Path:
        return self.base.path

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.base.read_json(CONFIG)

    def generation_settings(self) -> dict[str, Any]:
        """As in transformers, an old checkpoint has them in its config."""
        if self.base.has(_GENERATION):
            return self.base.read_json(_GENERATION)
        return {name: value for name, value in self.settings.items() if name in _GENERATION_IN_CONFIG}

    def end_tokens(self) -> list[int]:
        """The tokens that end a generated text."""
        ids = (self.generation_settings() or self.settings).get("eos_token_id")
        return [ids] if isinstance(ids, int) else ids or []

    def open_config_and_tokenizer(self) -> tuple[Any, Any]:
        # Without a vocabulary, transformers quietly builds a tokenizer that knows no word.
        if not any(map(self.tokenizer_folder.has, _VOCABULARIES)):
            raise GlotError(f"no tokenizer: it needs one of {', '.join(_VOCABULARIES)}")
        logging.getLogger("transformers").addFilter(_is_not_about_pytorch)
        from transformers import AutoConfig, AutoTokenizer  # Late: this takes seconds.

        try:
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            path = self.tokenizer_folder.path
            tokenizer = AutoTokenizer.from_pretrained(
                path, config=config, trust_remote_code=False, truncation_side="right"
            )
        except Exception as error:  # The tokenizers library raises plain Exception.
            raise GlotError(f"its config or tokenizer is unusable: {error}") from error
        if self.as_first_release:
            config.is_causal = None
        if self.adapter is not None:
            config.vocab_size = saved_vocabulary(self._adapter_tensors, self._family) or config.vocab_size
        return config, tokenizer

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """From the files' headers. `prefix` is what a task head puts before the network's names."""
        base = list_tensors(self.weight_files)
        if self.adapter is None:
            return base
        merged = with_adapter(base, self._adapter_tensors, self.adapter.read_json(ADAPTER_CONFIG), prefix)
        return tied_head(merged, self._family) | merged if self.settings.get("tie_word_embeddings", True) else merged

    @cached_property
    def weight_files(self) -> list[Path]:
        if self.base.has(_WEIGHTS) or not self.base.has(_SHARD_INDEX):
            return self.base.fetch_weights([_WEIGHTS])
        return self.base.fetch_weights(sorted(set(self.base.read_json(_SHARD_INDEX).get("weight_map", {}).values())))

    @property
    def digest(self) -> str:
        """A hash of the config, the weights, the tokenizer and any adapter, as they were when it was first taken."""
        return self._first_look[1]

    def check_unchanged(self) -> None:
        """The weights are read long after the hash is taken, and states are stored under that hash."""
        stamps, digest = self._first_look
        if self._stamps() != stamps and self._hash() != digest:
            raise GlotError(f"the files of {self.named.name} have changed since it was opened; open it again")

    @cached_property
    def _first_look(self) -> tuple[list[tuple[int, ...]], str]:
        return self._stamps(), self._hash()

    def _stamps(self) -> list[tuple[int, ...]]:
        return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, self._hashed_files())]

    def _hash(self) -> str:
        if self.settings.get("is_causal") is False and not self.as_first_release:
            # Tells the pin of a head that was trained on such states from that of a head of format 1.
            return files_digest(self._hashed_files(), "both ways")
        return files_digest(self._hashed_files())

    def _hashed_files(self) -> list[Path]:
        tokenizer = (self.tokenizer_folder.path / name for name in _TOKENIZER)
        files = [self.folder / CONFIG, *self.weight_files, *tokenizer, *self._adapter_files]
        return [file for file in files if file.exists()]

    @property
    def _family(self) -> Family:
        return (ENCODER_FAMILIES | DECODER_FAMILIES)[self.settings["model_type"]]

    @property
    def _adapter_tensors(self) -> dict[str, Tensor]:
        return list_tensors(self._adapter_files[1:])

    @cached_property
    def _adapter_files(self) -> list[Path]:
        if self.adapter is None:
            return []
        return [self.adapter.path / ADAPTER_CONFIG, *self.adapter.fetch_weights([_ADAPTER_WEIGHTS])]

    @property
    def cuts_from_the_left(self) -> bool:
        return self.tokenizer_folder.settings_in(_TOKENIZER_CONFIG).get("truncation_side") == "left"

    @cached_property
    def tokenizer_folder(self) -> ModelFolder:
        return self.adapter if self.adapter and any(map(self.adapter.has, _VOCABULARIES)) else self.base


def _transformer_in(folder: ModelFolder) -> ModelFolder:
    """With its small files fetched. An old sentence-transformers checkpoint keeps it in a subfolder."""
    folder.fetch(_NEEDED)
    try:
        folder.fetch(_OPTIONAL)
    except GlotError as error:  # An offline cache may hold the rest alone.
        if not folder.has(ADAPTER_CONFIG) and ADAPTER_CONFIG in (folder.listed_files() or ()):
            raise
        message = f"{folder.name} is read as transformers reads it offline, from the cached files alone, since {error}"
        warnings.warn(message, GlotWarning, stacklevel=1)
    if not folder.has(MODULES) or "model_type" in folder.settings_in(CONFIG):
        return folder
    paths = folder.read_json(MODULES, lambda modules: [str(dict(module).get("path", "")) for module in modules])
    return _transformer_in(folder.within(paths[0])) if paths and paths[0] != folder.subfolder else folder


def _base_of(adapter: dict[str, Any], given: ModelFolder | None) -> ModelFolder:
    name = adapter.get("base_model_name_or_path")
    if not name:
        raise GlotError(f"it holds an adapter alone, whose {ADAPTER_CONFIG} gives no base_model_name_or_path")
    try:
        base = _transformer_in(given or ModelFolder.find(name, adapter.get("revision")))
    except GlotError as error:
        raise GlotError(f"it holds an adapter of {name}, but {error}") from error
    if base.has(ADAPTER_CONFIG):
        raise GlotError(f"it holds an adapter of {name}, which has an adapter itself; merge that with PEFT first")
    return base


def _is_not_about_pytorch(record: logging.LogRecord) -> bool:
    """transformers announces that no model can run without PyTorch, which is untrue of ours."""
    return not record.getMessage().startswith("PyTorch was not found")


Pin = dict[str, Any]


def pin_of(checkpoint: Checkpoint, dtype: str) -> Pin:
    pin = {**_place(checkpoint.named), "dtype": dtype, "digest": checkpoint.digest}
    has_own_base = checkpoint.base.name == checkpoint.named.name
    return pin if has_own_base else pin | {"base": _place(checkpoint.base)}


def find_pinned(pin: Pin, name: str | os.PathLike[str], revision: str | None) -> Checkpoint:
    """The checkpoint of that name, if it is the one that was pinned; any other would give wrong answers."""
    failure = GlotError(f"{name} differs in weights, config or tokenizer from the model this head was trained on")
    try:
        checkpoint = _find(name, revision, pin.get("base"))
        if checkpoint.digest == pin["digest"]:
            return checkpoint
    except GlotError as error:
        advice = "if the backbone has moved, say where to with backbone= in gj.load, or with --model"
        failure = GlotError(f"cannot load the model {name}: {error}; {advice}")
    with suppress(GlotError):
        checkpoint = Checkpoint.find_as_first_release(name, revision)
        if checkpoint.digest == pin["digest"]:
            return checkpoint
    raise failure


def _find(name: str | os.PathLike[str], revision: str | None, base: Pin | None) -> Checkpoint:
    """An adapter may name its base by a relative path, or by a branch that has moved on."""
    if base is not None:
        with suppress(GlotError):
            return Checkpoint.find_as_stock(name, revision, ModelFolder.find(base["name"], base["revision"]))
    return Checkpoint.find_as_stock(name, revision)


def _place(folder: ModelFolder) -> Pin:
    return {"name": folder.name, "revision": folder.revision}
