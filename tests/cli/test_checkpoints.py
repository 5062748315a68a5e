import shutil

import numpy as np

import glot_jax as gj
from tests import recipes, tiny


def test_embed_takes_a_sentence_transformers_checkpoint(glot, checkpoint, tmp_path):
    folder = recipes.save_new_layout(checkpoint, tmp_path / "recipe", modes="cls", prompts=recipes.PROMPTS)
    (tmp_path / "texts.txt").write_text("w1 w2\nw3\n")
    glot("embed", folder, tmp_path / "texts.txt", "--prompt-name", "query", "--out", tmp_path / "vectors.npy")
    expected = gj.SentenceEncoder(checkpoint, "cls").encode(["w7 w8 w1 w2", "w7 w8 w3"])
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)


def test_train_saves_its_prompt(glot, checkpoint, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text(
        "text,label\n" + "".join(f"{text},{label}\n" for text, label in zip(*tiny.reviews(16), strict=True))
    )
    brief = ["--pooler", "mean", "--max-epochs", "1"]
    glot("train", "--model", checkpoint, "--train", file, *brief, "--prompt", "w7 ", "--out", tmp_path / "run")
    assert gj.load(tmp_path / "run").prompt == "w7 "


def test_generate_chats(glot, llama, tmp_path):
    folder = shutil.copytree(llama.name, tmp_path / "chat")
    (folder / "chat_template.jinja").write_text("<s>{% for message in messages %} {{ message.content }} w5{% endfor %}")
    printed = glot("generate", "w2", "--model", folder, "--system", "w1", "--repetition-penalty", "1.7").out
    assert printed == gj.LanguageModel(llama).generate("w1 w5 w2 w5", repetition_penalty=1.7) + "\n"
