"""What a sentence-transformers checkpoint says of the way from a text to its vector, in its old and new layouts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import CONFIG, MODULES, ModelFolder, files_digest
from glot_jax.backbones.weights import Tensor, list_tensors
from glot_jax.errors import GlotError, check_choice, check_integer

_DEFAULT_MAX_LENGTH = 512
_MODEL_CONFIG = "config_sentence_transformers.json"
_TRANSFORMER_CONFIGS = [f"sentence_{name}_config.json" for name in ("bert", "roberta", "distilbert", "xlm-roberta")]
# In the order in which the old layout joins them.
_MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_SETTINGS = (*_MODES, "pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension")
_STEP_SETTINGS = {
    "Dense": ("in_features", "out_features", "bias", "activation_function", "use_residual"),
    "LayerNorm": ("dimension",),
    "Normalize": (),
    "Dropout": ("dropout",),
}
# sentence-transformers always has these names, even if empty, and so never gets to "passage" or "corpus".
_USUAL_PROMPTS = {"query": "", "document": ""}
_SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
# Settings that the new layout spells out, with the one value of each that is supported.
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_PLAIN_CROSS_ENCODER = {
    "transformer_task": "sequence-classification",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
    "module_output_name": "scores",
}
_TRANSFORMER_SETTINGS = ("max_seq_length", "do_lower_case", "unpad_inputs")
_PLAIN_STEP = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


class Step(NamedTuple):
    """A module after the pooling."""

    kind: str
    settings: Mapping[str, Any]
    # Where its weights are, for an error's message.
    place: str
    # They are fetched only when a pooler is built.
    weights: Callable[[], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Recipe:
    max_length: int
    # The vectors of these ways of pooling are joined end to end.
    modes: tuple[str, ...]
    pools_prompt: bool = True
    steps: tuple[Step, ...] = ()
    lower_case: bool = False
    prompts: Mapping[str, str] = field(default_factory=_USUAL_PROMPTS.copy)
    default_prompt: str = ""
    similarity: str = "cosine"
    truncate_dim: int | None = None
    # What becomes of a text that is longer than `max_length`.
    long_texts: str = "cut"
    # Goes between a pair's texts, in place of the family's own.
    pair_separator: str | None = None
    drops_types: bool = False

    def digest(self) -> str | None:
        """Of what a saved model follows without holding it; None for the plain recipe."""
        if not self.modes:
            return None
        steps = [(step.kind, sorted(step.settings.items())) for step in self.steps]
        uses = sorted(self.prompts.items()), self.default_prompt, self.similarity, self.truncate_dim
        return files_digest([], repr((self.modes, self.pools_prompt, self.lower_case, steps, uses)))


def plain_recipe(longest: int) -> Recipe:
    """For a pooler that does not follow the checkpoint's. `longest` is the most tokens that the network can read."""
    return Recipe(max_length=min(_DEFAULT_MAX_LENGTH, longest), modes=(), prompts={}, long_texts="windows")


def has_recipe(checkpoint: Checkpoint) -> bool:
    try:
        return checkpoint.named.holds(MODULES)
    except GlotError as error:
        raise GlotError(
            f"cannot tell whether {checkpoint.named.name} has a recipe, so name a pooler: {error}"
        ) from error


def cross_encoder_settings(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Of a checkpoint that sentence-transformers saved as a cross-encoder, in its new layout."""
    if not has_recipe(checkpoint):
        return None
    settings = _settings(checkpoint.named, _MODEL_CONFIG)
    return settings if settings.get("model_type") == "CrossEncoder" else None


def read_recipe(checkpoint: Checkpoint, tokenizer: Any, longest: int, causal: bool) -> Recipe:
    """`longest` is the most tokens that the network can read."""
    if not checkpoint.named.holds(MODULES):
        return _usual_recipe(checkpoint, tokenizer, min(tokenizer.model_max_length, longest), causal)
    root = checkpoint.named
    kinds, folders = _modules(root)
    if folders[0].path != (checkpoint.adapter or checkpoint.base).path:
        raise GlotError(f"its Transformer lies in {folders[0].subfolder}, and another model lies beside {MODULES}")
    model = _settings(root, _MODEL_CONFIG)
    transformer = _settings(folders[0], *_TRANSFORMER_CONFIGS)
    folders[1].fetch([CONFIG])
    pooling = folders[1].read_json(CONFIG)
    steps = list(map(_step, kinds[2:], folders[2:]))

    check_choice("its model_type", model.get("model_type", "SentenceTransformer"), ["SentenceTransformer"])
    _check_settings("Transformer", transformer, _TRANSFORMER_SETTINGS, _PLAIN_TRANSFORMER)
    _check_settings("Pooling", pooling, _POOLING_SETTINGS, {})
    for step in steps:
        _check_settings(step.kind, step.settings, _STEP_SETTINGS[step.kind], _PLAIN_STEP)
    similarity = model.get("similarity_fn_name") or "cosine"
    check_choice("similarity_fn_name", similarity, _SIMILARITIES)
    return replace(
        _way_of_reading(model, transformer, tokenizer, longest),
        modes=_modes(pooling),
        pools_prompt=pooling.get("include_prompt", True),
        steps=tuple(step for step in steps if step.kind != "Dropout"),
        similarity=similarity,
        truncate_dim=model.get("truncate_dim"),
    )


def read_cross_encoder(checkpoint: Checkpoint, tokenizer: Any, longest: int) -> Recipe:
    """How a checkpoint with a head of its own reads texts. The caller adds the head's pooling and its layers."""
    model, transformer = cross_encoder_settings(checkpoint), {}
    if model is not None:
        types = checkpoint.named.read_json(MODULES, lambda modules: [str(dict(one).get("type")) for one in modules])
        if len(types) > 1:
            raise GlotError(f"unsupported module {types[1]}: a cross-encoder's {MODULES} may list only a Transformer")
        transformer = _settings(checkpoint.named, *_TRANSFORMER_CONFIGS)
        _check_settings("Transformer", transformer, _TRANSFORMER_SETTINGS, _PLAIN_CROSS_ENCODER)
    return replace(_way_of_reading(model or {}, transformer, tokenizer, longest), pair_separator="")


def _way_of_reading(model: Mapping[str, Any], transformer: Mapping[str, Any], tokenizer: Any, longest: int) -> Recipe:
    """The length limit, the letter case and the prompts, from the model's settings and its Transformer module's."""
    limit = transformer.get("max_seq_length") or min(tokenizer.model_max_length, longest)
    check_integer("max_seq_length", limit, 1)
    prompts = _USUAL_PROMPTS | {name: prompt or "" for name, prompt in (model.get("prompts") or {}).items()}
    default = model.get("default_prompt_name")
    if default is not None:
        check_choice("default_prompt_name", default, prompts)
    return Recipe(
        max_length=min(limit, longest),
        modes=(),
        lower_case=bool(transformer.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts.get(default, ""),
    )


def _step(kind: str, folder: ModelFolder) -> Step:
    weights = partial(_weights_in, folder)
    return Step(kind=kind, settings=_settings(folder, CONFIG), place=str(folder.path), weights=weights)


def _weights_in(folder: ModelFolder) -> dict[str, Tensor]:
    return list_tensors(folder.fetch_weights(["model.safetensors"]))


def _settings(folder: ModelFolder, *files: str) -> dict[str, Any]:
    """Of the first of these files that it holds, if any."""
    return next((folder.read_json(file) for file in files if folder.holds(file)), {})


def _usual_recipe(checkpoint: Checkpoint, tokenizer: Any, limit: int, causal: bool) -> Recipe:
    """What sentence-transformers makes of a checkpoint that has none."""
    if tokenizer.chat_template:
        raise GlotError(f"it is a chat model with no {MODULES}; choose a pooler and a prompt in SentenceEncoder(...)")
    predicts_tokens = any(name.endswith("ForCausalLM") for name in checkpoint.settings.get("architectures") or ())
    return Recipe(limit, ("lasttoken" if causal and predicts_tokens else "mean",))


def _modules(root: ModelFolder) -> tuple[list[str], list[ModelFolder]]:
    modules = root.read_json(MODULES, lambda listed: list(map(dict, listed)))
    types = [str(module.get("type")) for module in modules]
    kinds = [name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name for name in types]
    for place, kind in enumerate(kinds):
        if kind not in (["Transformer"], ["Pooling"], _STEP_SETTINGS)[min(place, 2)]:
            known = ", ".join(_STEP_SETTINGS)
            raise GlotError(f"unsupported module {types[place]}: {MODULES} may list Transformer, Pooling, then {known}")
    if len(kinds) < 2:
        raise GlotError(f"{MODULES} lists no Pooling")
    return kinds, [root.within(module.get("path", "")) for module in modules]


def _modes(pooling: Mapping[str, Any]) -> tuple[str, ...]:
    modes = pooling.get("pooling_mode") or [mode for flag, mode in _MODES.items() if pooling.get(flag)] or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    for mode in modes:
        check_choice("pooling_mode", mode, _MODES.values())
    return modes


def _check_settings(
    kind: str, settings: Mapping[str, Any], followed: Collection[str], plain: Mapping[str, Any]
) -> None:
    for name, value in settings.items():
        if value and name not in followed and value != plain.get(name):
            raise GlotError(f"unsupported setting {name}={value!r:.200} of its {kind} module")
