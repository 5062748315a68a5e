"""Joins the requests that arrive while the model is busy. A request that finds it idle waits for no other."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from glot_jax.runtime.model import ExportedModel, Request, Result
from glot_jax.runtime.server.metrics import Metrics
from glot_jax.runtime.session import Stop

Results = dict[str, Result]


class ModelFailure(Exception):
    """The request had passed every check, so its client is not to blame."""


class Batcher:
    """An input that is larger than a batch is one call of the graph, which may take seconds.

    Such inputs have a lane of their own, beside that of the batches. So they hold up only each other, and only one of
    them has its states in memory.
    """

    def __init__(self, model: ExportedModel, max_tokens: int, metrics: Metrics) -> None:
        self._max_tokens = max_tokens
        self._batches = _Lane(model, max_tokens, metrics)
        self._long_inputs = _Lane(model, max_tokens, metrics)

    async def run(self, parts: Sequence[Request], wants_vectors: bool) -> Results:
        """Each part joins the back of its lane once the one before is answered, so requests take turns."""
        found = []
        for part in parts:
            lane = self._long_inputs if part.tokens_read > self._max_tokens else self._batches
            found.append(await lane.run(part, wants_vectors))
        return {name: Result.joined([results[name] for results in found]) for name in found[0]}


@dataclass(frozen=True, eq=False)
class _Waiting:
    request: Request
    # A classifier's pooled vectors, which may cost a pooler that its labels do not need.
    wants_vectors: bool
    # It is cancelled when the client goes.
    results: asyncio.Future[Results]


class _Lane:
    """All but `model.run` happens in the event loop, so nothing is locked."""

    def __init__(self, model: ExportedModel, max_tokens: int, metrics: Metrics) -> None:
        self._model, self._max_tokens, self._metrics = model, max_tokens, metrics
        self._waiting: deque[_Waiting] = deque()
        # ONNX Runtime spreads one batch over the cores.
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    async def run(self, request: Request, wants_vectors: bool) -> Results:
        results = asyncio.get_running_loop().create_future()
        waiting = _Waiting(request=request, wants_vectors=wants_vectors, results=results)
        self._waiting.append(waiting)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await results
        except asyncio.CancelledError:
            if waiting in self._waiting:
                self._waiting.remove(waiting)
            raise

    async def _work(self) -> None:
        while self._waiting:
            await self._answer(self._next_batch())

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        tokens = batch[0].request.tokens_read
        while self._waiting and tokens + self._waiting[0].request.tokens_read <= self._max_tokens:
            batch.append(self._waiting.popleft())
            tokens += batch[-1].request.tokens_read
        self._metrics.batch_requests.observe(len(batch))
        self._metrics.batch_tokens.observe(tokens)
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        try:
            found = await self._run_while_wanted(batch)
        except Exception as error:
            wanted = [waiting for waiting in batch if not waiting.results.cancelled()]
            if len(batch) > 1:
                for waiting in wanted:  # Only the request that is at fault fails.
                    await self._answer([waiting])
            elif wanted:
                failure = ModelFailure()
                failure.__cause__ = error
                wanted[0].results.set_exception(failure)
        else:
            for waiting, results in zip(batch, found, strict=True):
                if not waiting.results.cancelled():
                    waiting.results.set_result(results)

    async def _run_while_wanted(self, batch: list[_Waiting]) -> list[Results]:
        stop = Stop()

        def stop_if_all_have_gone(_: object) -> None:
            if all(waiting.results.cancelled() for waiting in batch):
                stop.set()

        for waiting in batch:
            waiting.results.add_done_callback(stop_if_all_have_gone)
        requests = [waiting.request for waiting in batch]
        run = partial(self._model.run, requests, vectors=any(waiting.wants_vectors for waiting in batch), stop=stop)
        with self._metrics.batch_seconds.time():
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
