"""How the time and the memory of `drift` grow with the rows. The backbone's pass is left out."""

import time
from typing import Any

import numpy as np

from experiments.benchmarks import timing
from experiments.benchmarks.inputs import Inputs
from glot_jax.evaluation.drift.groups import TextChange
from glot_jax.evaluation.drift.periods import Periods

_ROWS = (10_000, 100_000)
_WIDTH, _TOPICS, _NEW_TOPIC_SHARE = 384, 100, 0.05


def measure(inputs: Inputs) -> dict[str, Any]:
    queries = inputs.column("banking77", "text")
    few, many = (timing.in_own_process(_one_size, queries, rows) for rows in _ROWS)
    return {
        "sizes": [few, many],
        "seconds_ratio": many["seconds"] / few["seconds"],
        "memory_ratio": many["peak_gigabytes"] / few["peak_gigabytes"],
    }


def _one_size(queries: list[str], rows: int) -> dict[str, Any]:
    """Each text is as long as a real query, of words drawn from all. Its vector is one of some topics', plus noise."""
    generator = np.random.default_rng(0)
    words = np.array(" ".join(queries).split())
    lengths = generator.choice([len(query.split()) for query in queries], rows)
    texts: list[Any] = [" ".join(generator.choice(words, length)) for length in lengths]
    topics = generator.integers(1, _TOPICS, rows)
    topics[-round(_NEW_TOPIC_SHARE * rows / 2) :] = 0
    centres = generator.standard_normal((_TOPICS, _WIDTH), np.float32)

    started = time.process_time()
    periods = Periods.of(texts[: rows // 2], texts[rows // 2 :])
    vectors = generator.standard_normal((rows, _WIDTH), np.float32)
    vectors += centres[topics[periods.places + rows // 2 * periods.is_new]]
    change = TextChange(periods, vectors)
    groups = change.groups()
    return {
        "rows": rows,
        "distinct_texts": len(periods.sizes),
        "seconds": time.process_time() - started,
        "peak_gigabytes": timing.resident_gigabytes(),
        "p_value": change.p_value,
        "groups": len(groups),
    }
