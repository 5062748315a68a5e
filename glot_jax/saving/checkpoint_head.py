"""A checkpoint's own head as a fitted model, which then answers, is saved and is exported like any other."""

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.own_head import OwnHead, head_level
from glot_jax.errors import GlotError
from glot_jax.model_config import ModelConfig
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.of_checkpoint import OwnHeadConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.tasks.tags import Tags
from glot_jax.training.config import Training


def open_own_head(name: str, revision: str | None = None, pairs: bool | None = None) -> Fitted:
    """`pairs` says whether it reads pairs of texts, where the checkpoint's hints would mislead."""
    try:
        head_level(Checkpoint.find(name, revision))
    except GlotError as error:
        raise GlotError(f"{name} is a checkpoint, and cannot be opened as a model: {error}") from error
    backbone = Backbone.from_pretrained(name, revision=revision)
    head = backbone.own_head
    if pairs is None:
        pairs = head.seems_to_read_pairs
    _refuse_other_ways_of_reading(backbone, pairs)

    task = _task(backbone.name, head, "joint" if pairs else None)
    config = ModelConfig(pooler=OwnHeadConfig(), prompt=head.recipe.default_prompt, reads_whole=False)
    model = config.build(backbone, task, seed=0)
    # An estimator's classes are sorted, as scikit-learn's metrics assume.
    order = np.argsort(head.labels)
    model.head.output.assign(head.kernel[:, order], head.bias[order])
    pipeline = Pipeline(backbone=backbone, config=config, task=task, trained=model)
    return Fitted(pipeline=pipeline, training=Training(), random_state=0, report={}, history=[])


def check_backbone_is_own(name: str, other: object) -> None:
    if other is not None:
        raise GlotError(f"{name} is a checkpoint, and so its own backbone; backbone= and --model are for a saved model")


def _task(name: str, head: OwnHead, pairs: str | None) -> Task:
    classes = np.sort(head.labels)
    if len(classes) == 1:
        return Regression(pairs=pairs, target_mean=0.0, target_spread=1.0, is_logit=head.activation == "sigmoid")
    if head.activation == "softmax":
        return Classification(pairs=pairs, classes=classes)
    if head.activation == "sigmoid":
        return Tags(pairs=pairs, classes=classes, thresholds=np.full(len(classes), 0.5))
    raise GlotError(f"the head of {name} predicts {len(classes)} numbers for each text, and a regressor predicts one")


def _refuse_other_ways_of_reading(backbone: Backbone, pairs: bool) -> None:
    if backbone.checkpoint.cuts_from_the_left:
        raise GlotError(f"{backbone.name} has truncation_side left, which is not followed")
    if pairs and backbone.plain_tokenizer.chat_template:
        raise GlotError(
            f"{backbone.name} may have been trained on pairs within its chat template, which is not followed; "
            "open it with pairs=False, and give it each text as its model card writes it"
        )
