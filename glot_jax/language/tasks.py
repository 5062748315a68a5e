"""The ARACH paper's benchmarks, scored example by example so that two models can be compared in pairs."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glot_jax.errors import GlotError, check_integer
from glot_jax.language.generation import Sampler
from glot_jax.language.prompts import Prompt
from glot_jax.language.runner import DecoderRunner
from glot_jax.language.scoring import Passage
from glot_jax.tables.sheet import Sheet

Row = dict[str, Any]
Values = dict[str, np.ndarray]

_STORY = [f"input_sentence_{number}" for number in range(1, 5)]
_ENDINGS = ["sentence_quiz1", "sentence_quiz2"]
_COLUMNS = {"storycloze": [*_STORY, *_ENDINGS, "answer_right_ending"], "squad": ["context", "question", "answers"]}
_ANSWER_TOKENS = 16
QUESTION_TEMPLATE = "Context: {context}\nQuestion: {question}\nAnswer:"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A model's results on one benchmark.

    Attributes:
        values: By name, each example's figure; or, where perplexity is measured, the loss of each token.
        metrics: By name, the mean of each figure; or the perplexity.
    """

    values: Values
    metrics: dict[str, float]


def checked_rows(task: str, sheet: Sheet) -> list[Row]:
    records = list(sheet.records())
    for number, row in records:
        for column in _COLUMNS.get(task, ["text"]):
            if row.get(column) is None:
                raise GlotError(f"{sheet.where(number)}: the column {column!r} is missing")
    if not records:
        raise GlotError(f"{sheet.name} has no rows")
    return [row for _, row in records]


def sample_rows(rows: Sequence[Row], count: int | None) -> list[Row]:
    """Seeded, and in the rows' own order."""
    if count is not None:
        check_integer("rows", count, 1)
    chosen = np.random.default_rng(0).permutation(len(rows))[:count]
    return [rows[index] for index in np.sort(chosen)]


def running_texts(task: str, rows: Sequence[Row], count: int | None = None) -> list[str]:
    """WikiText's rows are the lines of one text, and its empty ones were a space and a line break."""
    if task == "wikitext":
        return ["".join(row["text"] or " \n" for row in rows)]
    return [row["text"] for row in sample_rows(rows, count)]


def score_lambada(runner: DecoderRunner, rows: Sequence[Row]) -> Outcomes:
    """As the paper scores it: on the last token, not the last word."""
    texts = [row["text"] for row in rows]
    sequences = [ids[-runner.max_length :] for ids in runner.tokenize(texts)]
    if min(map(len, sequences)) < 2:
        raise GlotError("a passage has fewer than two tokens")
    passages = [Passage(ids, first_scored=len(ids) - 1) for ids in sequences]
    logprobs, greedy = np.array(runner.likelihoods(passages)).T
    return _with_means({"accuracy": greedy, "loss": -logprobs})


def score_story_cloze(runner: DecoderRunner, rows: Sequence[Row]) -> Outcomes:
    """The likelier of two endings is the answer."""
    stories = [" ".join(row[column] for column in _STORY) for row in rows for _ in _ENDINGS]
    endings = [f" {row[column]}" for row in rows for column in _ENDINGS]
    likelihoods = runner.likelihoods(runner.continuations([Prompt(story) for story in stories], endings))
    logprobs = np.reshape([ending.logprob for ending in likelihoods], (-1, len(_ENDINGS)))
    predictions = 1 + logprobs.argmax(1)
    labels = [int(row["answer_right_ending"]) for row in rows]
    return _with_means({"accuracy": (predictions == labels).astype(float)})


def few_shot_examples(rows: Sequence[Row], shots: int) -> list[Row]:
    """The first question on each of the shortest passages, which leave most room for the real one."""
    check_integer("shots", shots, 0)
    first_questions = {row["context"]: row for row in reversed(rows)}
    return [first_questions[context] for context in sorted(first_questions, key=len)[:shots]]


def score_squad(runner: DecoderRunner, rows: Sequence[Row], examples: Sequence[Row], template: str) -> Outcomes:
    """By greedy generation. No passage of the prompt's examples is scored; a long prompt loses its start."""

    def question(row: Row) -> str:
        return template.replace("{question}", row["question"]).replace("{context}", row["context"])

    example_contexts = [example["context"] for example in examples]
    rows = [row for row in rows if row["context"] not in example_contexts]
    if not rows:
        raise GlotError("no questions are left beside the prompt's examples; use fewer shots")
    preamble = "".join(f"{question(example)} {example['answers']['text'][0]}\n\n" for example in examples)
    sequences = runner.tokenize([preamble + question(row) for row in rows])
    prompts = [ids[_ANSWER_TOKENS - runner.max_length :] for ids in sequences]
    greedy = Sampler(temperature=None, top_p=None, top_k=None)
    predictions = runner.generate(prompts, _ANSWER_TOKENS, greedy, stops=["\n"], seed=0, batch_size=8)
    scores = [answer_scores(text, row["answers"]["text"]) for text, row in zip(predictions, rows, strict=True)]
    exact_match, f1 = np.array(scores).T
    return _with_means({"exact_match": exact_match, "f1": f1})


def answer_scores(prediction: str, references: Sequence[str]) -> tuple[float, float]:
    """SQuAD's exact match and word F1 with the nearest reference, without case, punctuation or articles."""
    predicted = _normalised_words(prediction)
    accepted = [_normalised_words(reference) for reference in references]
    return float(predicted in accepted), max(_word_f1(predicted, words) for words in accepted)


def _normalised_words(text: str) -> list[str]:
    unpunctuated = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", unpunctuated).split()


def _word_f1(predicted: list[str], reference: list[str]) -> float:
    shared = (Counter(predicted) & Counter(reference)).total()
    return 2 * shared / max(len(predicted) + len(reference), 1)


def _with_means(values: Values) -> Outcomes:
    return Outcomes(values, {name: float(np.mean(figures)) for name, figures in values.items()})
