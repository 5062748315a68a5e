"""The experiments on our own heads. No paper gives them sizes, so the default is all of each, with three seeds."""

from experiments.heads import (
    adapting,
    audit,
    beside_setfit,
    densities,
    designs,
    drift,
    few_labels,
    floor,
    groups,
    long_texts,
    monitors,
    page,
    prompting,
    spans,
    tags,
    trust,
    unfamiliar,
    withheld,
)
from experiments.options import BERT, GPT2, MINILM, PYTHIA
from experiments.pages import audit as audit_page
from experiments.pages import drift as drift_page
from experiments.pages import trust as trust_page
from experiments.paper import Experiment, Paper, Size, sizes

_INTENTS = ["banking77", "emotion", "mtop_intent"]
_HEADS = floor.POOLERS[:-1]
_LARGER = ["answerdotai/ModernBERT-base", "sentence-transformers/all-mpnet-base-v2"]
_ENCODERS = [BERT, MINILM, "distilbert/distilbert-base-uncased", "intfloat/e5-small-v2"]
_ROBERTAS = ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
_SETFIT = sizes([MINILM], ["banking77", "emotion"], shots=8) + sizes([MINILM], ["emotion"], shots=64)
_LONG = sizes([MINILM], ["signal_in_noise", "imdb"], poolers=["mean", "adapool", "glot"])
_DECODER = sizes(["HuggingFaceTB/SmolLM2-135M"])
_PAIRS = sizes([BERT], ["rte", "mrpc"], names=designs.PAIRS) + sizes([MINILM], ["mrpc"], names=designs.PAIRS)
_DRIFT = sizes([MINILM], ["banking77", "hwu64"], trials=200)
_GROUPS = sizes([MINILM], ["banking77", *trust.KEPT_FOR_THE_END])
_AUDIT = sizes([MINILM], [*trust.KEPT_FOR_THE_END, "banking77"])
_SMALL_AUDIT = [size | {"rows": 4000} for size in _AUDIT]
_WITHHELD = sizes([MINILM], ["banking77", "mtop_domain", "emotion", *trust.KEPT_FOR_THE_END], rows=[300], seeds=5)
_SHOTS = [1, 2, 5, 10]
_OTHER_PILES = ["mtop_domain", "emotion", "mtop_intent", "sst2", "poem_sentiment"]
_TRUSTED = ["banking77", *_OTHER_PILES, *trust.KEPT_FOR_THE_END]
_CROSSNER = ["crossner_music", "crossner_ai"]
_BERT_CASED = "google-bert/bert-base-cased"
_TAGGED = sizes([MINILM], ["go_emotions", "snips_slots", "wnut17"])


def _piles(pile_rows: int | None, **others: object) -> list[Size]:
    """Banking77's pile is always whole, since its figures stand beside published ones."""
    return sizes([MINILM], ["banking77"], **others) + sizes([MINILM], _OTHER_PILES, pile_rows=pile_rows, **others)


def _curves(pile_rows: int | None) -> list[Size]:
    return _piles(pile_rows, shots=_SHOTS, seeds=5) + sizes(_LARGER[1:], ["banking77"], shots=_SHOTS, seeds=5)


def _one_seed(listed: list[Size]) -> list[Size]:
    return [size | {"seeds": 1} for size in listed]


def _floors(counts: list[int], poolers: list[str]) -> list[Size]:
    return [size for shots in counts for size in sizes([MINILM, PYTHIA], _INTENTS, poolers=poolers, shots=shots)]


def _span_sizes() -> list[Size]:
    """WNUT-17 was kept for the end, so only the default is run on it."""
    return [
        *sizes([MINILM], ["snips_slots"], ways=[spans.DEFAULT, spans.GRAPH]),
        *sizes([_BERT_CASED], _CROSSNER, ways=spans.WAYS),
        *sizes(_ROBERTAS[:1], ["wnut17"], ways=[spans.DEFAULT]),
    ]


PAPER = Paper(
    "Heads",
    [
        Experiment(
            "trust",
            "Can a default fit be trusted?",
            trust.run,
            trust_page.classes,
            trust.cost,
            published=sizes([MINILM], [*_TRUSTED, "imdb"], rows=[0, 20, 120, 300, 2000], seeds=5),
            small=sizes([MINILM], _TRUSTED, rows=[0, 20, 120, 300]) + sizes([MINILM], _TRUSTED, rows=[2000], seeds=1),
        ),
        Experiment(
            "trust-tags", "Multi-label estimates", trust.run_tags, trust_page.tags, trust.tags_cost, _TAGGED, _TAGGED
        ),
        Experiment(
            "floor",
            "Beside logistic regression",
            floor.run,
            page.floor,
            floor.cost,
            published=_floors([8, 32, 0], floor.POOLERS),
            # Emotion's few rows are quick to fit, and their scores vary most.
            small=[
                size | {"seeds": 3 if size["task"] == "emotion" else 1}
                for size in _floors([8], floor.POOLERS) + _floors([32], _HEADS)
            ]
            + _one_seed(_floors([0], _HEADS) + sizes(_LARGER, ["banking77"], poolers=["mean", "auto"], shots=8)),
        ),
        Experiment("setfit", "Beside SetFit", beside_setfit.run, page.setfit, beside_setfit.cost, _SETFIT, _SETFIT),
        Experiment(
            "few-labels",
            "Few labels or none",
            few_labels.run,
            page.few_labels,
            few_labels.cost,
            _curves(None),
            _curves(5000),
        ),
        Experiment(
            "few-labels-setfit",
            "SetFit on the same few rows",
            few_labels.run_setfit,
            page.few_labels_setfit,
            few_labels.setfit_cost,
            published=_piles(None, seeds=5),
            small=[
                size | {"seeds": 5 if size["task"] in ("emotion", "sst2", "poem_sentiment") else 1}
                for size in _piles(5000)
            ],
        ),
        Experiment(
            "adapting",
            "Score against cost",
            adapting.run,
            page.adapting,
            adapting.cost,
            published=sizes([MINILM, BERT], ["cola", "mrpc", "rte", "stsb"], ways=adapting.WAYS),
            small=sizes([MINILM], ["cola"], ways=adapting.WAYS)
            + sizes([BERT], ["cola"], ways=["top blocks", "lora", "full"], seeds=1)
            + sizes([BERT], ["mrpc", "rte", "stsb"], ways=["top blocks"], epoch_by="score", seeds=1),
        ),
        Experiment(
            "prompting", "Prompting a decoder", prompting.run, page.prompting, prompting.cost, _DECODER, _DECODER
        ),
        Experiment(
            "tags",
            "Multi-label classification",
            tags.run,
            page.tags,
            tags.cost,
            published=sizes([MINILM], poolers=["mean", "glot", "fusion"]),
            small=sizes([MINILM], poolers=["mean", "glot"], seeds=1),
        ),
        Experiment(
            "spans",
            "Spans",
            spans.run,
            page.spans,
            spans.cost,
            published=_span_sizes(),
            small=_span_sizes(),
        ),
        Experiment(
            "long-texts", "Long texts", long_texts.run, page.long_texts, long_texts.cost, _LONG, _one_seed(_LONG)
        ),
        Experiment(
            "monitor-phrase",
            "A monitor's phrase in a long text",
            monitors.run_phrase,
            page.monitor_phrase,
            monitors.phrase_cost,
            published=sizes([GPT2]),
            small=sizes([GPT2]),
        ),
        Experiment(
            "monitor-truth",
            "True and false statements",
            monitors.run_truth,
            page.monitor_truth,
            monitors.truth_cost,
            published=_DECODER,
            small=_DECODER,
        ),
        Experiment(
            "unfamiliar",
            "Calibration, and classes left out of training",
            unfamiliar.run,
            page.unfamiliar,
            unfamiliar.cost,
            published=sizes([MINILM], ["banking77"], shots=8) + sizes([MINILM], ["banking77"], shots=32),
            small=sizes([MINILM], ["banking77"], shots=8),
        ),
        Experiment(
            "withheld",
            "Unfamiliarity of withheld classes",
            withheld.run,
            audit_page.withheld,
            withheld.cost,
            published=[size | {"rows": [300, 1200]} for size in _WITHHELD],
            small=_WITHHELD,
        ),
        Experiment("audit", "Finding wrong labels", audit.run, audit_page.audit, audit.cost, _AUDIT, _SMALL_AUDIT),
        Experiment("drift", "Finding a new class", drift.run, drift_page.trials, drift.cost, _DRIFT, _DRIFT),
        Experiment("groups", "Grouping unlabelled texts", groups.run, drift_page.groups, groups.cost, _GROUPS, _GROUPS),
        Experiment(
            "densities",
            "The token graph's density",
            densities.run,
            page.densities,
            densities.cost,
            published=sizes([*_ENCODERS, *_ROBERTAS]),
            small=sizes([*_ENCODERS, *_ROBERTAS]),
        ),
        Experiment(
            "designs",
            "The comparisons behind two defaults",
            designs.run,
            page.designs,
            designs.cost,
            published=sizes([BERT], ["cola"], names=designs.FUSIONS)
            + sizes([PYTHIA], ["emotion"], names=designs.FUSIONS)
            + _PAIRS,
            small=_one_seed(
                sizes([BERT], ["cola"], names=designs.FUSIONS)
                + sizes([PYTHIA], ["emotion"], names=designs.FUSIONS[::3])
                + _PAIRS
            ),
        ),
    ],
)

if __name__ == "__main__":
    PAPER.command()()
