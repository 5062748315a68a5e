"""The head that a checkpoint was fine-tuned with: its layers, its labels and its activation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import ADAPTER_CONFIG
from glot_jax.backbones.recipe import Recipe, Step, cross_encoder_settings, has_recipe, read_cross_encoder
from glot_jax.backbones.weights import Tensor, read_tensor
from glot_jax.errors import GlotError, check_choice
from glot_jax.text.reader import special_frame
from glot_jax.text.tokenizer import Tokenizer

Settings = Mapping[str, Any]

# By the ends of transformers' names for models with a task's head, and by PEFT's names for those tasks.
_LEVELS = {
    "ForSequenceClassification": "text",
    "SEQ_CLS": "text",
    "ForTokenClassification": "token",
    "TOKEN_CLS": "token",
}
_OTHER_HEADS = ("Classification", "QuestionAnswering", "MultipleChoice", "QUESTION_ANS")
_TORCH_NAMES = {"gelu": "GELU", "relu": "ReLU", "silu": "SiLU", "tanh": "Tanh"}
_OF_PROBLEM_TYPE = {
    "regression": "identity",
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
}


class _Layer(NamedTuple):
    """A `Step` of a recipe, whose weights are among the checkpoint's own."""

    kind: str
    module: str
    settings: Settings


class _Layout(NamedTuple):
    """A way of pooling, then hidden layers, and then the linear module that gives the logits."""

    pooling: str
    output: str
    hidden: tuple[_Layer, ...] = ()


def _dense(module: str, activation: str, bias: bool = True) -> _Layer:
    check_choice("its head's activation", activation, _TORCH_NAMES)
    return _Layer("Dense", module, {"activation_function": _TORCH_NAMES[activation], "bias": bias})


def _bert(settings: Settings) -> _Layout:
    return _Layout(pooling="cls", hidden=(_dense("pooler.dense", "tanh"),), output="classifier")


def _distilbert(settings: Settings) -> _Layout:
    return _Layout(pooling="cls", hidden=(_dense("pre_classifier", "relu"),), output="classifier")


def _roberta(settings: Settings) -> _Layout:
    return _Layout(pooling="cls", hidden=(_dense("classifier.dense", "tanh"),), output="classifier.out_proj")


def _modernbert(settings: Settings) -> _Layout:
    pooling = settings.get("classifier_pooling", "cls")
    check_choice("classifier_pooling", pooling, ("cls", "mean"))
    dense = _dense("head.dense", settings.get("classifier_activation", "gelu"), settings.get("classifier_bias", False))
    norm_settings = {"epsilon": settings.get("norm_eps", 1e-5), "bias": settings.get("norm_bias", False)}
    norm = _Layer("LayerNorm", "head.norm", norm_settings)
    return _Layout(pooling=pooling, hidden=(dense, norm), output="classifier")


def _decoder(settings: Settings) -> _Layout:
    return _Layout(pooling="lasttoken", output="score")


_TEXT_HEADS: dict[str, Callable[[Settings], _Layout]] = {
    "bert": _bert,
    "distilbert": _distilbert,
    "roberta": _roberta,
    "xlm-roberta": _roberta,
    "mpnet": _roberta,
    "modernbert": _modernbert,
}


@dataclass(frozen=True)
class OwnHead:
    # It answers for each "text", or for each "token".
    level: str
    # From a text to the vector that the output layer reads.
    recipe: Recipe
    # In the checkpoint's order, as are the output layer's columns.
    labels: list[str]
    kernel: Float[np.ndarray, "width labels"]
    bias: Float[np.ndarray, " labels"]
    # What turns the logits into scores: "identity", "sigmoid" or "softmax".
    activation: str
    # No checkpoint says this outright.
    seems_to_read_pairs: bool


def head_name(checkpoint: Checkpoint) -> str | None:
    """Of the task that a checkpoint answers through a head, unless a recipe says that its vectors serve."""
    if has_recipe(checkpoint) and cross_encoder_settings(checkpoint) is None:
        return None
    names = list(checkpoint.settings.get("architectures") or ())
    if checkpoint.adapter is not None:
        names.insert(0, checkpoint.adapter.read_json(ADAPTER_CONFIG).get("task_type") or "")
    return next((name for name in names if name.endswith((*_LEVELS, *_OTHER_HEADS))), None)


def head_level(checkpoint: Checkpoint) -> str:
    """From its small files, so that a checkpoint is refused before a long download."""
    name = head_name(checkpoint)
    if name is None:
        raise GlotError(
            "it has no head for classes, scores or tags; train one on it, with an estimator or `glot train`"
        )
    for ending, level in _LEVELS.items():
        if name.endswith(ending):
            return level
    raise GlotError(f"its head ({name}) is not supported; those for sequence and token classification are")


def read_own_head(checkpoint: Checkpoint, tensors: Mapping[str, Tensor], tokenizer: Tokenizer, longest: int) -> OwnHead:
    """`tensors` are by their names within the network. `longest` is the most tokens that the network can read."""
    settings, level = checkpoint.settings, head_level(checkpoint)
    layout = _TEXT_HEADS.get(settings["model_type"], _decoder)(settings)
    if layout.pooling == "lasttoken":
        _refuse_closing_pad_token(settings, tokenizer)
    steps = []
    for layer in layout.hidden:
        weights = partial(_step_weights, tensors, layer)
        steps.append(Step(kind=layer.kind, settings=layer.settings, place=layer.module, weights=weights))
    recipe = replace(
        read_cross_encoder(checkpoint, tokenizer, longest),
        modes=(layout.pooling,),
        steps=tuple(steps),
        drops_types=_drops_types(checkpoint, tokenizer),
    )

    kernel, bias = _output_layer(tensors, layout.output)
    labels = _labels(checkpoint, len(bias))
    declared = _declared_activation(checkpoint)
    return OwnHead(
        level=level,
        recipe=recipe,
        labels=labels,
        kernel=kernel,
        bias=bias,
        activation=_activation(declared, settings.get("problem_type"), len(labels)),
        seems_to_read_pairs=declared is not None or _is_usual_for_pairs(labels, settings.get("problem_type")),
    )


def _drops_types(checkpoint: Checkpoint, tokenizer: Tokenizer) -> bool:
    if not special_frame(tokenizer, of_pair=True).has_types:
        return False
    _, of_transformers = checkpoint.open_config_and_tokenizer()
    return "token_type_ids" not in of_transformers.model_input_names


def _step_weights(tensors: Mapping[str, Tensor], layer: _Layer) -> dict[str, Tensor]:
    """Under the names that a sentence-transformers module gives them."""
    module = {"Dense": "linear", "LayerNorm": "norm"}[layer.kind]
    weights = {}
    for name in ("weight", "bias"):
        if f"{layer.module}.{name}" in tensors:
            weights[f"{module}.{name}"] = tensors[f"{layer.module}.{name}"]
    return weights


def _output_layer(tensors: Mapping[str, Tensor], module: str) -> tuple[np.ndarray, np.ndarray]:
    if f"{module}.weight" not in tensors:
        raise GlotError(f"its weights lack {module}.weight, which transformers would fill with random numbers")
    kernel = read_tensor(tensors[f"{module}.weight"]).T
    if f"{module}.bias" not in tensors:
        return kernel, np.zeros(kernel.shape[1], np.float32)
    return kernel, read_tensor(tensors[f"{module}.bias"])


def _labels(checkpoint: Checkpoint, count: int) -> list[str]:
    names = checkpoint.settings.get("id2label") or {}
    # An adapter alone has only its base's config.
    is_of_base = checkpoint.base is not checkpoint.adapter and checkpoint.adapter is not None
    if not names or (is_of_base and len(names) != count):
        return [f"LABEL_{number}" for number in range(count)]
    if set(names) != set(map(str, range(count))):
        raise GlotError(f"its head has {count} outputs, and id2label in config.json names {sorted(names)!r:.200}")
    labels = [str(names[str(number)]) for number in range(count)]
    if len(set(labels)) < count:
        raise GlotError(f"id2label in config.json gives two outputs one name: {labels!r:.200}")
    return labels


def _declared_activation(checkpoint: Checkpoint) -> str | None:
    """sentence-transformers has kept a cross-encoder's in three places. The newest counts."""
    settings = checkpoint.settings
    places = [
        (cross_encoder_settings(checkpoint) or {}).get("activation_fn"),
        (settings.get("sentence_transformers") or {}).get("activation_fn"),
        settings.get("sbert_ce_default_activation_function"),
    ]
    for path in filter(None, places):
        name = path.rpartition(".")[2]
        check_choice("its activation_fn", name, ("Identity", "Sigmoid"))
        return name.lower()
    return None


def _activation(declared: str | None, problem_type: str | None, outputs: int) -> str:
    if declared == "sigmoid" or (declared and outputs == 1):
        return declared
    if problem_type is not None:
        check_choice("problem_type", problem_type, _OF_PROBLEM_TYPE)
    if outputs == 1 and problem_type != "regression":
        return "sigmoid"
    return _OF_PROBLEM_TYPE.get(problem_type or "", "softmax")


def _is_usual_for_pairs(labels: list[str], problem_type: str | None) -> bool:
    """A reranker has one output, and a model of inference a class for entailment."""
    if len(labels) == 1:
        return problem_type is None
    return "entailment" in map(str.lower, labels)


def _refuse_closing_pad_token(settings: Settings, tokenizer: Tokenizer) -> None:
    if special_frame(tokenizer).closing and tokenizer.ids("", special_tokens=True)[-1] == settings.get("pad_token_id"):
        raise GlotError("its tokenizer ends each text with the pad token, which its head was trained to pass over")
