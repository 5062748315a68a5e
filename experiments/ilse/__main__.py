"""The ILSE paper's experiments and their sizes."""

from experiments import scoring
from experiments.ilse import few_shot, page, parameters, protocol, similarity
from experiments.ilse.page import CLASSIFICATION, GRAPHS, SIZE_POOLERS
from experiments.ilse.protocol import LORA, MLP_ON_BEST, POOLERS
from experiments.paper import Experiment, Paper, Size, sizes
from experiments.scoring import LAYER_POOLERS

PYTHIAS = [f"EleutherAI/pythia-{size}" for size in ("14m", "31m", "70m", "160m", "410m", "1b", "1.4b", "2.8b")]
_14M, _70M, _410M = PYTHIAS[:5:2]
MODELS = [_410M, "google/gemma-2-2b", "meta-llama/Meta-Llama-3-8B"]

_ON_SIMILARITY = [name for name in POOLERS if name != MLP_ON_BEST]
_COUNTED = ["weighted", "mlp", "dwatt", "set", "fc", "cayley"]
_FEW = ["mean", "all-layers", "mlp", "set", "fc", "cayley"]
_ON_BANKING = ["mean", "mlp", "set", "fc", "cayley"]
_MTOP = {"train_rows": 2000, "test_rows": 1000, "seeds": 1}
_EMOTION = _MTOP | {"test_rows": 500}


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
            published=sizes(MODELS, CLASSIFICATION, poolers=[*POOLERS, LORA]),
            small=sizes([_410M], ["poem_sentiment"], poolers=POOLERS)
            + sizes([_410M], ["mtop_domain", "mtop_intent"], poolers=POOLERS, **_MTOP)
            + sizes([_410M], ["emotion"], poolers=POOLERS, **_EMOTION)
            + sizes([_410M], ["banking77"], poolers=_ON_BANKING)
            + sizes([_70M], ["banking77"], poolers=[*_ON_BANKING, LORA]),
        ),
        Experiment(
            "size",
            "Pythia's sizes, by the paper's protocol",
            protocol.run,
            page.size,
            protocol.cost,
            published=sizes(PYTHIAS, CLASSIFICATION, poolers=SIZE_POOLERS),
            small=sizes(PYTHIAS[:5], ["mtop_intent"], poolers=["mean", "best-layer", "cayley"], **_MTOP),
        ),
        Experiment(
            "few-shot",
            "Few-shot, by the paper's protocol",
            protocol.run,
            page.few_shot_protocol,
            protocol.cost,
            published=_curves(_410M, CLASSIFICATION, [2, 4, 8, 16, 32, 64, 128], poolers=["set", "fc", "cayley"]),
            small=_curves(_70M, ["banking77"], [2, 8, 32], poolers=["fc", "cayley"], seeds=1),
        ),
        Experiment(
            "similarity",
            "Similarity, by the paper's protocol",
            similarity.by_protocol,
            page.similarity_protocol,
            similarity.protocol_cost,
            published=sizes(MODELS, poolers=_ON_SIMILARITY),
            small=sizes([_410M], poolers=_ON_SIMILARITY, train_rows=1500, test_rows=300, seeds=1),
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
            small=sizes([_70M], poolers=LAYER_POOLERS),
        ),
    ],
)

if __name__ == "__main__":
    PAPER.command()()
