"""The papers' figures, ×100 except perplexities: by backbone, task and variant."""

from collections import defaultdict

_GLUE = ["cola", "sst2", "stsb", "mrpc", "qqp", "mnli", "qnli", "rte", "wnli"]
_ON_GLUE = {
    ("bert-base-uncased", "cls"): [22.66, 83.83, 61.08, 79.58, 19.70, 43.86, 54.75, 50.90, 45.07],
    ("bert-base-uncased", "mean"): [19.55, 82.91, 74.96, 80.28, 29.01, 43.86, 56.43, 51.62, 52.11],
    ("bert-base-uncased", "max"): [15.79, 80.73, 74.12, 81.64, 29.58, 38.60, 53.79, 51.98, 49.26],
    ("bert-base-uncased", "adapool"): [29.20, 87.72, 80.01, 77.99, 40.15, 48.57, 58.04, 51.62, 45.07],
    ("bert-base-uncased", "glot"): [47.49, 90.25, 83.86, 82.58, 62.19, 54.39, 61.08, 59.21, 54.93],
    ("roberta-base", "glot"): [56.08, 92.78, 85.27, 81.95, 61.41, 57.01, 62.73, 56.68, 56.34],
    ("SmolLM2-360M", "glot"): [39.23, 90.25, 76.28, 82.24, 62.32, 53.42, 59.86, 57.40, 63.38],
    ("Mistral-7B-v0.1", "glot"): [54.30, 94.38, 80.51, 82.83, 64.07, 51.66, 60.93, 59.21, 56.34],
}
_ON_NOISE = {"glot": 98.8, "adapool": 61.6, "cls": 67.6, "mean": 53.4, "max": 50.4}
MISTRAL_COSTS = {
    "glot": "8.9M, 0.42 GB, 13.4 ms",
    "lora, rank 64": "167.8M, 33.5 GB, 1,454 ms",
    "full": "7.11B, 32.6 GB, 1,318 ms",
}

# ILSE's are from a third party's transcription. All are scores of MTEB's few-row probe on the vectors.
_LAYER_POOLERS = ["cayley", "fc", "set", "mlp", "mean"]
_ON_CLASSES = {
    "banking77": [89.43, 90.65, 84.23, 83.84, 61.17],
    "emotion": [73.83, 75.61, 47.89, 33.99, 33.48],
    "mtop_domain": [98.77, 98.68, 97.59, 96.97, 80.88],
    "mtop_intent": [94.72, 95.04, 92.21, 83.75, 66.97],
    "poem_sentiment": [70.87, 75.77, 73.37, 75.00, 42.40],
}
_SIMILARITY = ["stsb", "sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr"]
_CAYLEY_ON_SIMILARITY = [55.84, 56.0, 60.2, 56.65, 66.99, 58.63, 56.59, 55.34]

# The paper's SQuAD is for a fine-tuned GPT-2.
_DECODERS = ["plain", "arach, offset 0", "arach, offset -0.3", "arach"]
_ON_LANGUAGE = {
    "lambada": [46.89, 48.46, 49.93, 50.42],
    "books": [37.33, 37.21, 34.60, 33.11],
    "wikitext": [29.37, 29.21, 29.17, 29.29],
    "storycloze": [57.46, 57.45, 57.51, 57.56],
}


def _gather() -> dict[str, dict[str, dict[str, float]]]:
    found: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (model, pooler), figures in _ON_GLUE.items():
        for task, figure in zip(_GLUE, figures, strict=True):
            found[model][task][pooler] = figure
    found["bert-base-uncased"]["leaky-0.9"] = _ON_NOISE
    for task, figures in _ON_CLASSES.items():
        found["pythia-410m"][task] = dict(zip(_LAYER_POOLERS, figures, strict=True))
    for task, figure in zip(_SIMILARITY, _CAYLEY_ON_SIMILARITY, strict=True):
        found["pythia-410m"][task]["cayley"] = figure
    found["gpt2"] = {task: dict(zip(_DECODERS, figures, strict=True)) for task, figures in _ON_LANGUAGE.items()}
    return found


PUBLISHED = _gather()
