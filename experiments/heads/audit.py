"""How well `audit` finds wrong labels and counts them, beside cleanlab on the same vectors."""

import warnings
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.files import read_columns
from experiments.heads.groups import read_split, unit_vectors
from experiments.options import Setup

OURS, SPLIT = "audit", "audit, one class split in two"
# Its own labels are people's, and it has the true ones too.
_LABELLED_BY_PEOPLE = "noisy_ag_news"
_FLIPPED_SHARE = 0.05
# For unit vectors.
_INVERSE_PENALTIES = (0.3, 1, 3, 10, 30, 100)
_CLEANLAB: scoring.Variants = {
    "cleanlab": {"method": "self_confidence"},
    "cleanlab, normalized margin": {"method": "normalized_margin"},
    "cleanlab, adjusted for each class": {"method": "self_confidence", "adjust_pred_probs": True},
}
_DATALAB = "cleanlab's Datalab, from the vectors alone"
_TOKENS = 200_000


def run(setup: Setup, task: str, rows: int | None = None) -> None:
    """Each seed flips its own labels, unless the errors are people's, and deals its own folds."""
    from cleanlab.count import num_label_issues
    from cleanlab.rank import get_label_quality_scores

    texts, true_labels = scoring.sample(read_split(setup, task, "train"), rows)
    classes, truth = np.unique(true_labels, return_inverse=True)
    by_people = None
    if task == _LABELLED_BY_PEOPLE and setup.data_dir is not None:
        columns = read_columns(setup.data_dir / task / "train.jsonl", "text", "label")
        _, by_people = scoring.sample((columns[0], columns[1]), rows)
    settings = {"rows": len(texts), "errors": "people's" if by_people else "flipped", "cleanlab": version("cleanlab")}
    record = setup.record(f"audit/{task}", (texts, true_labels, by_people), **settings)

    def given(seed: int) -> np.ndarray:
        if by_people:
            return np.searchsorted(classes, np.array(by_people))
        return _flipped(truth, len(classes), seed)

    def figures(doubts: Any, estimate: int, seed: int) -> dict[str, float]:
        is_wrong = given(seed) != truth
        return {
            "average_precision": average_precision_score(is_wrong, doubts),
            "estimated_share": estimate / len(truth),
            "wrong_share": is_wrong.mean(),
        }

    def ours(_: Any, seed: int) -> dict[str, float]:
        found = gj.audit(setup.backbone, texts, classes[given(seed)], long_texts="cut", random_state=seed)
        doubts, disputed = found.sort_values("row").probability.fillna(0), found.attrs["disputed"]
        return figures(doubts, found.attrs["likely_wrong"], seed) | {"disputed_share": disputed / len(truth)}

    @cache
    def vectors() -> np.ndarray:
        return unit_vectors(setup, texts)

    @cache
    def probabilities(seed: int) -> np.ndarray:
        return _out_of_fold(vectors(), given(seed), seed)

    def theirs(options: dict[str, Any], seed: int) -> dict[str, float]:
        if not options:
            return figures(*_datalab(vectors(), given(seed)), seed)
        quality = get_label_quality_scores(given(seed), probabilities(seed), **options)
        return figures(-quality, num_label_issues(given(seed), probabilities(seed)), seed)

    def split(_: Any, seed: int) -> dict[str, float]:
        return _split_class(setup, texts, given(seed), seed)

    shown = ["average_precision", "estimated_share"]
    scoring.fill(record, {OURS: {}}, setup.seeds, ours, shown)
    scoring.fill(record, {**_CLEANLAB, _DATALAB: {}}, setup.seeds, theirs, shown)
    scoring.fill(record, {SPLIT: {}}, setup.seeds, split, ["pair_found", "other_pairs"])


def cost(model: Model, **_: Any) -> Cost:
    return Cost(3 + len(_CLEANLAB), model.forward(_TOKENS), model.stored(_TOKENS), 0)


def _flipped(truth: np.ndarray, classes: int, seed: int) -> np.ndarray:
    generator, given = np.random.default_rng(seed), truth.copy()
    rows = generator.permutation(len(truth))[: round(_FLIPPED_SHARE * len(truth))]
    given[rows] = (truth[rows] + generator.integers(1, classes, len(rows))) % classes
    return given


def _out_of_fold(vectors: np.ndarray, given: np.ndarray, seed: int) -> np.ndarray:
    """Of logistic regression, with its penalty chosen by the loss on the first fold."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    inside, outside = next(folds.split(vectors, given))
    model, losses = LogisticRegression(max_iter=1000, warm_start=True), {}
    for inverse_penalty in _INVERSE_PENALTIES:
        model.set_params(C=inverse_penalty).fit(vectors[inside], given[inside])
        losses[inverse_penalty] = log_loss(given[outside], model.predict_proba(vectors[outside]), labels=model.classes_)
    model.set_params(C=min(losses, key=losses.__getitem__))
    return cross_val_predict(model, vectors, given, cv=folds, method="predict_proba")


def _datalab(vectors: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, int]:
    """It goes by the nearest neighbours."""
    from cleanlab import Datalab

    lab = Datalab({"label": given}, label_name="label", verbosity=0)
    lab.find_issues(features=vectors, issue_types={"label": {}})
    issues = lab.get_issues("label")
    return -issues.label_score.to_numpy(), int(issues.is_label_issue.sum())


def _split_class(setup: Setup, texts: list[str], given: np.ndarray, seed: int) -> dict[str, float]:
    """Half of one class's rows, drawn at random, get a new label."""
    generator = np.random.default_rng(seed)
    old, new = generator.choice(np.unique(given)), given.max() + 1
    labels = np.where((given == old) & (generator.random(len(given)) < 0.5), new, given)
    with warnings.catch_warnings(action="ignore", category=gj.GlotWarning):
        found = gj.audit(setup.backbone, texts, labels, long_texts="cut", random_state=seed)
    pairs = [pair["classes"] for pair in found.attrs["alike_classes"]]
    is_found = [old, new] in pairs
    return {"pair_found": float(is_found), "other_pairs": len(pairs) - is_found}
