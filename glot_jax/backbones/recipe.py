"""What a sentence-transformers checkpoint says of the way from a text to its vector, in its old and new layouts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import ADAPTER_CONFIG, CONFIG, MODULES, ModelFolder, files_digest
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
# The ends of transformers' names for models with a task's head, and PEFT's names for those tasks.
_TASK_HEADS = ("Classification", "QuestionAnswering", "MultipleChoice", "SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS")
# Settings that the new layout spells out, with the one value of each that is supported.
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_PLAIN_STEP = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


class Step(NamedTuple):
    """A module after the pooling."""

    kind: str
    settings: Mapping[str, Any]
    folder: ModelFolder

    @property
    def has_weights(self) -> bool:
        return self.kind in ("Dense", "LayerNorm")

    def weight_files(self) -> list[Path]:
        return self.folder.fetch_weights(["model.safetensors"]) if self.has_weights else []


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


def own_head(checkpoint: Checkpoint) -> str | None:
    """The task that a checkpoint was trained to answer through a head, unless a recipe says that its vectors serve."""
    if has_recipe(checkpoint):
        return None
    names = list(checkpoint.settings.get("architectures") or ())
    if checkpoint.adapter is not None:
        names.append(checkpoint.adapter.read_json(ADAPTER_CONFIG).get("task_type") or "")
    return next((name for name in names if name.endswith(_TASK_HEADS)), None)


def read_recipe(checkpoint: Checkpoint, tokenizer: Any, longest: int, causal: bool) -> Recipe:
    """`longest` is the most tokens that the network can read."""
    limit = min(tokenizer.model_max_length, longest)
    if not checkpoint.named.holds(MODULES):
        return _usual_recipe(checkpoint, tokenizer, limit, causal)
    root = checkpoint.named
    kinds, folders = _modules(root)
    if folders[0].path != (checkpoint.adapter or checkpoint.base).path:
        raise GlotError(f"its Transformer lies in {folders[0].subfolder}, and another model lies beside {MODULES}")
    model = _settings(root, _MODEL_CONFIG)
    transformer = _settings(folders[0], *_TRANSFORMER_CONFIGS)
    folders[1].fetch([CONFIG])
    pooling = folders[1].read_json(CONFIG)
    steps = [Step(kind, _settings(folder, CONFIG), folder) for kind, folder in zip(kinds[2:], folders[2:], strict=True)]

    check_choice("its model_type", model.get("model_type", "SentenceTransformer"), ["SentenceTransformer"])
    _check_settings("Transformer", transformer, ("max_seq_length", "do_lower_case", "unpad_inputs"), _PLAIN_TRANSFORMER)
    _check_settings("Pooling", pooling, _POOLING_SETTINGS, {})
    for step in steps:
        _check_settings(step.kind, step.settings, _STEP_SETTINGS[step.kind], _PLAIN_STEP)
    limit = transformer.get("max_seq_length") or limit
    check_integer("max_seq_length", limit, 1)
    similarity = model.get("similarity_fn_name") or "cosine"
    check_choice("similarity_fn_name", similarity, _SIMILARITIES)
    prompts = _USUAL_PROMPTS | {name: prompt or "" for name, prompt in (model.get("prompts") or {}).items()}
    default = model.get("default_prompt_name")
    if default is not None:
        check_choice("default_prompt_name", default, prompts)
    return Recipe(
        max_length=min(limit, longest),
        modes=_modes(pooling),
        pools_prompt=pooling.get("include_prompt", True),
        steps=tuple(step for step in steps if step.kind != "Dropout"),
        lower_case=bool(transformer.get("do_lower_case")),
        prompts=prompts,
        default_prompt=prompts.get(default, ""),
        similarity=similarity,
        truncate_dim=model.get("truncate_dim"),
    )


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
