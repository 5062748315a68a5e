"""The ILSE paper's tables of classification and similarity, by its protocol and at its sizes."""

from functools import partial
from typing import NamedTuple

import glot_jax as gj
from experiments.ilse import protocol, similarity
from experiments.tables.estimates import Cost, Model
from experiments.tables.running import Part, table_command

MODELS = ["EleutherAI/pythia-410m", "google/gemma-2-2b", "meta-llama/Meta-Llama-3-8B"]
POOLERS = ["mean", "best-layer", "weighted", "mlp", "dwatt", "set", "fc", "cayley"]


class _Size(NamedTuple):
    train_texts: int
    other_texts: int
    # Roughly, since it depends on the tokenizer.
    tokens_a_text: int


_SIZES = {
    "banking77": _Size(10_003, 3_080, 14),
    "emotion": _Size(16_000, 4_000, 21),
    "mtop_domain": _Size(15_667, 6_600, 9),
    "mtop_intent": _Size(15_667, 6_600, 9),
    "poem_sentiment": _Size(892, 209, 10),
    "similarity": _Size(2 * 5_749, 2 * 23_950, 12),
}


def part_of(task: str) -> Part:
    cost = partial(_cost, _SIZES[task])
    if task == "similarity":
        run = partial(similarity.main, task=similarity.SIMILARITY, pooler=POOLERS, protocol=True)
        return Part("similarity/protocol", POOLERS, run, cost)
    return Part(f"protocol/{task}", POOLERS, partial(protocol.main, task=[task], pooler=POOLERS), cost)


def _cost(size: _Size, model: Model) -> Cost:
    training, hidden = gj.Training.ilse_paper(), gj.poolers.CayleyConfig().hidden_width
    texts, layers = size.train_texts + size.other_texts, model.depth + 1
    texts_trained = size.train_texts * (training.max_epochs or 0)
    # Half of the poolers map every layer, and `best-layer` trains once for each.
    operations = texts_trained * layers * hidden * (4 * model.width + 6 * hidden) / 2
    steps = texts_trained / training.batch_size * (1 + layers / len(POOLERS))
    return Cost(model.forward(texts * size.tokens_a_text), model.stored(texts * layers), operations, steps)


app = table_command(__doc__, part_of, list(_SIZES), MODELS)
if __name__ == "__main__":
    app()
