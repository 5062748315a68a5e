"""A classifier's `classes`: their names as texts, and the way of reading under which they match texts."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.recipe import Recipe, has_recipe
from glot_jax.data.labels import Label, as_labels
from glot_jax.data.texts import as_list, checked_text
from glot_jax.errors import GlotError
from glot_jax.estimators.predict import Pipeline, Vectors
from glot_jax.model import ModelConfig
from glot_jax.poolers import MeanConfig
from glot_jax.poolers.recipe import RecipeConfig
from glot_jax.runtime.vectors import normalised

Classes = Iterable[Label] | Mapping[Label, str | None]
Descriptions = dict[Label, str | None]

_SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def as_descriptions(classes: Classes) -> Descriptions:
    names = as_list(list(classes) if isinstance(classes, Mapping | Set) else classes, "classes")
    names = as_labels(names, len(names), "classes")
    if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
        raise GlotError(f"classes lists {repeated[0]!r:.60} twice")
    if len(names) < 2 or not all(str(name).strip() for name in names):
        raise GlotError(f"classes needs at least two names, and none may be empty; got {names!r:.60}")
    given = classes.values() if isinstance(classes, Mapping) else [None] * len(names)
    return {
        name: None if text is None else checked_text(text, f"the description of {name!r:.60}").strip() or None
        for name, text in zip(names, given, strict=True)
    }


def name_as_text(label: Label, description: str | None) -> str:
    """Empty for a number or a boolean with no description."""
    name = " ".join(label.replace("_", " ").split()) if isinstance(label, str) else ""
    return ": ".join(part for part in (name, description) if part)


def is_sentence_encoder(backbone: Any) -> bool:
    return isinstance(backbone, Backbone) and has_recipe(backbone.checkpoint)


def guided_configs(head: ModelConfig, backbone: Backbone, prompt: str | None) -> tuple[ModelConfig, ModelConfig]:
    """The floor's config and the head's, which share their tokens. A sentence encoder's recipe says what those are."""
    if not is_sentence_encoder(backbone):
        return replace(head, pooler=MeanConfig()), head
    recipe = backbone.recipe
    head = replace(
        head,
        max_length=head.max_length or recipe.max_length,
        prompt=_prompt_to_classify(recipe) if prompt is None else head.prompt,
        lower_case=recipe.lower_case,
    )
    return replace(head, pooler=RecipeConfig(is_floor=True)), head


def _prompt_to_classify(recipe: Recipe) -> str:
    """A checkpoint that marks both queries and documents has seen no text without a mark."""
    prompts = {name.casefold(): prompt for name, prompt in recipe.prompts.items()}
    marks_both = any(prompts.get(name) for name in ("document", "passage"))
    return prompts.get("classification") or recipe.default_prompt or (prompts["query"] if marks_both else "")


def check_names_can_serve(descriptions: Descriptions, lacking: Sequence[Label], backbone: Any, pairs: bool) -> None:
    """`lacking` are the classes that have no labelled row."""
    if not lacking:
        return
    need = f"no row is labelled {lacking[0]!r:.60}"
    if pairs:
        raise GlotError(f"{need}, and a name cannot stand for pairs of texts; label some pairs of every class")
    if not is_sentence_encoder(backbone):
        raise GlotError(
            f"{need}, and class names would only give chance with {backbone.name}, which is no sentence encoder; "
            f"use one, such as {_SENTENCE_ENCODER}, or label some rows of every class"
        )
    for label in (label for label, text in descriptions.items() if not name_as_text(label, text)):
        raise GlotError(
            f"{need}, and {label!r} says nothing of its texts; describe each class, "
            f'as in classes={{{label!r}: "what it means", ...}}, or label some rows of every class'
        )


def name_vectors(pipeline: Pipeline, descriptions: Descriptions, lacking: Sequence[Label]) -> Vectors | None:
    """In the order of the descriptions; or None, if a class has no words."""
    texts = [name_as_text(*described) for described in descriptions.items()]
    if not all(texts) or not is_sentence_encoder(pipeline.backbone):
        return None
    vectors, labels = pipeline.vectors(texts, progress=False), list(descriptions)
    units = normalised(vectors)
    for row in map(labels.index, lacking):
        for other in set(np.flatnonzero(abs(units - units[row]).max(1) < 1e-6)) - {row}:
            raise GlotError(
                f"{pipeline.backbone.name} reads {labels[row]!r:.60} and {labels[other]!r:.60} alike; "
                "describe them in words that it knows"
            )
    return vectors
