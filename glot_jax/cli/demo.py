"""`glot demo`."""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Option

from glot_jax.cli.options import AsJson, Overwrite
from glot_jax.cli.runtime import find_backbone, prepare_process, show_result
from glot_jax.outputs.buckets import as_place

if TYPE_CHECKING:
    from glot_jax import TextClassifier

_TRAIN_ROWS, _TEST_ROWS, _LENGTH = 600, 200, 64
_TOKENS_SHOWN = 8


def demo(
    model: Annotated[
        str, Option(help="The pretrained language model (the backbone): a Hugging Face hub name or a folder.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    out: Annotated[Path, Option(help="The folder to save the GLOT model in.")] = Path("glot-demo"),
    overwrite: Overwrite = False,
    seed: Annotated[int, Option(help="The same seed gives the same texts and models.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Run a demo that compares mean pooling with GLOT at finding a short phrase among random words."""
    from glot_jax.outputs.files import Output
    from glot_jax.saving.model_folder import DEMO_MODEL, check_destination
    from glot_jax.tables.benchmarks import signal_in_noise

    # The demo's model has a receipt of its own kind, so that it replaces none that the user trained.
    folder = as_place(out)
    check_destination(folder, overwrite=True)
    description = Output(file=folder / "model.json", kind=DEMO_MODEL, overwrite=overwrite)
    description.check()
    find_backbone(model)
    prepare_process()
    from glot_jax import Backbone, TextClassifier

    texts, labels = signal_in_noise(_TRAIN_ROWS + _TEST_ROWS, length=_LENGTH, seed=seed)
    train, test = (texts[:_TRAIN_ROWS], labels[:_TRAIN_ROWS]), (texts[_TRAIN_ROWS:], labels[_TRAIN_ROWS:])
    print("Does the container hold the item (1), or is that denied (0)?", file=sys.stderr)
    for label in (1, 0):
        print(f"  {label}: {texts[labels.index(label)]}", file=sys.stderr)

    backbone = Backbone.from_pretrained(model)
    classifiers = {}
    for pooler in ("mean", "glot"):
        print(f"Training {pooler} on {_TRAIN_ROWS} such texts", file=sys.stderr)
        classifiers[pooler] = TextClassifier(backbone, pooler, random_state=seed).fit(*train)
    glot = classifiers["glot"]
    description.check()
    glot.save(str(folder), overwrite=True)
    description.keep_receipt()
    glot.keep_states(test[0])
    metrics = {pooler: classifier.evaluate(*test) for pooler, classifier in classifiers.items()}
    heaviest = _heaviest_tokens(glot, test[0])

    if as_json:
        result = {"metrics": metrics["glot"], "poolers": metrics, "top_tokens": heaviest, "out": str(folder)}
        show_result(result, as_json)
        return
    print(f"\nAccuracy on {_TEST_ROWS} new texts")
    for pooler, scores in metrics.items():
        print(f"  {pooler:<12}{scores['accuracy']:.1%}")
    print("\nThe tokens that GLOT weighted most (their mean fraction of a text's total weight)")
    for token, weight in heaviest.items():
        print(f"  {token:<12}{weight:.1%}")
    print(f"\nSaved the GLOT model in {folder}")


def _heaviest_tokens(classifier: "TextClassifier", texts: list[str]) -> dict[str, float]:
    from glot_jax.explain.attribution import weighted_tokens

    weights = defaultdict(list)
    for token, weight in weighted_tokens(classifier.pipeline_, texts):
        weights[token].append(weight)
    means = {token: fmean(found) for token, found in weights.items()}
    return {token: means[token] for token in sorted(means, key=means.__getitem__, reverse=True)[:_TOKENS_SHOWN]}
