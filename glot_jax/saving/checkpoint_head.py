"""A checkpoint's own head as a fitted model, which then answers, is saved and is exported like any other."""

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.own_head import OwnHead, head_level
from glot_jax.errors import GlotError
from glot_jax.model_config import ModelConfig
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.of_checkpoint import OwnHeadConfig, OwnTokenHeadConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.tasks.spans import Spans
from glot_jax.tasks.tags import Tags
from glot_jax.training.config import Training

_IOB_PREFIXES = {"S-": "B-", "U-": "B-", "M-": "I-", "E-": "I-", "L-": "I-"}


def open_own_head(name: str, revision: str | None = None, pairs: bool | None = None) -> Fitted:
    """`pairs` says whether it reads pairs of texts, where the checkpoint's hints would mislead."""
    try:
        head_level(Checkpoint.find(name, revision))
    except GlotError as error:
        raise GlotError(f"{name} is a checkpoint, and cannot be opened as a model: {error}") from error
    backbone = Backbone.from_pretrained(name, revision=revision)
    head = backbone.own_head
    if head.level == "token":
        if pairs:
            raise GlotError(f"{name} is a token tagger, which reads no pairs")
        task: Task = Spans(tags=np.array(_as_iob(head.labels)), decoding="first")
        config = ModelConfig(pooler=OwnTokenHeadConfig())
        order = np.arange(len(head.labels))
    else:
        task = _task_of_texts(backbone, head, pairs)
        config = ModelConfig(pooler=OwnHeadConfig(), prompt=head.recipe.default_prompt, reads_whole=False)
        # An estimator's classes are sorted, as scikit-learn's metrics assume.
        order = np.argsort(head.labels)

    model = config.build(backbone, task, seed=0)
    model.head.output.assign(head.kernel[:, order], head.bias[order])
    pipeline = Pipeline(backbone=backbone, config=config, task=task, trained=model)
    return Fitted(pipeline=pipeline, training=Training(), random_state=0, report={}, history=[])


def check_backbone_is_own(name: str, other: object) -> None:
    if other is not None:
        raise GlotError(f"{name} is a checkpoint, and so its own backbone; backbone= and --model are for a saved model")


def _as_iob(tags: list[str]) -> list[str]:
    """A tag of BIOES, BILOU or BMES for a span of one word begins it, and one for a later word goes on with it."""
    if not any(tag.startswith("B-") for tag in tags):
        return tags
    return [_IOB_PREFIXES.get(tag[:2], tag[:2]) + tag[2:] for tag in tags]


def _task_of_texts(backbone: Backbone, head: OwnHead, reads_pairs: bool | None) -> Task:
    if reads_pairs is None:
        reads_pairs = head.seems_to_read_pairs
    _refuse_other_ways_of_reading(backbone, reads_pairs)
    pairs = "joint" if reads_pairs else None
    classes = np.sort(head.labels)
    if len(classes) == 1:
        return Regression(pairs=pairs, target_mean=0.0, target_spread=1.0, is_logit=head.activation == "sigmoid")
    if head.activation == "softmax":
        return Classification(pairs=pairs, classes=classes)
    if head.activation == "sigmoid":
        return Tags(pairs=pairs, classes=classes, thresholds=np.full(len(classes), 0.5))
    raise GlotError(f"the head of {backbone.name} predicts {len(classes)} numbers, and a regressor predicts one")


def _refuse_other_ways_of_reading(backbone: Backbone, pairs: bool) -> None:
    if backbone.checkpoint.cuts_from_the_left:
        raise GlotError(f"{backbone.name} has truncation_side left, which is not followed")
    if pairs and backbone.plain_tokenizer.chat_template:
        raise GlotError(
            f"{backbone.name} may have been trained on pairs within its chat template, which is not followed; "
            "open it with pairs=False, and give it each text as its model card writes it"
        )
