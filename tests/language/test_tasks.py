import json

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.language.tasks import answer_scores
from tests import tiny

TEXTS = tiny.random_texts(6, shortest=4, longest=8)


@pytest.fixture
def evaluate(llama, tmp_path):
    def run(task, rows, split="test", **options):
        (tmp_path / task).mkdir()
        (tmp_path / task / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return gj.LanguageModel(llama).evaluate(task, data_dir=tmp_path, **options)

    return run


def test_lambada_scores_the_last_token(evaluate, llama):
    model = gj.LanguageModel(llama)
    texts = [*TEXTS, TEXTS[0] + model.generate(TEXTS[0], 1)]
    found = evaluate("lambada", [{"text": text} for text in texts])
    np.testing.assert_allclose(found.values["loss"], [-model.token_logprobs(text)[-1] for text in texts], rtol=1e-4)
    assert found.values["accuracy"][-1] == 1 > found.metrics["accuracy"]


def test_wikitext_is_one_text_and_books_are_several(evaluate, llama):
    model, rows = gj.LanguageModel(llama), [{"text": f"{text}\n"} for text in TEXTS]
    assert evaluate("wikitext", rows).metrics["perplexity"] == pytest.approx(model.perplexity(" ".join(TEXTS)))
    assert evaluate("books", rows).metrics["perplexity"] == pytest.approx(model.perplexity(TEXTS))


def test_storycloze_takes_the_likelier_ending(evaluate):
    story = {f"input_sentence_{number}": "w1" for number in range(1, 5)}
    endings = {"sentence_quiz1": "w2 w3 w4", "sentence_quiz2": "w2"}  # A text is never likelier than its start.
    found = evaluate("storycloze", [story | endings | {"answer_right_ending": right} for right in (2, 1)])
    assert found.values["accuracy"].tolist() == [1, 0]


def test_squad_never_scores_a_passage_of_its_prompt(evaluate, llama):
    answer = gj.LanguageModel(llama).generate("w1 w2 w3\n\nw4 w5 w6", 16)
    rows = [("w1", "w2", "w3"), ("w1", "w9", "w9"), ("w4 w5", "w6", answer)]
    rows = [{"context": context, "question": asked, "answers": {"text": [text]}} for context, asked, text in rows]
    found = evaluate("squad", rows, "validation", shots=1, template="{context} {question}")
    assert found.values["exact_match"].tolist() == [1]


def test_squads_scores():
    assert answer_scores(" The Denver Broncos.", ["x", "denver broncos"]) == (1, 1)
    assert answer_scores("the Broncos of Denver won", ["Denver Broncos"]) == (0, pytest.approx(2 * 0.5 * 1 / 1.5))
