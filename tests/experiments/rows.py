"""A data folder of tiny benchmarks."""

import json

from tests import tiny

TEXTS, LABELS = tiny.reviews(40)
CLASSES = [
    {"sentence": text, "text": text, "label": int(label == "good"), "label_text": label}
    for text, label in zip(TEXTS, LABELS, strict=True)
]
PAIRS = [
    {"sentence1": a, "sentence2": b, "anchor": a, "positive": b, "label": score, "score": score}
    for (a, b), score in zip(*tiny.scored_pairs(40), strict=True)
]
TAGGED = [
    {"text": text, "labels": [label] + ["short"] * (len(text) < 18)} for text, label in zip(TEXTS, LABELS, strict=True)
]
MARKED = [
    {"text": text, "spans": spans, "intent": label} for text, spans, label in zip(*tiny.marked(40), LABELS, strict=True)
]
THREE_CLASSES = [{"text": text, "label": number % 3} for number, text in enumerate(TEXTS)]
DOCUMENTS = [{"_id": str(number), "title": "", "text": text} for number, text in enumerate(TEXTS)]
FILES = {
    **{f"{task}/train": CLASSES for task in ("cola", "imdb", "emotion")},
    **dict.fromkeys(["cola/validation", "imdb/test", "emotion/test"], CLASSES),
    **dict.fromkeys(["stsb/train", "stsb/validation", "sts12/test", "all_nli/train"], PAIRS),
    **dict.fromkeys(["mtop_domain/train", "mtop_domain/test"], THREE_CLASSES),
    "scifact/corpus": DOCUMENTS,
    "scifact/queries": [{"_id": f"q{row['_id']}", "text": row["text"]} for row in DOCUMENTS],
    "scifact/test": [{"query-id": f"q{number}", "corpus-id": str(number), "score": 1} for number in range(5)],
    **dict.fromkeys(["go_emotions/train", "go_emotions/test"], TAGGED),
    **dict.fromkeys(["snips_slots/train", "snips_slots/test"], MARKED),
    **dict.fromkeys(["true_false/train", "true_false/test"], CLASSES),
    **dict.fromkeys(["wikitext/validation", "wikitext/test"], CLASSES * 6),
    "books/test": [{"text": text} for text in tiny.random_texts(4, shortest=100, longest=100)],
}


def write_data(folder, files=FILES):
    for name, rows in files.items():
        file = folder / f"{name}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(map(json.dumps, rows)))
    return folder
