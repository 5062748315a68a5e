"""Prompts, conversations and continuations ↔ token ids."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError
from glot_jax.language.scoring import Passage
from glot_jax.text.inputs import as_list, checked_text
from glot_jax.text.reader import TokenIds

# Each has a "role" and a "content".
Messages = Sequence[Mapping[str, Any]]
Prompts = str | Messages | Iterable[str | Messages]
# The user's variables for a chat template, such as enable_thinking.
TemplateArgs = Mapping[str, Any]


class Prompt(NamedTuple):
    text: str
    # A template writes its own special tokens, so the tokenizer adds none.
    is_chat: bool = False


def is_one_prompt(prompts: object) -> bool:
    return isinstance(prompts, str) or _is_conversation(prompts)


def checked_template_args(args: object) -> TemplateArgs:
    if not isinstance(args, Mapping | None):
        raise GlotError(
            f'chat_template_args must be a dictionary, as in {{"enable_thinking": False}}; got {args!r:.60}'
        )
    return dict(args or {})


def read_prompts(backbone: Backbone, prompts: Prompts, args: TemplateArgs) -> list[Prompt]:
    found = []
    given: list[Any] = [prompts] if is_one_prompt(prompts) else as_list(prompts, "texts")
    for number, prompt in enumerate(given):
        if _is_conversation(prompt):
            is_begun = _checked(prompt)[-1]["role"] == "assistant"
            found.append(Prompt(chat_text(backbone, prompt, args, starts_answer=not is_begun), is_chat=True))
        else:
            found.append(Prompt(checked_text(prompt, f"texts[{number}]")))
    return found


def chat_text(backbone: Backbone, messages: Messages, args: TemplateArgs, *, starts_answer: bool) -> str:
    """It ends where the assistant's answer starts; or else within the last message, which is to be continued."""
    if not backbone.tokenizer.chat_template:
        raise GlotError(f"{backbone.name} has no chat template; give it a plain text, or take its instruct version")
    try:
        return backbone.tokenizer.apply_chat_template(
            list(messages),
            tokenize=False,
            add_generation_prompt=starts_answer,
            continue_final_message=not starts_answer,
            **args,
        )
    except Exception as error:  # A template can fail in any way that Python can.
        raise GlotError(f"the chat template of {backbone.name} refuses these messages: {error}") from error


def _is_conversation(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def _checked(messages: Any) -> Messages:
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
            raise GlotError(f'message {number} needs a "role" and a "content"; got {message!r:.60}')
        checked_text(message["content"], f"the content of message {number}")
    return messages


def open_ids(backbone: Backbone, prompt: Prompt) -> TokenIds:
    """Of a text that goes on: with the tokenizer's start tokens once, and without the end token that it may add."""
    ids, start = backbone.token_ids(prompt.text, special_tokens=False), backbone.start_tokens
    is_started = prompt.is_chat or np.array_equal(ids[: len(start)], start)
    return ids if is_started else np.concatenate([start, ids])


def whole_text_ids(backbone: Backbone, text: str) -> TokenIds:
    """The tokenizer's own, but with no second start token where the text spells one out."""
    ids, start = backbone.token_ids(text), backbone.start_tokens
    is_doubled = len(start) and text and np.array_equal(ids[len(start) : 2 * len(start)], start)
    return ids[len(start) :] if is_doubled else ids


def prompt_ids(backbone: Backbone, prompt: Prompt) -> TokenIds:
    """A prompt of no tokens is read as the start-of-text token, since something has to predict the first one."""
    ids = open_ids(backbone, prompt)
    return ids if len(ids) else np.array([start_token(backbone)], np.int32)


def start_token(backbone: Backbone) -> int:
    tokenizer = backbone.plain_tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise GlotError(f"a prompt is empty, and {backbone.name} has no start-of-text token to stand in for it")
    return int(start)


def continued_prompt(backbone: Backbone, prompt: Prompt, continuation: str) -> Passage:
    """The tokens that the two have as one text, unless one of those would span them both.

    Spaces that end the prompt count as the continuation's, because tokenizers join a space to the word after it.
    """
    stripped = prompt.text.rstrip(" ") if continuation else prompt.text
    context = prompt_ids(backbone, prompt._replace(text=stripped))
    whole = open_ids(backbone, prompt._replace(text=prompt.text + continuation))
    if not np.array_equal(whole[: len(context)], context):
        whole = np.concatenate([context, _ids_within_a_text(backbone, prompt.text[len(stripped) :] + continuation)])
    return Passage(whole, len(context))


def _ids_within_a_text(backbone: Backbone, text: str) -> TokenIds:
    """SentencePiece puts a space before a text's first word. A line break, which joins no word, takes that instead."""
    line_break = backbone.token_ids("\n", special_tokens=False)
    whole = backbone.token_ids(f"\n{text}", special_tokens=False)
    if np.array_equal(whole[: len(line_break)], line_break):
        return whole[len(line_break) :]
    return backbone.token_ids(text, special_tokens=False)


def continuation_text(backbone: Backbone, prompt: TokenIds, new_ids: list[int]) -> str:
    """Decoded after its prompt, since some tokenizers drop the space that begins a text."""
    decode = partial(backbone.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    prompt_text = decode(prompt.tolist())
    whole = decode(prompt.tolist() + new_ids)
    return whole[len(prompt_text) :]


def end_tokens(backbone: Backbone, stops: Sequence[str]) -> list[int]:
    """The model's own; and the special tokens among the stop strings, which decoded text does not show."""
    added = backbone.tokenizer.added_tokens_decoder.items()
    special_stops = [token_id for token_id, token in added if token.special and token.content in stops]
    return backbone.checkpoint.end_tokens() + special_stops


def cut_at_stop(text: str, stops: Sequence[str]) -> str:
    starts = [text.index(stop) for stop in stops if stop in text]
    return text[: min(starts, default=len(text))]
