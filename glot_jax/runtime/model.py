"""An exported model: raw texts → each head's answers, from one pass of the backbone."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.addresses import refuse_address
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.runtime.calls import Example, Input, OnnxGraph
from glot_jax.runtime.manifest import CONFIG, GRAPH, damaged, read_description
from glot_jax.runtime.session import Stop
from glot_jax.text.answers import HeadAnswers, LabelAnswers, SpanAnswers, VectorAnswers
from glot_jax.text.inputs import as_inputs, backbone_inputs
from glot_jax.text.reader import characters_to_reach, warn_of_cut_texts
from glot_jax.text.unfamiliarity import NO_SUMMARY, Summary
from glot_jax.text.vectors import similarities
from glot_jax.text.words import Located

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float

Texts = Iterable[str] | Iterable[Sequence[str]]

# The kinds of head that each call suits.
_LABELS, _ENCODERS = ("classification", "tags"), ("embedding",)
_OF_TEXTS = (*_LABELS, "regression")
_PREDICTORS, _POOLED = (*_OF_TEXTS, "spans"), (*_OF_TEXTS, *_ENCODERS)
_READERS_KEPT = 16


def load(folder: str | os.PathLike[str], *, threads: int | None = None) -> ExportedModel:
    """Opens a folder that `export` wrote, and checks that it is whole.

    Args:
        folder: The exported folder.
        threads: How many threads one call may use; by default one for each core that the process may use, by its
            affinity and its container's quota.

    Returns:
        The model, which many threads may share.
    """
    refuse_address(folder, "an export")
    if threads is not None:
        check_integer("threads", threads, 1)
    return ExportedModel(Path(folder).expanduser(), threads)


@dataclass(frozen=True)
class Request:
    """Checked and tokenized texts, for `ExportedModel.run`."""

    examples: list[Example]
    # Those that may answer it: under another prompt than the model's own, only encoders.
    heads: Collection[str]
    # The number of texts that were cut.
    cut: int

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def tokens(self) -> int:
        return sum(len(text.ids) for example in self.examples for text in example)

    @cached_property
    def tokens_read(self) -> int:
        """By the backbone, which reads a token once for each window that holds it."""
        return sum(text.tokens_read for example in self.examples for text in example)


@dataclass(frozen=True)
class Result:
    """One head's outputs for one request. Its methods give what `ExportedModel`'s of the same names do."""

    head: HeadAnswers
    summary: Summary | None
    # Logits, standard scores or an encoder's vectors. A tagger has a row for each token.
    outputs: Float[np.ndarray, "examples outputs"]
    # These two are there where `run` was asked for them.
    vectors: Float[np.ndarray, "examples width"] | None = None
    familiar: Float[np.ndarray, "examples features"] | None = None
    # A tagger's.
    texts: Sequence[Located] = ()

    @staticmethod
    def joined(results: Sequence[Result]) -> Result:
        """One head's results for several requests, as if for one."""

        def rows(arrays: list[Any]) -> Any:
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        return replace(
            results[0],
            outputs=rows([result.outputs for result in results]),
            vectors=rows([result.vectors for result in results]),
            familiar=rows([result.familiar for result in results]),
            texts=[text for result in results for text in result.texts],
        )

    def predict(self) -> Any:
        if isinstance(self.head, VectorAnswers):
            raise _unsuited("predict", _PREDICTORS, [self.head])
        if isinstance(self.head, SpanAnswers):
            return self.head.spans(self.outputs, self.head.words(self.texts))
        return self.head.predictions(self.outputs)

    def decisions(self) -> np.ndarray:
        """Each row's class, by its number; a flag for each tag; or its number."""
        return self.head.decisions(self.outputs) if isinstance(self.head, LabelAnswers) else self.predict()

    def predict_proba(self) -> Float[np.ndarray, "examples classes"]:
        if not isinstance(self.head, LabelAnswers):
            raise _unsuited("predict_proba", _LABELS, [self.head])
        return self.head.probabilities(self.outputs)

    def encode(self, normalise: bool = False, truncate_dim: int | None = None) -> Float[np.ndarray, "examples width"]:
        if truncate_dim is not None:
            check_integer("truncate_dim", truncate_dim, 1)
        if self.head.kind not in _POOLED:
            raise _unsuited("encode", _POOLED, [self.head])
        vectors = self.outputs if isinstance(self.head, VectorAnswers) else self.vectors
        if vectors is None:
            raise GlotError("this head's encode needs run(vectors=True)")
        return self.head.vectors(vectors, normalise, truncate_dim)

    def unfamiliarity(self) -> Float[np.ndarray, " examples"]:
        if self.head.kind not in _OF_TEXTS:
            raise _unsuited("unfamiliarity", _OF_TEXTS, [self.head])
        if self.summary is None:
            raise GlotError(NO_SUMMARY)
        if self.familiar is None:
            raise GlotError("unfamiliarity needs run(unfamiliarity=True)")
        return self.summary.scores(self.familiar, self.outputs)


class ExportedModel:
    """One or more heads on one backbone, in ONNX Runtime. `load` gives one.

    Its methods give what the estimators' do. Of several heads, each gives a dictionary by name, with every head that
    the call suits; or, with `head`, that head's result alone.

    Attributes:
        heads: By name. Each has a `kind` ("classification", "tags", "spans", "regression" or "embedding") and
            `labels`, in the order of `predict_proba`'s columns.
        takes_pairs: Whether the heads read pairs of texts.
        backbone: The name of the backbone.
        max_length: The most tokens that the backbone reads at once.
        reads_whole: Whether a longer text is read in windows, and not cut.
        graph: What `export` noted of the graph.
        text_columns: By head, the "text" and "pair" columns that `glot train` was told to read, if it was.
        uncalibrated: The names of the classifiers whose probabilities are not calibrated.
    """

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._description = description = read_description(folder)
        reader = description.reader
        self.heads = dict(description.heads)
        self.takes_pairs = description.pairs is not None
        self.backbone = description.backbone
        self.max_length = reader.max_length
        self.reads_whole = reader.reads_whole
        self.graph = description.graph
        self.text_columns = description.text_columns
        self.uncalibrated = list(description.uncalibrated)
        self._numbers = {name: number for number, name in enumerate(self.heads)}
        self._reader = lru_cache(_READERS_KEPT)(partial(replace, reader))
        self._texts_each = 2 if description.pairs == "apart" else 1
        self._graph = OnnxGraph(folder, reader.max_length, self._texts_each, threads)
        for name, head in self.heads.items():
            shape = self._graph.shapes.get(f"outputs_{self._numbers[name]}")
            if shape is None or (head.output_names and shape[-1] != len(head.output_names)):
                raise damaged(folder, f"the head {name} of {CONFIG} does not fit {GRAPH}")

    def predict(self, texts: Texts, *, head: str | None = None) -> Any:
        """Gives each text its likeliest label, its tags, its spans or its number.

        Args:
            texts: Texts or pairs, as in `fit`.
            head: The name of the one head to ask.

        Returns:
            An array [texts]; or each text's tags, as lists where `fit` was given lists, and otherwise as a 0/1 matrix.
            A tagger gives a list of spans for each text.
        """
        return self._ask(Result.predict, texts, head, _PREDICTORS)

    def predict_proba(self, texts: Texts, *, head: str | None = None) -> Any:
        """Computes each class's or tag's probability.

        Args:
            texts: Texts or pairs, as in `fit`.
            head: The name of the one head to ask.

        Returns:
            An array [texts, classes], in the order of the head's `labels`.
        """
        return self._ask(Result.predict_proba, texts, head, _LABELS)

    def unfamiliarity(self, texts: Texts, *, head: str | None = None) -> Any:
        """Scores how unlike a classifier's or a regressor's training texts each text is.

        Args:
            texts: Texts or pairs, as in `fit`.
            head: The name of the one head to ask.

        Returns:
            An array [texts], from 0 upwards.
        """
        return self._ask(Result.unfamiliarity, texts, head, _OF_TEXTS)

    def encode(
        self,
        texts: str | Texts,
        *,
        head: str | None = None,
        normalise: bool = False,
        prompt: str | None = None,
        prompt_name: str | None = None,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
    ) -> Any:
        """Computes an encoder's vectors, or the pooled vectors of any other head.

        Args:
            texts: A text, or several; or pairs, for a head of pairs.
            head: The name of the one head to ask.
            normalise: Makes each vector's length 1.
            prompt: For an encoder, a prompt in place of its own; "" for none.
            prompt_name: The name of one of the head's `prompts`, to use likewise.
            normalize_embeddings: sentence-transformers' name for `normalise`.
            truncate_dim: Keep only this many dimensions, before any `normalise`.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        if truncate_dim is not None:
            check_integer("truncate_dim", truncate_dim, 1)
        prompts = self._prompts(head, prompt, prompt_name)
        prompts = {name: prompts[name] for name in self._suited("encode", head, _POOLED) if name in prompts}
        return self._encode(texts, head, prompts, normalise or normalize_embeddings, truncate_dim)

    def encode_query(self, texts: str | Iterable[str], *, head: str | None = None) -> Any:
        """Encodes queries, under the checkpoint's prompt for them if it has one.

        Args:
            texts: A text, or several.
            head: The name of the one encoder to ask.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        return self._encode_as("query", texts, head)

    def encode_document(self, texts: str | Iterable[str], *, head: str | None = None) -> Any:
        """Encodes documents, under the checkpoint's prompt for them if it has one.

        Args:
            texts: A text, or several.
            head: The name of the one encoder to ask.

        Returns:
            An array [texts, width]; for a string, [width].
        """
        return self._encode_as("document", texts, head)

    def similarity(
        self, a: Float[ArrayLike, "*a width"], b: Float[ArrayLike, "*b width"], *, head: str | None = None
    ) -> Float[np.ndarray, "..."]:
        """Compares each of some vectors with each of others: by the cosine, unless the head's recipe says otherwise.

        Args:
            a: [m, width], or one vector.
            b: [n, width], or one vector.
            head: The name of the head that made the vectors, where there are several.

        Returns:
            An array [m, n], without the axis of an argument that is one vector.
        """
        return similarities(a, b, getattr(self.heads[self.head_named(head)], "similarity", "cosine"))

    def tokenize(
        self,
        texts: Texts,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        head: str | None = None,
        truncate: bool = False,
    ) -> Request:
        """Checks and tokenizes one request, so that `run` can process it together with others.

        Args:
            texts: Texts or pairs, as in `fit`.
            prompt: For an encoder, a prompt in place of its own; "" for none.
            prompt_name: The name of one of the head's `prompts`, to use likewise.
            head: The name of the encoder that the prompt is for, where there are several.
            truncate: Cuts a long text at `max_length`, even if the model would read it in windows.

        Returns:
            The request. It has a length, its number of `tokens`, the `tokens_read` by the backbone in all windows,
            and the number of texts that were `cut`.
        """
        prompts = self._prompts(head, prompt, prompt_name)
        # The heads have one backbone, so a name means the same to all that know it.
        (chosen,) = set(prompts.values())
        heads = self.heads if chosen == self._description.reader.prompt else prompts
        return self._request(texts, chosen, heads, truncate)

    def run(
        self,
        requests: Sequence[Request],
        heads: Collection[str] | None = None,
        *,
        vectors: bool = True,
        unfamiliarity: bool = True,
        stop: Stop | None = None,
    ) -> list[dict[str, Result]]:
        """Runs many requests in one batch.

        Args:
            requests: From `tokenize`.
            heads: The names of the heads to ask; by default all.
            vectors: Whether to keep what `encode` needs of a classifier or a regressor.
            unfamiliarity: Whether to keep what `unfamiliarity` needs.
            stop: Another thread may `set` it, and the run then ends early by raising.

        Returns:
            For each request, each head's `Result`, which has `predict`, `predict_proba`, `encode` and `unfamiliarity`.
        """
        further = []
        if vectors:
            further.append("vectors")
        if unfamiliarity:
            further.append("familiar")
        parts = {
            name: ["outputs", *(further if self.heads[name].kind in _OF_TEXTS else [])]
            for name in map(self.head_named, heads or self.heads)
        }
        wanted = [(name, part) for name in parts for part in parts[name]]
        examples = [example for request in requests for example in request.examples]
        arrays = self._graph.run(examples, [f"{part}_{self._numbers[name]}" for name, part in wanted], stop)
        found = dict(zip(wanted, arrays, strict=True))
        if not all(np.isfinite(found[name, "outputs"]).all() for name in parts):
            raise GlotError(
                f"the model's outputs are not numbers; if max_length was raised in its {CONFIG}, put it back"
            )

        def result(name: str, rows: slice, tokens: slice) -> Result:
            if self.heads[name].kind == "spans":
                texts = [text.located for (text,) in examples[rows] if text.located]
                return Result(self.heads[name], summary=None, outputs=found[name, "outputs"][tokens], texts=texts)
            own: dict[str, Any] = {part: found[name, part][rows] for part in parts[name]}
            return Result(self.heads[name], self._description.summaries.get(name), **own)

        results, rows, tokens = [], slice(0), slice(0)
        for request in requests:
            rows, tokens = slice(rows.stop, rows.stop + len(request)), slice(tokens.stop, tokens.stop + request.tokens)
            results.append({name: result(name, rows, tokens) for name in parts if name in request.heads})
        return results

    def reaches(self, text: str, tokens: int) -> bool:
        """Serves the rest of the library, and may change."""
        return characters_to_reach(self._description.reader.tokenizer, text, tokens) is not None

    def head_named(self, name: str | None) -> str:
        """Checks a head's name.

        Args:
            name: A head's name; or None, where there is only one.

        Returns:
            The head's name.
        """
        if name is None and len(self.heads) == 1:
            return next(iter(self.heads))
        check_choice("head", name, self.heads)
        return str(name)

    def _suited(self, call: str, head: str | None, kinds: Collection[str]) -> dict[str, Any]:
        asked = self.heads if head is None else {head: self.heads[self.head_named(head)]}
        suited = {name: one for name, one in asked.items() if one.kind in kinds}
        if not suited:
            raise _unsuited(call, kinds, asked.values())
        return suited

    def _prompts(self, head: str | None, prompt: str | None, name: str | None) -> dict[str, str]:
        """For each head that is to answer, the prompt that it reads the texts under."""
        own = self._description.reader.prompt
        if prompt is None and name is None:
            return dict.fromkeys(self.heads if head is None else [self.head_named(head)], own)
        encoders = self._suited("another prompt", head, _ENCODERS)
        return {key: encoder.chosen_prompt(own, prompt, name) for key, encoder in encoders.items()}

    def _request(self, texts: Texts, prompt: str, heads: Collection[str], truncate: bool = False) -> Request:
        if hasattr(texts, "columns") or hasattr(texts, "column_names"):
            raise GlotError("an exported model reads no table; pass its column of texts, or a list of pairs")
        description = self._description
        reader = self._reader(prompt=prompt, reads_whole=self.reads_whole and not truncate)
        inputs = backbone_inputs(as_inputs(texts, self.takes_pairs, "model"), description.pairs)
        sequences, second_lengths, cut = reader.tokenize(inputs)
        settings = (0 if description.pools_prompt else reader.prompt_tokens, reader.windows)
        read = [Input(*tokens, *settings) for tokens in zip(sequences, second_lengths, strict=True)]
        if any(self.heads[name].kind == "spans" for name in heads):
            located = reader.locate(list(map(str, inputs)))
            read = [text._replace(located=own) for text, own in zip(read, located, strict=True)]
        each = self._texts_each
        examples: list[Example] = [read[first : first + each] for first in range(0, len(read), each)]
        return Request(examples=examples, heads=heads, cut=cut)

    def _results(
        self, texts: Texts, prompt: str, heads: Collection[str], call: Callable[..., Any]
    ) -> dict[str, Result]:
        request = self._request(texts, prompt, heads)
        warn_of_cut_texts(request.cut, len(request) * self._texts_each, self.max_length)
        return self.run([request], heads, vectors=call is Result.encode, unfamiliarity=call is Result.unfamiliarity)[0]

    def _ask(self, call: Callable[[Result], Any], texts: Texts, head: str | None, kinds: Collection[str]) -> Any:
        heads = self._suited(call.__name__, head, kinds)
        results = self._results(texts, self._description.reader.prompt, heads, call)
        return self._one_or_all({name: call(result) for name, result in results.items()}, head)

    def _encode_as(self, role: str, texts: str | Iterable[str], head: str | None) -> Any:
        own, encoders = self._description.reader.prompt, self._suited(f"encode_{role}", head, _ENCODERS)
        prompts = {name: one.chosen_prompt(own, one.prompt_for(role), None) for name, one in encoders.items()}
        return self._encode(texts, head, prompts, normalise=False, truncate_dim=None)

    def _encode(
        self, texts: Any, head: str | None, prompts: dict[str, str], normalise: bool, truncate_dim: int | None
    ) -> Any:
        """One pass for each prompt."""
        is_one = isinstance(texts, str)
        texts = [texts] if is_one else list(texts) if isinstance(texts, Iterator) else texts
        results: dict[str, Result] = {}
        for prompt in set(prompts.values()):
            heads = [name for name in prompts if prompts[name] == prompt]
            results |= self._results(texts, prompt, heads, Result.encode)
        found = {name: results[name].encode(normalise, truncate_dim) for name in prompts}
        return self._one_or_all({name: vectors[0] if is_one else vectors for name, vectors in found.items()}, head)

    def _one_or_all(self, answers: dict[str, Any], head: str | None) -> Any:
        return answers if head is None and len(self.heads) > 1 else next(iter(answers.values()))


def _unsuited(call: str, kinds: Collection[str], heads: Iterable[HeadAnswers]) -> GlotError:
    found = " and ".join(dict.fromkeys(head.kind for head in heads))
    return GlotError(f"{call} needs a head for {' or '.join(kinds)}, and not for {found}")
