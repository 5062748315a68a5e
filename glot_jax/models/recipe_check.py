"""Tells an untrained encoder's user where the checkpoint's own recipe would give vectors of another direction."""

from collections.abc import Sequence

import numpy as np

from glot_jax.adapting.design import Design
from glot_jax.backbones.recipe import has_recipe
from glot_jax.errors import GlotError
from glot_jax.models.pipeline import Pipeline
from glot_jax.poolers.recipe import RecipeConfig


def departure_from_recipe(pipeline: Pipeline, texts: Sequence[str]) -> str | None:
    """The first that is found, as a warning's text."""
    backbone = pipeline.reader.backbone
    if pipeline.design.follows_recipe or not has_recipe(backbone.checkpoint):
        return None
    try:
        difference = _in_pooling(pipeline) or _in_tokens(pipeline, texts)
    except GlotError as error:
        return f"these vectors may not be the maker's, and SentenceEncoder.from_pretrained {error}"
    return difference and (
        f"the sentence-transformers recipe of {backbone.name} {difference}, so these vectors are not its maker's; "
        "SentenceEncoder.from_pretrained follows that recipe"
    )


def _in_pooling(pipeline: Pipeline) -> str | None:
    backbone, design = pipeline.reader.backbone, pipeline.design
    recipe = backbone.recipe
    name = design.pooler.name
    alike = {"mean": ["mean", "mean_sqrt_len_tokens"], "cls": ["lasttoken" if backbone.config.causal else "cls"]}
    if recipe.modes not in [(mode,) for mode in alike.get(name, [name])] or pipeline.reader.layers != (backbone.depth,):
        return f"pools the last layer by {' and '.join(recipe.modes)}"
    for step in recipe.steps:
        if step.has_weights:
            return f"has a {step.kind} module"
    if recipe.truncate_dim:
        return f"keeps {recipe.truncate_dim} dimensions"
    if recipe.default_prompt and not design.prompt:
        return f"puts {recipe.default_prompt!r} before each text"
    return "does not pool the prompt" if design.prompt and not recipe.pools_prompt else None


def _in_tokens(pipeline: Pipeline, texts: Sequence[str]) -> str | None:
    ours = pipeline.reader
    theirs = Design(RecipeConfig(), prompt=ours.prompt).reader(ours.backbone, None)
    # No token is shorter than a byte, so most texts need no second look.
    safe_bytes = min(ours.max_length, theirs.max_length) - ours.backbone.tokenizer.num_special_tokens_to_add() - 1
    for text in texts:
        prompted = ours.prompt + text
        may_be_cut = ours.max_length != theirs.max_length and len(prompted.encode()) > safe_bytes
        if may_be_cut or (theirs.lower_case and prompted != prompted.lower()):
            (our_ids,), _, our_cuts = ours.tokenize([text])
            (their_ids,), _, their_cuts = theirs.tokenize([text])
            if not np.array_equal(our_ids, their_ids):
                return f"reads {theirs.max_length} tokens of a text" if our_cuts or their_cuts else "lower-cases texts"
    return None
