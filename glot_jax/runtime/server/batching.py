"""Joins the requests that arrive while the model is busy. A request that finds it idle waits for no other."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from glot_jax.runtime.model import ExportedModel, Request, Result
from glot_jax.runtime.server.metrics import Metrics

Results = dict[str, Result]


class _Waiting(NamedTuple):
    request: Request
    # A classifier's pooled vectors, which may cost a pooler that its labels do not need.
    wants_vectors: bool
    results: asyncio.Future[Results]


class Batcher:
    """All but `model.run` happens in the event loop, so nothing is locked."""

    def __init__(self, model: ExportedModel, max_tokens: int, metrics: Metrics) -> None:
        self._model, self._max_tokens, self._metrics = model, max_tokens, metrics
        self._waiting: deque[_Waiting] = deque()
        # ONNX Runtime spreads one batch over the cores.
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    async def run(self, request: Request, wants_vectors: bool) -> Results:
        results = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(request, wants_vectors, results))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        # A request that is cancelled must not spoil the future, which its batch will set.
        return await asyncio.shield(results)

    async def _work(self) -> None:
        while self._waiting:
            await self._answer(self._next_batch())

    def _next_batch(self) -> list[_Waiting]:
        batch = [self._waiting.popleft()]
        tokens = batch[0].request.tokens
        while self._waiting and tokens + self._waiting[0].request.tokens <= self._max_tokens:
            batch.append(self._waiting.popleft())
            tokens += batch[-1].request.tokens
        self._metrics.batch_requests.observe(len(batch))
        self._metrics.batch_tokens.observe(tokens)
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        requests = [waiting.request for waiting in batch]
        run = partial(self._model.run, requests, vectors=any(waiting.wants_vectors for waiting in batch))
        try:
            with self._metrics.batch_seconds.time():
                found = await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except Exception as error:
            if len(batch) == 1:
                batch[0].results.set_exception(error)
                return
            for waiting in batch:  # Only the request that is at fault fails.
                await self._answer([waiting])
        else:
            for waiting, results in zip(batch, found, strict=True):
                waiting.results.set_result(results)
