"""The model card: the README of a saved model, as the hub shows it."""

import json
import re
from typing import Any

from huggingface_hub import ModelCardData

from glot_jax.saving.report_in_words import how_good, is_calibrated, seldom_found_in_words, what_answers

# A card that lacks this line is the user's own, and is never replaced.
MARK = "<!-- glot_jax rewrites this card at each save. Delete this line to keep your changes. -->"
_CLASSES_LISTED = 100
# For each kind of model: what the card calls it, the method that it shows, and the hub's name for its task.
_KINDS = {
    "TextClassifier": ("classifier", "predict", "text-classification"),
    "TextRegressor": ("regressor", "predict", "text-classification"),
    "SpanTagger": ("span tagger", "predict", "token-classification"),
    "SentenceEncoder": ("sentence encoder", "encode", "sentence-similarity"),
}


def model_card(saved: dict[str, Any]) -> str:
    backbone, report, classes = saved.get("backbone"), saved.get("report") or {}, saved.get("classes")
    kind, call, tag = _KINDS[saved["kind"]]
    # A local folder has no revision, and its name is a path, which is not for others.
    hub_name = backbone["name"] if backbone and backbone["revision"] else None
    metadata = ModelCardData(
        library_name="glot_jax",
        base_model=hub_name,
        pipeline_tag=tag,
        tags=["jax", "frozen-backbone", saved["pooler"]["name"]],
    )
    reads = "Pairs of texts" if saved.get("pairs") else "Texts"
    example = '[("A text.", "Another.")]' if saved.get("pairs") else '["A text."]'
    if backbone:
        source = f"{_code(hub_name)} at {_code(backbone['revision'])}" if hub_name else "A local folder"
        reads += f", up to {saved['max_length']} tokens"
        if saved.get("long_texts") == "windows":
            reads += " at a time, in windows"
    else:
        source, reads, example = "None", "States that you compute, as in training", "gj.States(arrays)"
    facts = {"Backbone": source, "Pooler": _code(saved["pooler"]["name"]), "Reads": reads}
    if saved.get("adapt"):
        facts["Adapts"] = _code(saved["adapt"]["name"])
    if saved.get("plugin"):
        facts["Plug-in"] = _code(saved["plugin"]["name"])
    if saved.get("prompt"):
        facts["Prompt"] = _code(saved["prompt"])
    if classes:
        more = len(classes) - _CLASSES_LISTED
        listed = ", ".join(map(_code, classes[:_CLASSES_LISTED]))
        if more > 0:
            listed += f" and {more} more"
        facts["Tags" if "thresholds" in saved else "Classes"] = listed
    if saved.get("tags"):
        facts["Tags"] = ", ".join(map(_code, saved["tags"][:_CLASSES_LISTED]))
    if "intervals" in report:
        facts["Predictor"] = what_answers(report, _code(saved["pooler"]["name"]))
        facts["Expected performance"] = how_good(report)
        if report.get("seldom_found"):
            facts["Seldom finds"] = seldom_found_in_words(report, _code)
    elif report:  # Before format 4.
        facts["Trained"] = f"{report['parameters']:,} parameters on {report['train_rows']:,} rows"
        facts["Held out"] = _held_out(report, saved.get("history", []))
    if labels := report.get("labels"):
        facts["Labels"] = f"{labels['labelled_rows']:,} rows had one, and {labels['unlabelled_rows']:,} had none"
    if classes and report:
        facts["Probabilities"] = "Calibrated on labelled rows" if is_calibrated(report) else "Not calibrated"
    needed = ', backbone="FOLDER OF THE BACKBONE"' if backbone and not hub_name else ""
    lines = [
        f"---\n{metadata.to_yaml()}\n---\n",
        f"# A {kind} on a frozen language model\n",
        "These files hold only what was trained. The backbone's own licence, limits and biases apply as well.\n",
        *(f"- **{name}**: {value}" for name, value in facts.items()),
        f'\n```python\nimport glot_jax as gj\n\nmodel = gj.load("FOLDER or OWNER/NAME"{needed})',
        f"model.{call}({example})\n```\n",
        MARK,
    ]
    return "\n".join(lines) + "\n"


def _held_out(report: dict[str, Any], history: list[dict[str, float]]) -> str:
    figures = report.get("held_out")
    if "held_out" not in report and report.get("held_out_rows"):  # Formats 1 and 2.
        figures = history[report["best_epoch"] - 1] | report.get("floor", {}).get("blend", {})
    if not figures:
        return "No rows were held out, so there is no estimate of how well it does"
    listed = ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if name != "train_loss")
    return f"{listed}, on {report['held_out_rows']:,} rows. Choices were made on them, so this is optimistic"


def _code(value: object) -> str:
    """A code span that no label can break out of."""
    text = json.dumps(value, ensure_ascii=False).removeprefix('"').removesuffix('"')
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"
