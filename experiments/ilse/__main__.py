"""The ILSE paper's experiments and their sizes."""

from experiments import scoring
from experiments.ilse import few_shot, first_token, page, parameters, protocol, similarity
from experiments.ilse.first_token import MIDDLE, UNTRAINED
from experiments.ilse.methods import GCNS, LORA, METHODS, MLP_ON_BEST, POOLERS
from experiments.ilse.page import CLASSIFICATION, GRAPHS, SIZE_POOLERS
from experiments.ilse.search import AUTHORS, RATES
from experiments.paper import Experiment, Paper, Size, sizes
from experiments.scoring import LAYER_POOLERS

PYTHIAS = [f"EleutherAI/pythia-{size}" for size in ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b")]
_14M, _70M, _410M = PYTHIAS[:5:2]
MODELS = [_410M, "google/gemma-2-2b", "meta-llama/Meta-Llama-3-8B"]

_ON_SIMILARITY = ["weighted", "mlp", MLP_ON_BEST, "dwatt", "set", "fc", GCNS[1]]
_COUNTED = ["weighted", "mlp", "dwatt", "set", "fc", "cayley"]
_FEW = ["mean", "all-layers", "mlp", "set", "fc", "cayley"]
_ON_BANKING = ["mean", "mlp", "set", "fc", "cayley"]
_MTOP = {"train_rows": 2000, "test_rows": 1000, "seeds": 1}
_EMOTION = _MTOP | {"test_rows": 500}
_PAIRS: Size = {"train_rows": 1500, "test_rows": 300, "seeds": 1}
# A run that has collapsed is given up.
_BRIEF = RATES | {"patience": [8]}
_DECODERS = ["distilbert/distilgpt2", _70M, "HuggingFaceTB/SmolLM2-135M"]
_ON_CLASSES = ["mean", MIDDLE, "cayley", "fusion"]
_ON_PAIRS = ["mean" + UNTRAINED, MIDDLE + UNTRAINED, "mean", MIDDLE, "cayley"]


def _curves(model: str, tasks: list[str], counts: list[int], **others: object) -> list[Size]:
    return [size for shots in counts for size in sizes([model], tasks, shots=shots, **others)]


PAPER = Paper(
    "ILSE",
    [
        Experiment(
            "protocol",
            "Classification by the paper's protocol",
            protocol.run,
            page.protocol,
            protocol.cost,
            published=sizes(MODELS, CLASSIFICATION, poolers=METHODS, search=AUTHORS),
            small=sizes([_410M], ["poem_sentiment"], poolers=POOLERS)
            + sizes([_410M], ["mtop_domain", "mtop_intent"], poolers=POOLERS, **_MTOP)
            + sizes([_410M], ["emotion"], poolers=POOLERS, **_EMOTION)
            + sizes([_410M], ["banking77"], poolers=_ON_BANKING)
            + sizes([_70M], ["banking77"], poolers=[*_ON_BANKING, LORA])
            + sizes([_70M], ["banking77"], poolers=["mlp"], search=RATES, seeds=1),
        ),
        Experiment(
            "size",
            "Pythia's sizes, by the paper's protocol",
            protocol.run,
            page.size,
            protocol.cost,
            published=sizes(PYTHIAS, CLASSIFICATION, poolers=SIZE_POOLERS, search=AUTHORS),
            small=sizes(PYTHIAS[:5], ["mtop_intent"], poolers=["mean", "best-layer", "cayley"], **_MTOP),
        ),
        Experiment(
            "few-shot",
            "Few-shot, by the paper's protocol",
            protocol.run,
            page.few_shot_protocol,
            protocol.cost,
            published=_curves(
                _410M, CLASSIFICATION, [2, 4, 8, 16, 32, 64, 128], poolers=["set", "fc", "cayley"], search=AUTHORS
            ),
            small=_curves(_70M, ["banking77"], [2, 8, 32], poolers=["fc", "cayley"], search=RATES, seeds=1),
        ),
        Experiment(
            "similarity",
            "Similarity, by the paper's protocol",
            similarity.by_protocol,
            page.similarity_protocol,
            similarity.protocol_cost,
            published=sizes(MODELS, poolers=METHODS, search=AUTHORS),
            small=sizes([_410M], poolers=["mean", "best-layer"], **_PAIRS)
            + sizes([_410M], poolers=["cayley"], search=_BRIEF | {"gnn_layers": [1, 2]}, **_PAIRS)
            + sizes([_410M], poolers=_ON_SIMILARITY, search=_BRIEF, **_PAIRS),
        ),
        Experiment(
            "token-layers",
            "The graph of tokens and layers, by the paper's protocol",
            protocol.run,
            page.token_layers,
            protocol.cost,
            published=sizes([_410M], CLASSIFICATION, poolers=GRAPHS),
            small=sizes([_70M], ["mtop_intent"], poolers=GRAPHS, **_MTOP),
        ),
        Experiment(
            "parameters",
            "Trainable parameters",
            parameters.run,
            page.parameters,
            parameters.cost,
            published=sizes([*PYTHIAS, *MODELS[1:]], poolers=_COUNTED),
            small=sizes(PYTHIAS[:-1], poolers=_COUNTED),
        ),
        Experiment(
            "fair-classification",
            "Classification with our defaults",
            scoring.with_defaults,
            page.classification,
            scoring.defaults_cost,
            published=sizes(MODELS, CLASSIFICATION, poolers=LAYER_POOLERS),
            small=sizes([_70M], CLASSIFICATION[:2], poolers=[*LAYER_POOLERS, "glot", "fusion"])
            + sizes([_70M], CLASSIFICATION[2:], poolers=LAYER_POOLERS)
            + sizes([_14M, _410M], ["banking77"], poolers=["mean", "all-layers", "set", "fc", "cayley"]),
        ),
        Experiment(
            "fair-few-shot",
            "Few-shot with our defaults",
            few_shot.run,
            page.few_shot,
            few_shot.cost,
            published=_curves(_410M, CLASSIFICATION, [2, 8, 32, 128], poolers=_FEW),
            small=_curves(_70M, ["banking77"], [2, 8, 32], poolers=_FEW)
            + _curves(_70M, ["emotion"], [2, 8, 32, 128], poolers=_FEW),
        ),
        Experiment(
            "fair-similarity",
            "Similarity with our defaults",
            similarity.with_defaults,
            page.similarity,
            similarity.defaults_cost,
            published=sizes(MODELS, poolers=LAYER_POOLERS),
            small=sizes([_70M], poolers=LAYER_POOLERS, keep_first_token=True),
        ),
        Experiment(
            "first-token",
            "A decoder's first token, with our defaults",
            first_token.run,
            page.first_token,
            first_token.cost,
            published=sizes(MODELS, ["stsb"], poolers=_ON_PAIRS, train_rows=4500, scored_rows=1000)
            + sizes(MODELS, CLASSIFICATION[:4], poolers=_ON_CLASSES, train_rows=8000, scored_rows=2000),
            small=sizes(_DECODERS, ["stsb"], poolers=_ON_PAIRS, train_rows=700, scored_rows=500, seeds=1)
            + sizes(_DECODERS, ["mtop_intent"], poolers=_ON_CLASSES, train_rows=1000, scored_rows=1000, seeds=1),
        ),
    ],
)

if __name__ == "__main__":
    PAPER.command()()
