"""Whether a prompt lifts a decoder's untrained vectors on STS-B. The template is PromptEOL's (arXiv 2307.16645)."""

import glot_jax as gj
from experiments.estimates import Cost, Model
from experiments.options import Setup
from experiments.tasks import TASKS

_IN_ONE_WORD = 'This sentence : "{text}" means in one word:"'
VARIANTS = {
    "mean": ("mean", None),
    "last token": ("cls", None),
    'last token, "in one word"': ("cls", _IN_ONE_WORD),
}


def run(setup: Setup) -> None:
    """Nothing is trained or drawn, so there is one run."""
    rows = setup.read("stsb", TASKS["stsb"].split)
    record = setup.record("prompting/stsb", rows)

    def score(pooler: str, prompt: str | None) -> dict[str, float]:
        return gj.SentenceEncoder(setup.backbone, pooler, prompt=prompt, long_texts="cut").evaluate(*rows)

    for name, variant in VARIANTS.items():
        print(f"{name}:", record.cell(f"{name}, seed 0", score, *variant), flush=True)


def cost(model: Model) -> Cost:
    return Cost(len(VARIANTS), 0, 0, model.forward(TASKS["stsb"].rows[1] * TASKS["stsb"].tokens), has_seeds=False)
