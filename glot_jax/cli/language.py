"""The commands that run a decoder: `glot generate`, `perplexity` and `score`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glot_jax.cli.columns import takes_columns
from glot_jax.cli.options import AsJson, DataDir, Dtype, Revision
from glot_jax.cli.runtime import find_backbone, prepare_process, show_columns, show_result
from glot_jax.errors import GlotError
from glot_jax.tables.sheet import Columns

if TYPE_CHECKING:
    from glot_jax import LanguageModel

Decoder = Annotated[str, Option(help="The decoder's hub name or folder.")]
PluginName = Annotated[
    str | None, Option(help="The attention plug-in: arach, sink, or one of your own. By default none is used.")
]
Offset = Annotated[
    float | None, Option(help="The plug-in's offset. It is -0.5 by default for GPT-2, and other models need one.")
]
Window = Annotated[
    int | None,
    Option(help="How many tokens are read at once; by default one less than the model's limit, and at most 2,048."),
]
Stride = Annotated[int | None, Option(help="How many tokens apart the windows start; by default half a window.")]
MaxTokens = Annotated[int | None, Option(help="Read only this many tokens of each text.")]


def generate(
    prompt: Annotated[str, Argument(metavar="PROMPT", help="The text to continue.")],
    model: Decoder,
    plugin: PluginName = None,
    offset: Offset = None,
    max_new_tokens: Annotated[int, Option(help="The most tokens to generate.")] = 40,
    temperature: Annotated[float | None, Option(help="Sample at this temperature; the default is greedy.")] = None,
    top_k: Annotated[int | None, Option(help="Sample among this many likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(help="Sample among the likeliest tokens whose probabilities add up to this.")
    ] = None,
    repetition_penalty: Annotated[float | None, Option(help="Above 1, make repeated tokens less likely.")] = None,
    chat: Annotated[
        bool, Option("--chat", help="Send the prompt as a user's message, using the model's chat template.")
    ] = False,
    system: Annotated[str | None, Option(help="A system message to come first; it implies --chat.")] = None,
    chat_template_args: Annotated[
        str | None,
        Option(
            metavar="JSON",
            help='Variables for the chat template, such as {"enable_thinking": false}. It implies --chat.',
        ),
    ] = None,
    stop: Annotated[
        list[str] | None, Option(help="Stop generating at this string, and leave it out. May be repeated.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same sample.")] = 0,
    revision: Revision = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Print a prompt's continuation."""
    try:
        template_args = None if chat_template_args is None else json.loads(chat_template_args)
    except ValueError as error:
        raise GlotError(f"--chat-template-args is not JSON: {error}") from error
    language_model = _open(model, revision, dtype, plugin, offset, template_args)
    messages = [] if system is None else [{"role": "system", "content": system}]
    text = language_model.generate(
        [*messages, {"role": "user", "content": prompt}] if chat or messages or chat_template_args else prompt,
        max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        stop=stop or (),
        seed=seed,
    )
    if as_json:
        show_result({"prompt": prompt, "text": text}, as_json)
    else:
        print(text)


@takes_columns(("text", "encoding"))
def perplexity(
    model: Decoder,
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A plain text file, or a table of texts as `glot predict` takes.")
    ] = None,
    task: Annotated[
        str | None, Option(help="A benchmark to use in place of a file: books, wikitext or lambada.")
    ] = None,
    data_dir: DataDir = None,
    plugin: PluginName = None,
    offset: Annotated[
        list[float] | None,
        Option(help="The plug-in's offset; by default -0.5 for GPT-2. With --sweep, it may be repeated."),
    ] = None,
    sweep: Annotated[bool, Option("--sweep", help="Compare offsets with the plain model, and name the best.")] = False,
    window: Window = None,
    stride: Stride = None,
    max_tokens: MaxTokens = None,
    *,
    columns: Columns,
    revision: Revision = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Measure a decoder's perplexity on texts of any length, or choose a plug-in's offset on them."""
    texts = _documents(file, task, data_dir, columns)
    if sweep:
        language_model = _open(model, revision, dtype, plugin, offset=None)
        offsets = [offset] if offset else []
        found = language_model.sweep(texts, *offsets, window=window, stride=stride, max_tokens=max_tokens)
        if as_json:
            show_result(
                {**asdict(found), "best_offset": found.best_offset, "metrics": {"perplexity": found.best_perplexity}},
                as_json,
            )
        else:
            print(found)
        return
    if offset and len(offset) > 1:
        raise GlotError("several offsets need --sweep")
    language_model = _open(model, revision, dtype, plugin, offset[0] if offset else None)
    value = language_model.perplexity(texts, window=window, stride=stride, max_tokens=max_tokens)
    show_result({"texts": len(texts), "metrics": {"perplexity": value}}, as_json)


def score(
    model: Decoder,
    task: Annotated[str, Option(help="The benchmark: lambada, books, wikitext, storycloze or squad.")],
    data_dir: DataDir = None,
    plugin: PluginName = None,
    offset: Offset = None,
    rows: Annotated[int | None, Option(help="Score only this many random rows, the same ones in every run.")] = None,
    shots: Annotated[
        int, Option(help="For squad, how many example questions with their answers come before each real one.")
    ] = 2,
    window: Window = None,
    stride: Stride = None,
    max_tokens: MaxTokens = None,
    revision: Revision = None,
    dtype: Dtype = None,
    as_json: AsJson = False,
) -> None:
    """Score a decoder on one of the ARACH paper's benchmarks."""
    outcomes = _open(model, revision, dtype, plugin, offset).evaluate(
        task, data_dir=data_dir, rows=rows, shots=shots, window=window, stride=stride, max_tokens=max_tokens
    )
    show_result({"task": task, "metrics": outcomes.metrics}, as_json)


def _documents(file: str | None, task: str | None, data_dir: Path | None, columns: Columns) -> list[str]:
    from glot_jax.cli.inputs import chosen_task
    from glot_jax.tables.reading import read_documents

    benchmark = chosen_task(file, task, data_dir, ("language",))
    if benchmark is None:
        return read_documents(str(file), columns, show_columns)
    from glot_jax.language.tasks import checked_rows, running_texts

    if benchmark.name in ("storycloze", "squad"):
        raise GlotError(f"{benchmark.name} is not running text; use `glot score`")
    return running_texts(benchmark.name, checked_rows(benchmark.name, benchmark.sheet("test", data_dir)))


def _open(
    model: str,
    revision: str | None,
    dtype: str | None,
    plugin: str | None,
    offset: float | None,
    template_args: Any = None,
) -> "LanguageModel":
    find_backbone(model, revision)
    prepare_process()
    from glot_jax import Backbone, LanguageModel
    from glot_jax.arach.built_in import named_plugin

    chosen = named_plugin(plugin, offset)
    backbone = Backbone.from_pretrained(model, revision=revision, dtype=dtype)
    return LanguageModel(backbone, chosen, chat_template_args=template_args)
