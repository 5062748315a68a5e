"""The ARACH paper's table, on all of each benchmark. SQuAD is two-shot, where the paper has a fine-tuned GPT-2."""

from functools import partial

from experiments.arach import tasks
from experiments.arach.variants import with_offsets
from experiments.options import GPT2, Setup
from experiments.tables.estimates import Cost, Model
from experiments.tables.running import Part, table_command

OFFSETS = [0.0, -0.3]
# Roughly how many tokens a run reads, and how many of those it scores. Windows that overlap by half read each twice.
_TOKENS = {
    "lambada": (440_000, 5_153),
    "books": (22_000_000, 11_000_000),
    "wikitext": (570_000, 285_000),
    "storycloze": (160_000, 30_000),
    "squad": (5_700_000, 170_000),
}


def part_of(task: str) -> Part:
    return Part(f"language/{task}", list(with_offsets(OFFSETS)), partial(_run, task), partial(_cost, task), False)


def _run(task: str, setup: Setup) -> None:
    window = min(1023, setup.backbone.max_length - 1)
    whole = {"book_tokens": 0, "wikitext_tokens": 0, "questions": 0}
    tasks.main(setup, [task], window, (window + 1) // 2, **whole, shots=2, offset=OFFSETS)


def _cost(task: str, model: Model) -> Cost:
    read, scored = _TOKENS[task]
    variants = with_offsets(OFFSETS)
    mean_streams = 1 + sum(name.startswith("arach") for name in variants) / len(variants)
    return Cost(0, 0, mean_streams * model.forward(read) + 2 * scored * model.width * model.vocabulary)


app = table_command(__doc__, part_of, list(_TOKENS), [GPT2])
if __name__ == "__main__":
    app()
