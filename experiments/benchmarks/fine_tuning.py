"""A training step on CoLA, batch 32, beside LoRA of rank 64 on every linear map, and full fine-tuning.

Each side has a process of its own, and a sample of the rows. The peers pad a batch to its longest text only. A whole
run is three epochs on all rows, extrapolated; ours also counts the extraction and compiling.
"""

import math
from statistics import median
from typing import Any

import glot_jax as gj
from experiments.benchmarks import timing
from experiments.benchmarks.epochs import Epochs, classification_dataset
from experiments.benchmarks.inputs import Inputs
from glot_jax.checking.timing import seconds, take_turns

BATCH, EPOCHS, _RANK = 32, 3, 64
_OUR_STEPS, _PEER_STEPS = 20, 4
_GLOT = gj.poolers.GlotConfig()

Rows = tuple[list[str], list[int]]


def measure(inputs: Inputs) -> dict[str, Any]:
    rows, all_rows = sample_of_cola(inputs, _OUR_STEPS)
    return {model: _compare(inputs.find(model), rows, all_rows) for model in (inputs.encoder, inputs.tuned_decoder)}


def sample_of_cola(inputs: Inputs, steps: int) -> tuple[Rows, int]:
    """Rows for this many steps, and the number of all rows."""
    texts, labels = inputs.column("cola", "sentence"), inputs.column("cola", "label")
    stride, size = max(1, len(texts) // (BATCH * steps)), BATCH * steps
    # Interleaved, so that each of the peers' batches draws from all of the file.
    chosen = sorted(range(0, len(texts), stride)[:size], key=lambda row: row // stride % steps)
    return ([texts[row] for row in chosen], [labels[row] for row in chosen]), len(texts)


def _compare(model: str, rows: Rows, all_rows: int) -> dict[str, Any]:
    extraction, ours = timing.in_own_process(_extract, model, rows), timing.in_own_process(_train_head, model, rows)
    steps = EPOCHS * math.ceil(all_rows / BATCH)
    once = extraction["seconds"] * all_rows / len(rows[0]) + extraction["compile_seconds"] + ours["compile_seconds"]
    figures = {"extraction": extraction, "glot": ours}
    for way in ("lora", "full"):
        peer = timing.in_own_process(fine_tune, model, rows, _RANK if way == "lora" else None, _PEER_STEPS)
        whole_run = steps * peer["step_seconds"] / (once + steps * ours["step_seconds"])
        figures[way] = peer | {
            "step_over_ours": peer["step_seconds"] / ours["step_seconds"],
            "run_over_ours": whole_run,
        }
    return figures


def _extract(model: str, rows: Rows) -> dict[str, float]:
    backbone = gj.Backbone.from_pretrained(model)
    with timing.compile_clock() as compiling, timing.empty_store():
        classification_dataset(backbone, _GLOT, *rows).corpus.store()
    taken = seconds(classification_dataset(backbone, _GLOT, *rows).corpus.store)
    return {"seconds": taken, "compile_seconds": compiling.seconds, "peak_gigabytes": timing.jax_peak_gigabytes()}


def _train_head(model: str, rows: Rows) -> dict[str, float]:
    with timing.compile_clock() as compiling:
        epoch = Epochs(classification_dataset(gj.Backbone.from_pretrained(model), _GLOT, *rows), _GLOT, gj.Training())
        times = take_turns({"": epoch}, 5)[""]
    return {
        "step_seconds": median(times) / epoch.steps,
        "compile_seconds": compiling.seconds,
        "parameters": epoch.parameters,
        "peak_gigabytes": timing.jax_peak_gigabytes(),
    }


def fine_tune(model: str, rows: Rows, lora_rank: int | None, steps: int) -> dict[str, float]:
    import peft
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    device, tokenizer = "cuda" if torch.cuda.is_available() else "cpu", AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    options = {"dtype": torch.float32, "pad_token_id": tokenizer.pad_token_id}
    network = AutoModelForSequenceClassification.from_pretrained(model, **options).to(device)
    if lora_rank:
        network = peft.get_peft_model(
            network, peft.LoraConfig(task_type="SEQ_CLS", r=lora_rank, target_modules="all-linear")
        )
    trained = [weights for weights in network.train().parameters() if weights.requires_grad]
    optimiser, starts = torch.optim.AdamW(trained, 2e-5, fused=True), iter(range(0, len(rows[0]), BATCH))

    def step() -> float:
        batch = slice(first := next(starts), first + BATCH)
        tokens = tokenizer(rows[0][batch], padding=True, return_tensors="pt").to(device)
        optimiser.zero_grad()
        (loss := network(**tokens, labels=torch.tensor(rows[1][batch], device=device)).loss).backward()
        optimiser.step()
        return loss.item()

    times = take_turns({"": step}, steps)[""]
    return {
        "step_seconds": median(times),
        "parameters": sum(weights.numel() for weights in trained),
        "peak_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else timing.resident_gigabytes(),
    }
