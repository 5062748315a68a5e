"""An exported tagger: beside an intent alone on the same pass, and in bulk beside transformers' pipeline.

The pipeline's model is the same backbone under an untrained linear head, which is made to tag every word O. That is
its quickest case, since it then has no spans to put together.
"""

from functools import partial
from statistics import median
from typing import Any

import torch
import transformers

import glot_jax as gj
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import one_by_one, ratio
from glot_jax import runtime
from glot_jax.checking.timing import take_turns

_TRAINING_ROWS, _IN_BULK, _ONE_BY_ONE, _ROUNDS, _PEER_BATCH = 600, 500, 100, 5, 32


def measure(inputs: Inputs) -> dict[str, Any]:
    name = inputs.find(inputs.small_encoder)
    models = _fitted(inputs, gj.Backbone.from_pretrained(name))
    exports = {"intent": ["intent"], "both": ["intent", "slots"], "slots": ["slots"]}
    for folder, heads in exports.items():
        gj.export({head: models[head] for head in heads}, inputs.scratch / folder)
    predict = {folder: runtime.load(inputs.scratch / folder).predict for folder in exports}
    models["slots"].export(inputs.scratch / "int8", int8=True)
    texts = inputs.column("snips_slots", "text", "test")[:_IN_BULK]

    pipeline = _pipeline(name, tags=1 + 2 * len(models["slots"].classes_))
    works = {
        "intent": partial(predict["intent"], texts),
        "both": partial(predict["both"], texts),
        "slots": partial(predict["slots"], texts),
        "slots_int8": partial(runtime.load(inputs.scratch / "int8").predict, texts),
        "pipeline": partial(pipeline, texts),
        "batched_pipeline": partial(pipeline, texts, batch_size=_PEER_BATCH),
    }
    bulk = take_turns(works, _ROUNDS)
    few = texts[:_ONE_BY_ONE]
    single = take_turns({side: partial(one_by_one, predict[side], few) for side in ("intent", "both")}, _ROUNDS)
    return {
        "model": inputs.small_encoder,
        "texts_a_second": {side: len(texts) / median(times) for side, times in bulk.items()},
        "time_of_both_over_intent": {
            "in_bulk": ratio(bulk["both"], bulk["intent"]),
            "one_text": ratio(single["both"], single["intent"]),
        },
        "speed_over_pipeline": ratio(bulk["pipeline"], bulk["slots"]),
        "speed_over_batched_pipeline": ratio(bulk["batched_pipeline"], bulk["slots"]),
        "int8_speed_over_batched_pipeline": ratio(bulk["batched_pipeline"], bulk["slots_int8"]),
    }


def _fitted(inputs: Inputs, backbone: gj.Backbone) -> dict[str, Any]:
    """The default heads, briefly trained. The intent's floor may answer alone, which is the hardest time to match."""
    texts, intents, spans = (
        inputs.column("snips_slots", column)[:_TRAINING_ROWS] for column in ("text", "intent", "spans")
    )
    training = gj.Training(max_epochs=6, held_out=0.1)
    return {
        "intent": gj.TextClassifier(backbone, training=training, progress=False).fit(texts, intents),
        "slots": gj.SpanTagger(backbone, training=training, progress=False).fit(texts, spans),
    }


def _pipeline(name: str, tags: int) -> Any:
    names = dict(enumerate(["O", *(f"B-{tag}" for tag in range(1, tags))]))
    model = transformers.AutoModelForTokenClassification.from_pretrained(name, id2label=names)
    with torch.no_grad():
        model.classifier.bias[0] = 100
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return transformers.pipeline("token-classification", model, tokenizer=tokenizer, aggregation_strategy="simple")
