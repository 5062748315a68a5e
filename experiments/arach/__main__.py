"""The ARACH paper's experiments and their sizes."""

from experiments.arach import analyses, page, rotary, tasks
from experiments.arach.tasks import MIDDLES
from experiments.options import GPT2, PYTHIA
from experiments.paper import Experiment, Paper, sizes

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
TASKS = list(tasks.TASKS)

_WIDE = [0, -0.3, -0.5, -1, -2]
_BRIEF = {"offsets": [0], "folder": "brief"}

# fmt: off
PAPER = Paper("ARACH", [
    Experiment(
        "tasks", "The paper's tasks", tasks.run, page.tasks, tasks.cost,
        published=sizes([GPT2], TASKS, offsets=[0, -0.3], sink=True),
        small=sizes([GPT2], ["books"], sink=True, max_tokens=12_500)
        + sizes([GPT2], ["lambada"], sink=True)
        + sizes([GPT2], ["wikitext"], sink=True, max_tokens=100_000)
        + sizes([GPT2], ["squad"], sink=True, rows=200),
    ),
    Experiment(
        "hub", "The hub alone, and the Gaussian hub", tasks.run, page.hub, tasks.cost,
        published=sizes([GPT2], TASKS, offsets=[0], draws=3),
        small=sizes([GPT2], [MIDDLES], draws=3, max_tokens=1023, **_BRIEF)
        + sizes([GPT2], ["lambada"], draws=1, rows=1000, **_BRIEF)
        + sizes([GPT2], ["wikitext"], draws=1, max_tokens=2047, **_BRIEF)
        + sizes([GPT2], ["squad"], draws=1, rows=16, **_BRIEF),
    ),
    Experiment(
        "offsets", "Offsets from −0.8 to −0.2", tasks.run, page.offsets, tasks.cost,
        published=sizes([GPT2], TASKS, offsets=page.OFFSETS),
        small=sizes([GPT2], [MIDDLES], offsets=page.OFFSETS, max_tokens=1023, folder="brief"),
    ),
    Experiment(
        "attention", "Where attention goes", analyses.attention, page.attention, analyses.attention_cost,
        published=sizes([GPT2], book_tokens=25_575),
        small=sizes([GPT2], book_tokens=1023),
    ),
    Experiment(
        "decoders", "Wider offsets, and other decoders", analyses.decoders, page.decoders, analyses.decoders_cost,
        published=sizes([GPT2, PYTHIA, SMOLLM], offsets=_WIDE, book_tokens=25_575),
        small=sizes([GPT2, PYTHIA, SMOLLM], offsets=_WIDE, book_tokens=1023),
    ),
    Experiment(
        "rotary", "Other rules for a rotary model's hub", rotary.run, page.rotary, rotary.cost,
        published=sizes([SMOLLM], offsets=[-0.5, -2, -5], tuning_tokens=1023, book_tokens=2047),
        small=sizes([SMOLLM], offsets=[-0.5, -2, -5], tuning_tokens=255, book_tokens=1023),
    ),
    Experiment(
        "vectors", "The hub as a vector", analyses.vectors, page.vectors, analyses.vectors_cost,
        published=sizes([GPT2], ["cola", "emotion"]),
        small=sizes([GPT2], ["cola", "emotion"], train_rows=2000),
    ),
])
# fmt: on

if __name__ == "__main__":
    PAPER.command()()
