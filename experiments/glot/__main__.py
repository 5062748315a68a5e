"""The GLOT paper's experiments and their sizes."""

from experiments import scoring
from experiments.glot import ablations, noise, page, protocol, retrieval, search, timings
from experiments.glot.page import GLUE
from experiments.glot.protocol import TRAIN_ROWS
from experiments.options import BERT, MINILM, PYTHIA
from experiments.paper import Experiment, Paper, sizes
from experiments.scoring import TOKEN_POOLERS

ROBERTA, SMOLLM, MISTRAL = "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-360M", "mistralai/Mistral-7B-v0.1"
MODERNBERT, MPNET = "answerdotai/ModernBERT-base", "sentence-transformers/all-mpnet-base-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
TINYLLAMA, LLAMA = "TinyLlama/TinyLlama-1.1B-Chat-v1.0", "meta-llama/Llama-3.2-3B"
MODELS = [BERT, ROBERTA, SMOLLM, TINYLLAMA, LLAMA, MISTRAL]

_PAPERS_POOLERS = [name for name in TOKEN_POOLERS if name != "fusion"]
_LEAKY, _FAIR = ([f"{form}-{share}" for share in (0.2, 0.5, 0.8, 0.9)] for form in ("leaky", "fair"))
_CHANGES = {"tau": [0.0, 0.2, 0.4, 0.6, 0.8], "convolution": ["gcn", "gin"]}
_CHANGES |= {"gnn_layers": [1, 4], "gnn_width": [64, 128], "jumping_knowledge": ["max", "mean"]}
# Without no edges, which `search` has by the same protocol.
_FEWER = {"baselines": protocol.BASELINES[:-1]}
_WHOLE = [task for task in [*GLUE, "imdb"] if task not in TRAIN_ROWS]
_AUTHORS_MTEB = {"poolers": ["adapool", scoring.NO_EDGES, "glot"], "untrained": ["cls", "mean", "max"]}
_AUTHORS_MTEB |= retrieval.ON_MTEB._asdict()
# A control that the paper lacks: the fixed poolers train a linear map too.
_ALL_TRAINED = {"poolers": _PAPERS_POOLERS, "untrained": [], **retrieval.ON_GLUE._asdict()}
_SMALL_MTEB = {"train_rows": 2000, "test_rows": 400}

# fmt: off
PAPER = Paper("GLOT", [
    Experiment(
        "protocol", "GLUE by the paper's protocol", protocol.run, page.protocol, protocol.cost,
        published=sizes(MODELS, GLUE),
        small=sizes([BERT], ["cola", "stsb", "wnli"], **_FEWER) + sizes([ROBERTA], ["cola"], **_FEWER)
        + sizes([BERT], ["mrpc"], taus=[0.6], **_FEWER),
    ),
    Experiment(
        "imdb", "IMDB by the paper's protocol", protocol.run, page.imdb, protocol.cost,
        published=sizes(MODELS, ["imdb"]),
        small=sizes([PYTHIA], ["imdb"], taus=[0.6], train_rows=500, test_rows=400, **_FEWER),
    ),
    Experiment(
        "mteb", "MTEB after contrastive training", retrieval.on_mteb, page.mteb, retrieval.cost,
        published=sizes(MODELS, ["msmarco"], **_AUTHORS_MTEB),
        small=sizes([DISTILBERT], ["all_nli"], **_AUTHORS_MTEB, **_SMALL_MTEB, seeds=1)
        + sizes([DISTILBERT], ["all_nli"], **_ALL_TRAINED, **_SMALL_MTEB),
    ),
    Experiment(
        "noise", "Signal in noise with the paper's head", noise.run, page.noise, noise.cost,
        published=sizes(MODELS, _LEAKY, poolers=_PAPERS_POOLERS, papers_head=True),
        small=sizes([MINILM], _LEAKY[-1:], poolers=_PAPERS_POOLERS, papers_head=True),
    ),
    Experiment(
        "ablations", "Ablations, with our defaults", ablations.run, page.ablations, ablations.cost,
        published=sizes([BERT, MISTRAL], ["cola", "sst2", "stsb", "mrpc", "rte"], changes=_CHANGES),
        small=sizes([BERT], ["cola"], changes=_CHANGES),
    ),
    Experiment(
        "search", "The authors' search", search.run, page.searches, search.cost,
        published=sizes([BERT, ROBERTA], ["cola"], cells=len(search.GRID)),
        small=sizes([BERT, ROBERTA], ["cola"], cells=32),
    ),
    Experiment(
        "cost", "Cost", timings.steps, page.cost, timings.steps_cost,
        published=sizes([BERT, MISTRAL], ["cola"], batches=20),
        small=sizes([BERT], ["cola"], batches=3),
    ),
    Experiment(
        "graph-share", "The graph's share of the time", timings.graph_share, page.graph_share, timings.graph_share_cost,
        published=sizes([MISTRAL], lengths=[512, 2048, 8192, 32768]),
        small=sizes(["HuggingFaceTB/SmolLM2-135M"], lengths=[512, 2048, 4096]),
    ),
    Experiment(
        "fair-scores", "GLUE and IMDB with our defaults", scoring.with_defaults, page.scores, scoring.defaults_cost,
        published=sizes(MODELS, _WHOLE, poolers=TOKEN_POOLERS)
        + sizes(MODELS, list(TRAIN_ROWS), poolers=TOKEN_POOLERS, train_rows=20_000),
        small=sizes([BERT], ["cola", "stsb", "mrpc", "rte", "wnli"], poolers=TOKEN_POOLERS)
        + sizes([BERT], ["sst2"], poolers=TOKEN_POOLERS, train_rows=10_000)
        + sizes([BERT], ["qqp", "mnli", "qnli"], poolers=TOKEN_POOLERS, train_rows=3000)
        + sizes([ROBERTA, SMOLLM], ["cola"], poolers=TOKEN_POOLERS)
        + sizes([MODERNBERT, MPNET], ["cola"], poolers=["mean", "glot"])
        + sizes([MINILM], ["imdb"], poolers=TOKEN_POOLERS, train_rows=2000)
        + sizes([PYTHIA], ["imdb"], poolers=["mean", "adapool", scoring.NO_EDGES, "glot"], train_rows=1000, seeds=1),
    ),
    Experiment(
        "fair-noise", "Signal in noise with our defaults", noise.run, page.fair_noise, noise.cost,
        published=sizes(MODELS, _FAIR + _LEAKY, poolers=_PAPERS_POOLERS, papers_head=False),
        small=sizes([MINILM], _FAIR + _LEAKY, poolers=_PAPERS_POOLERS, papers_head=False)
        + sizes([BERT], [_FAIR[-1], _LEAKY[-1]], poolers=_PAPERS_POOLERS, papers_head=False),
    ),
    Experiment(
        "fair-retrieval", "SciFact with our defaults", retrieval.on_scifact, page.scifact, retrieval.cost,
        published=sizes([BERT, MINILM], ["msmarco"], poolers=TOKEN_POOLERS, floored=["glot", "fusion"]),
        small=sizes([MINILM], ["all_nli"], poolers=TOKEN_POOLERS, floored=["glot", "fusion"], train_rows=3000),
    ),
])
# fmt: on

if __name__ == "__main__":
    PAPER.command()()
