"""A request's inputs → tokens within the limits, in parts that can take turns with other requests."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from glot_jax.errors import GlotError
from glot_jax.runtime.model import ExportedModel, Request
from glot_jax.runtime.server.limits import Limits
from glot_jax.runtime.server.protocol import Reading
from glot_jax.text.inputs import Text, as_inputs, texts_of

# Fewer characters take less time to tokenize than to hand to a thread.
_CHARACTERS_FOR_A_THREAD = 1000
# The limits are checked, and other requests get their turn, after this many.
_CHARACTERS_AT_ONCE = 50_000
# An input takes about as long as this many characters do, even if it is empty.
_CHARACTERS_FOR_AN_INPUT = 20
# Prose has four or five. A text with more for each token that it may have is refused without being tokenized.
_MOST_CHARACTERS_FOR_A_TOKEN = 16
_SHORTEN = "split it, send truncate: true to read only its start, or raise --max-input-tokens"


class Admitted(NamedTuple):
    # In the inputs' order. Each fits in a batch, or else is one input.
    parts: list[Request]
    # The number of texts that were cut.
    cut: int


class Admission:
    def __init__(self, model: ExportedModel, limits: Limits) -> None:
        self._model, self._limits = model, limits
        # One, since a token takes the tokenizer hundreds of bytes.
        self._thread = ThreadPoolExecutor(1, "tokenizer")

    async def admit(self, inputs: list[Any], reading: Reading, **prompt: str) -> Admitted:
        self.check_count(len(inputs))
        cuts = bool(reading.truncate) or not self._model.reads_whole
        self._check_characters(inputs, cuts)
        texts = as_inputs(inputs, self._model.takes_pairs, "model")
        sizes = [_characters(text) + _CHARACTERS_FOR_AN_INPUT for text in texts]
        parts: list[Request] = []
        tokens = cut = 0
        for rows in _runs(sizes, _CHARACTERS_AT_ONCE):
            tokenize = partial(self._tokenize, texts[rows], cuts, prompt)
            if sum(sizes) < _CHARACTERS_FOR_A_THREAD:
                request = tokenize()
            else:
                request = await asyncio.get_running_loop().run_in_executor(self._thread, tokenize)
            tokens += request.tokens_read
            cut += request.cut
            self._check_cutting(request, reading)
            self._check_tokens(request, tokens, cuts)
            parts += _divided(request, self._limits.max_batch_tokens)
        return Admitted(parts=parts, cut=cut)

    def check_count(self, count: int) -> None:
        most = self._limits.max_request_texts
        if not 1 <= count <= most:
            raise GlotError(f"a request must have from 1 to {most} inputs; got {count}")

    def _tokenize(self, texts: Sequence[Text], cuts: bool, prompt: dict[str, str]) -> Request:
        if not cuts:
            for text in texts:
                self._check_rough_count(text)
        return self._model.tokenize(texts, truncate=cuts, **prompt)

    def _check_rough_count(self, text: Text) -> None:
        """Some scripts have several tokens for each character, so the limit on characters lets too many through."""
        most = self._limits.max_input_tokens
        long_parts = [part for part in texts_of(text) if len(part) > _CHARACTERS_AT_ONCE]
        if any(self._model.reaches(part, 2 * most) for part in long_parts):
            raise GlotError(f"an input may have at most {most} tokens; got about {2 * most} or more; {_SHORTEN}")

    def _check_characters(self, inputs: list[Any], cuts: bool) -> None:
        sizes = list(map(_characters, inputs))
        # Only /rerank can get past the limit on the body.
        if sum(sizes) > self._limits.max_body_bytes:
            raise GlotError(
                f"a request may have at most {self._limits.max_body_bytes} characters, and the query counts once for "
                f"each text; got {sum(sizes)}; send a shorter query, or fewer texts at once"
            )
        most = _MOST_CHARACTERS_FOR_A_TOKEN * self._limits.max_input_tokens
        if not cuts and max(sizes) > most:
            raise GlotError(f"an input may have at most {most} characters; got {max(sizes)}; {_SHORTEN}")

    def _check_cutting(self, request: Request, reading: Reading) -> None:
        if not request.cut:
            return
        max_length = self._model.max_length
        if reading.truncate is False:
            raise GlotError(f"this model cuts an input at {max_length} tokens, and truncate is false; leave it out")
        if reading.truncation_direction in ("left", "Left"):
            raise GlotError(
                f"an input has over {max_length} tokens, and only its end can be cut; leave out truncation_direction"
            )

    def _check_tokens(self, request: Request, tokens_so_far: int, cuts: bool) -> None:
        limits = self._limits
        # The texts of a pair that is read apart are padded to one length.
        largest = max(len(example) * text.tokens_read for example in request.examples for text in example)
        if largest > limits.max_input_tokens and cuts:
            raise GlotError(
                f"an input may have at most {limits.max_input_tokens} tokens; got {largest}, since this model cuts "
                f"a text only at {self._model.max_length}; split it, or raise --max-input-tokens"
            )
        if largest > limits.max_input_tokens:
            raise GlotError(
                f"an input may have at most {limits.max_input_tokens} tokens, counting its windows' overlap; "
                f"got {largest}; {_SHORTEN}"
            )
        if tokens_so_far > limits.max_request_tokens:
            raise GlotError(
                f"a request may have at most {limits.max_request_tokens} tokens; got {tokens_so_far} or more; "
                "send fewer texts at once"
            )


def _characters(text: Text) -> int:
    return sum(map(len, texts_of(text)))


def _divided(request: Request, most_tokens: int) -> list[Request]:
    sizes = [sum(text.tokens_read for text in example) for example in request.examples]
    return [replace(request, examples=request.examples[rows], cut=0) for rows in _runs(sizes, most_tokens)]


def _runs(sizes: Sequence[int], most: int) -> Iterator[slice]:
    """Of neighbours whose sizes add up to at most this. A larger one is a run by itself."""
    first = total = 0
    for place, size in enumerate(sizes):
        if place > first and total + size > most:
            yield slice(first, place)
            first, total = place, 0
        total += size
    yield slice(first, len(sizes))
