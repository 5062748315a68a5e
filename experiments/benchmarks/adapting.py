"""Our LoRA and top blocks beside PEFT's LoRA, on CoLA with batch 32. Both LoRAs have rank 8 on every linear map.

A whole run is three epochs on all rows, extrapolated from a sample; ours also counts the extraction and compiling.
"""

import math
from statistics import median
from typing import Any

import glot_jax as gj
from experiments.benchmarks import timing
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.benchmarks.inputs import Inputs
from glot_jax.adapters import Adaptation
from glot_jax.checking.timing import seconds, take_turns

_BATCH, _EPOCHS, _STEPS = 32, 3, 8
_MEAN = gj.poolers.MeanConfig()

Rows = tuple[list[str], list[int]]


def measure(inputs: Inputs) -> dict[str, Any]:
    model, (rows, all_rows) = inputs.find(inputs.encoder), _sample_of_cola(inputs)
    peft = timing.in_own_process(_train_with_peft, model, rows)
    steps = _EPOCHS * math.ceil(all_rows / _BATCH)
    figures = {"model": inputs.encoder, "peft": peft}
    for name, adapt in {"lora": gj.Lora(), "top_blocks": gj.TopBlocks()}.items():
        ours = timing.in_own_process(_train, model, rows, adapt)
        once = ours["compile_seconds"] + ours["extraction_seconds"] * all_rows / len(rows[0])
        figures[name] = ours | {
            "peft_step_over_ours": peft["step_seconds"] / ours["step_seconds"],
            "peft_run_over_ours": steps * peft["step_seconds"] / (once + steps * ours["step_seconds"]),
        }
    return figures


def _sample_of_cola(inputs: Inputs) -> tuple[Rows, int]:
    """Rows for the timed steps, and the number of all rows."""
    texts, labels = inputs.column("cola", "sentence"), inputs.column("cola", "label")
    stride, size = max(1, len(texts) // (_BATCH * _STEPS)), _BATCH * _STEPS
    # Interleaved, so that each of the peer's batches draws from all of the file.
    chosen = sorted(range(0, len(texts), stride)[:size], key=lambda row: row // stride % _STEPS)
    return ([texts[row] for row in chosen], [labels[row] for row in chosen]), len(texts)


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


def _train_with_peft(model: str, rows: Rows) -> dict[str, float]:
    """Each batch is padded to its longest text only."""
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    device, tokenizer = "cuda" if torch.cuda.is_available() else "cpu", AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"dtype": torch.float32, "pad_token_id": tokenizer.pad_token_id}
    network = AutoModelForSequenceClassification.from_pretrained(model, **options).to(device)
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=gj.Lora().rank, target_modules="all-linear")
    network = peft.get_peft_model(network, lora)
    trained = [weights for weights in network.train().parameters() if weights.requires_grad]
    optimiser, starts = torch.optim.AdamW(trained, 2e-5, fused=True), iter(range(0, len(rows[0]), _BATCH))

    def step() -> float:
        batch = slice(first := next(starts), first + _BATCH)
        tokens = tokenizer(rows[0][batch], padding=True, return_tensors="pt").to(device)
        optimiser.zero_grad()
        (loss := network(**tokens, labels=torch.tensor(rows[1][batch], device=device)).loss).backward()
        optimiser.step()
        return loss.item()

    times = take_turns({"": step}, _STEPS - 1)[""]
    return {
        "step_seconds": median(times),
        "parameters": sum(weights.numel() for weights in trained),
        "peak_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else timing.resident_gigabytes(),
    }
