"""Prompts as users give them: texts, or conversations, which go through the checkpoint's chat template."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from glot_jax.data.texts import as_list, checked_text
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone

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
