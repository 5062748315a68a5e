"""The model card: the README of a saved model, as the hub shows it."""

import json
import re
from typing import Any

from huggingface_hub import ModelCardData

from glot_jax.training.stopping import held_out_figures

# A card that lacks this line is the user's own, and is never replaced.
MARK = "<!-- glot_jax rewrites this card at each save. Delete this line to keep your changes. -->"
_CLASSES_LISTED = 100
# For each kind of model: what the card calls it, the method that it shows, and the hub's name for its task.
_KINDS = {
    "TextClassifier": ("classifier", "predict", "text-classification"),
    "TextRegressor": ("regressor", "predict", "text-classification"),
    "SentenceEncoder": ("sentence encoder", "encode", "sentence-similarity"),
}


def model_card(saved: dict[str, Any]) -> str:
    backbone, report, classes = saved["backbone"], saved["report"], saved.get("classes")
    kind, call, tag = _KINDS[saved["kind"]]
    on_hub = backbone["revision"] is not None
    metadata = ModelCardData(
        library_name="glot_jax",
        base_model=backbone["name"] if on_hub else None,
        pipeline_tag=tag,
        tags=["jax", "frozen-backbone", saved["pooler"]["name"]],
    )
    facts = {
        "Backbone": _code(backbone["name"]) + f" at {_code(backbone['revision'])}" if on_hub else "A local folder",
        "Pooler": _code(saved["pooler"]["name"]),
        "Reads": f"{'Pairs of texts' if saved.get('pairs') else 'Texts'}, up to {saved['max_length']} tokens",
    }
    if "adapt" in saved:
        facts["Adapts"] = _code(saved["adapt"]["name"])
    if "long_texts" in saved:
        facts["Reads"] += " at a time, in windows"
    if "plugin" in saved:
        facts["Plug-in"] = _code(saved["plugin"]["name"])
    if "prompt" in saved:
        facts["Prompt"] = _code(saved["prompt"])
    if classes:
        more = len(classes) - _CLASSES_LISTED
        listed = ", ".join(map(_code, classes[:_CLASSES_LISTED]))
        facts["Tags" if "thresholds" in saved else "Classes"] = listed + f" and {more} more" * (more > 0)
    if report:
        facts["Trained"] = f"{report['parameters']:,} parameters on {report['train_rows']:,} rows"
    if report.get("held_out_rows"):
        scores = held_out_figures(report, saved["history"])
        listed = ", ".join(f"{name} {value:.3f}" for name, value in scores.items() if name != "train_loss")
        facts["Held out"] = (
            f"{listed}, on {report['held_out_rows']:,} rows. They chose the epoch, so this is optimistic"
        )
    example = '[("A text.", "Another.")]' if saved.get("pairs") else '["A text."]'
    lines = [
        f"---\n{metadata.to_yaml()}\n---\n",
        f"# A {kind} on a frozen language model\n",
        "These files hold only what was trained. The backbone's own licence, limits and biases apply as well.\n",
        *(f"- **{name}**: {value}" for name, value in facts.items()),
        '\n```python\nimport glot_jax as gj\n\nmodel = gj.load("FOLDER or OWNER/NAME")',
        f"model.{call}({example})\n```\n",
        MARK,
    ]
    return "\n".join(lines) + "\n"


def _code(value: object) -> str:
    """A code span that no label can break out of."""
    text = json.dumps(value, ensure_ascii=False).removeprefix('"').removesuffix('"')
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 or not text else f"`{text}`"
