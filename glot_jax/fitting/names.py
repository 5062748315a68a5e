"""A classifier's `classes`: their names as texts, and the way of reading under which they match texts."""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.recipe import Recipe, has_recipe
from glot_jax.errors import GlotError
from glot_jax.model_config import ModelConfig
from glot_jax.poolers.of_checkpoint import RecipeConfig
from glot_jax.states.dataset import Examples
from glot_jax.tables.labels import Label, as_labels
from glot_jax.tasks.base import Rows, Task
from glot_jax.text.inputs import as_list, checked_text
from glot_jax.training.config import Training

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


def recipe_of(backbone: Any) -> Recipe | None:
    """None for all but a sentence encoder whose recipe can be followed."""
    with suppress(GlotError):
        if isinstance(backbone, Backbone) and has_recipe(backbone.checkpoint):
            return backbone.recipe
    return None


def read_for_task(
    config: ModelConfig, task: Task, backbone: Backbone, prompt: str | None, training: Training
) -> ModelConfig:
    """On a sentence encoder, a classifier's or a regressor's floor gets the vectors that its maker meant."""
    if task.gives_vectors or training.floor is False or config.pooler.is_of_checkpoint:
        return config
    recipe = recipe_of(backbone)
    if recipe is None:
        return config
    return replace(
        config,
        prompt=_prompt_to_classify(recipe) if prompt is None else config.prompt,
        lower_case=recipe.lower_case,
        normalises_floor=config.adapt is None,
    )


def recipe_floor(head: ModelConfig, backbone: Backbone) -> ModelConfig | None:
    """Names match texts only in the recipe's own vectors. None if the head's floor reads those already."""
    recipe, reader = recipe_of(backbone), head.reader(backbone)
    if recipe is None:
        return None
    pools_all_tokens = (recipe.pools_prompt or not head.prompt) and not reader.skips_first_token
    is_mean = recipe.modes == ("mean",) and pools_all_tokens and all(step.kind == "Normalize" for step in recipe.steps)
    if is_mean and (reader.means or reader.layers[-1] == backbone.depth):
        return None
    return replace(head, pooler=RecipeConfig(is_floor=True), max_length=reader.max_length, normalises_floor=False)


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
    if not (isinstance(backbone, Backbone) and has_recipe(backbone.checkpoint) and backbone.recipe):
        raise GlotError(
            f"{need}, and class names would only give chance with {backbone.name}, which is no sentence encoder; "
            f"use one, such as {_SENTENCE_ENCODER}, or label some rows of every class"
        )
    for label, description in descriptions.items():
        if not name_as_text(label, description):
            raise GlotError(
                f"{need}, and {label!r} says nothing of its texts; describe each class, "
                f'as in classes={{{label!r}: "what it means", ...}}, or label some rows of every class'
            )


def names_as_rows(classes: Sequence[Label], descriptions: Descriptions, backbone: Any) -> Rows | None:
    """Each class's text; or None, if one has no words or the backbone is no sentence encoder."""
    texts = [name_as_text(label, descriptions.get(label)) for label in classes]
    return Rows(texts, list(classes)) if all(texts) and recipe_of(backbone) else None


def check_names_differ(names: Examples, classes: Sequence[Label], lacking: Sequence[Label], backbone: Backbone) -> None:
    """Texts with the same tokens share an entry of the corpus."""
    entries = names.texts[:, 0]
    for label in lacking:
        row = classes.index(label)
        alike = [other for other in np.flatnonzero(entries == entries[row]).tolist() if other != row]
        if alike:
            raise GlotError(
                f"{backbone.name} reads {label!r:.60} and {classes[alike[0]]!r:.60} alike; "
                "describe them in words that it knows"
            )
