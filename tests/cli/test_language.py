import json
import shutil
from pathlib import Path

import pytest

import glot_jax as gj
from tests import tiny

TEXTS = tiny.random_texts(2, shortest=150, longest=150)


def test_generate_prints_the_continuation(glot, llama):
    options = ["--plugin", "arach", "--offset", -1, "--max-new-tokens", 6, "w1 w2"]
    expected = gj.LanguageModel(llama, gj.Arach(-1)).generate("w1 w2", 6)
    assert glot("generate", "--model", llama.name, *options).out == f"{expected}\n"
    assert glot("generate", "--model", llama.name, *options, "--json").json["text"] == expected


def test_generate_gives_the_chat_template_its_variables(glot, llama):
    shutil.copytree(llama.name, "chat")
    Path("chat/chat_template.jinja").write_text("<s> {{ messages[0].content }} {{ ending }}")
    printed = glot("generate", "w1", "--model", "chat", "--chat-template-args", '{"ending": "w2"}').out
    assert printed == gj.LanguageModel(llama).generate("w1 w2") + "\n"


def test_perplexity_of_rows_and_of_a_plain_text(glot, llama):
    Path("texts.jsonl").write_text("\n".join(json.dumps({"Text": text}) for text in TEXTS))
    Path("book.txt").write_text("\n".join(TEXTS))
    for file, texts in (("texts.jsonl", TEXTS), ("book.txt", "\n".join(TEXTS))):
        found = glot("perplexity", "--model", llama.name, "--plugin", "sink", "--offset", 1, file, "--json").json
        assert found["metrics"] == {"perplexity": gj.LanguageModel(llama, gj.SinkOffset(1)).perplexity(texts)}


def test_a_sweep_prints_each_offset(glot, llama):
    Path("book.txt").write_text(TEXTS[0])
    command = ["perplexity", "--model", llama.name, "book.txt", "--sweep", "--offset", -1, "--offset", 1]
    expected = gj.LanguageModel(llama).sweep(TEXTS[0], [-1, 1])
    assert glot(*command).out == f"{expected}\n"
    assert glot(*command, "--json").json["best_offset"] == expected.best_offset


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", TEXTS[0]], "does not fit"),
        (["generate", "--plugin", "hub", "w1"], "plugin must be one of arach, sink"),
        (["generate", "--offset", "-1", "w1"], "an offset needs a plugin"),
        (["generate", "--plugin", "arach", "w1"], "needs an offset"),
        (["generate", "--chat-template-args", "thinking=no", "w1"], "is not JSON"),
        (["generate", "--chat-template-args", "[]", "w1"], "must be a dictionary"),
        (["perplexity", "absent.txt"], "cannot read absent.txt"),
    ],
)
def test_bad_input_ends_in_one_line(glot, llama, arguments, message):
    status, out, err = glot(*arguments, "--model", llama.name)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
