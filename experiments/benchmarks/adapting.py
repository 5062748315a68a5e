"""Our LoRA and top blocks beside PEFT's LoRA, on CoLA with batch 32. Both LoRAs have rank 8 on every linear map.

A whole run is three epochs on all rows, extrapolated from a sample; ours also counts the extraction and compiling.
"""

import math
from statistics import median
from typing import Any

import glot_jax as gj
from experiments.benchmarks import timing
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.benchmarks.fine_tuning import BATCH, EPOCHS, Rows, fine_tune, sample_of_cola
from experiments.benchmarks.inputs import Inputs
from glot_jax.adapters import Adaptation
from glot_jax.checking.timing import seconds, take_turns

_STEPS = 8
_MEAN = gj.poolers.MeanConfig()


def measure(inputs: Inputs) -> dict[str, Any]:
    model, (rows, all_rows) = inputs.find(inputs.encoder), sample_of_cola(inputs, _STEPS)
    peft = timing.in_own_process(fine_tune, model, rows, gj.Lora().rank, _STEPS - 1)
    steps = EPOCHS * math.ceil(all_rows / BATCH)
    figures = {"model": inputs.encoder, "peft": peft}
    for name, adapt in {"lora": gj.Lora(), "top_blocks": gj.TopBlocks()}.items():
        ours = timing.in_own_process(_train, model, rows, adapt)
        once = ours["compile_seconds"] + ours["extraction_seconds"] * all_rows / len(rows[0])
        figures[name] = ours | {
            "peft_step_over_ours": peft["step_seconds"] / ours["step_seconds"],
            "peft_run_over_ours": steps * peft["step_seconds"] / (once + steps * ours["step_seconds"]),
        }
    return figures


def _train(model: str, rows: Rows, adapt: Adaptation) -> dict[str, float]:
    backbone = gj.Backbone.from_pretrained(model)
    with timing.compile_clock() as compiling:
        with timing.empty_store():
            classification_dataset(backbone, _MEAN, *rows, adapt=adapt).corpus.store()
        dataset = classification_dataset(backbone, _MEAN, *rows, adapt=adapt)
        extraction = seconds(dataset.corpus.store)
        epoch = Epochs(dataset, _MEAN, gj.Training(), adapt)
        times = take_turns({"": epoch}, 2)[""]
    return {
        "step_seconds": median(times) / epoch.steps,
        "extraction_seconds": extraction,
        "compile_seconds": compiling.seconds,
        "parameters": epoch.parameters,
        "peak_gigabytes": timing.jax_peak_gigabytes(),
    }
