"""The rows of the ILSE paper's tables: each one's estimator, and the settings that its authors search."""

from dataclasses import replace
from typing import Any

import glot_jax as gj
from glot_jax.errors import check_choice
from glot_jax.poolers.base import config_class

# A value for each of some axes of the search.
Setting = dict[str, Any]

BEST_LAYER, MLP_ON_BEST = "best-layer", "mlp, best layer"
POOLERS = ["mean", BEST_LAYER, "weighted", "mlp", MLP_ON_BEST, "dwatt", "set", "fc", "cayley"]
GCNS = ["fc, gcn", "cayley, gcn"]
# The plain one has our own rank, and standardises its vectors.
LORA = "lora"
_RANKS = {f"{LORA}, rank {rank}": rank for rank in (1, 2, 3)}
LORAS = list(_RANKS)
METHODS = [*POOLERS, *GCNS, *LORAS]

_OF_TRAINING = ["learning_rate", "weight_decay", "patience"]
_OF_GRAPHS = ["dropout", "gnn_layers", "readout"]
_OF_POOLER: dict[str, list[str]] = {
    **{method: [] for method in ("mean", BEST_LAYER, "weighted", "all-layers", LORA, *LORAS)},
    **{method: ["dropout"] for method in ("dwatt", "token-cayley")},
    **{method: ["dropout", "mlp_depth"] for method in ("mlp", MLP_ON_BEST)},
    "set": ["dropout", "maps_before", "readout", "maps_after"],
    **{method: [*_OF_GRAPHS, "mlp_layers"] for method in ("fc", "cayley")},
    **dict.fromkeys(GCNS, _OF_GRAPHS),
}


def axes_of(method: str) -> list[str]:
    check_choice("each of poolers", method, _OF_POOLER)
    return _OF_TRAINING + _OF_POOLER[method]


def authors_settings(method: str, setting: Setting, best_layer: int | None = None) -> dict[str, Any]:
    """An estimator's arguments. LoRA pools by the mean, and has our own schedule."""
    of_training = {axis: value for axis, value in setting.items() if axis in _OF_TRAINING}
    of_pooler = {axis: value for axis, value in setting.items() if axis not in _OF_TRAINING}
    papers = gj.Training.ilse_paper()
    if method in (LORA, *LORAS):
        training = gj.Training(held_out=papers.held_out, lowest_cosine=papers.lowest_cosine, keep_shared_rows=True)
        if method in LORAS:  # Like the paper's other rows.
            training = replace(training, standardise=False)
        adapt = gj.Lora(_RANKS.get(method, gj.Lora.rank))
        return {"pooler": "mean", "adapt": adapt, "training": replace(training, **of_training)}
    return {"pooler": _pooler(method, of_pooler, best_layer), "training": replace(papers, **of_training)}


def _pooler(method: str, own: Setting, best_layer: int | None) -> gj.poolers.PoolerConfig:
    kind = method.partition(",")[0]
    if "mlp_depth" in own:
        own["mlp_layers"] = own.pop("mlp_depth")
    if method in GCNS:
        own["convolution"] = "gcn"
    if method in (BEST_LAYER, MLP_ON_BEST):
        own["layer"] = best_layer
    if method == "mean":  # As one of the layer means, the last layer needs no pass of the backbone of its own.
        kind, own["layer"] = BEST_LAYER, -1
    return config_class(kind)(standardise=False, **own)  # type: ignore[call-arg]


def choosing_figure(estimator: Any, metric: str) -> dict[str, float]:
    """The kept epoch's validation score; or its training loss, where the rows are too few to hold any out."""
    kept = estimator.history_[estimator.report_["best_epoch"] - 1]
    return {"validation": kept[metric]} if metric in kept else {"train_loss": kept["train_loss"]}
