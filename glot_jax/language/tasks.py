"""The ARACH paper's benchmarks, scored example by example so that two models can be compared in pairs."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.data.sheet import Sheet
from glot_jax.decoding.sampling import Sampler
from glot_jax.decoding.scoring import Passage
from glot_jax.errors import GlotError, check_integer

if TYPE_CHECKING:
    from glot_jax.language.model import LanguageModel

Row = dict[str, Any]
Values = dict[str, np.ndarray]

_STORY = [f"input_sentence_{number}" for number in range(1, 5)]
_ENDINGS = ["sentence_quiz1", "sentence_quiz2"]
_COLUMNS = {"storycloze": [*_STORY, *_ENDINGS, "answer_right_ending"], "squad": ["context", "question", "answers"]}
_ANSWER_TOKENS = 16
QUESTION_TEMPLATE = "Context: {context}\nQuestion: {question}\nAnswer:"


@dataclass(frozen=True, eq=False)
class Outcomes:
    # Each figure for each example; or, where perplexity is measured, the loss of each token.
    values: Values
    metrics: dict[str, float]


def checked_rows(task: str, sheet: Sheet) -> list[Row]:
    records = list(sheet.records())
    for number, row in records:
        if missing := [column for column in _COLUMNS.get(task, ["text"]) if row.get(column) is None]:
            raise GlotError(f"{sheet.where(number)}: the column {missing[0]!r} is missing")
    if not records:
        raise GlotError(f"{sheet.name} has no rows")
    return [row for _, row in records]


def sample(rows: Sequence[Row], count: int | None) -> list[Row]:
    """Seeded, and in the rows' own order."""
    if count is not None:
        check_integer("rows", count, 1)
    return [rows[row] for row in np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]


def means(values: Values) -> Outcomes:
    return Outcomes(values, {name: float(np.mean(found)) for name, found in values.items()})


def running_texts(task: str, rows: Sequence[Row], count: int | None = None) -> list[str]:
    """WikiText's rows are the lines of one text, and its empty ones were a space and a line break."""
    if task == "wikitext":
        return ["".join(row["text"] or " \n" for row in rows)]
    return [row["text"] for row in sample(rows, count)]


def last_tokens(model: "LanguageModel", rows: Sequence[Row]) -> Outcomes:
    """LAMBADA as the paper scores it: on the last token, not the last word."""
    sequences = [ids[-model.max_length :] for ids in model._sequences([row["text"] for row in rows], None)]
    if min(map(len, sequences)) < 2:
        raise GlotError("a passage has fewer than two tokens")
    logprobs, greedy = np.array(model._likelihoods([Passage(ids, len(ids) - 1) for ids in sequences])).T
    return means({"accuracy": greedy, "loss": -logprobs})


def story_endings(model: "LanguageModel", rows: Sequence[Row]) -> Outcomes:
    """The likelier of two endings is the answer."""
    prompts = [" ".join(row[column] for column in _STORY) for row in rows for _ in _ENDINGS]
    found = model.likelihood(prompts, [f" {row[column]}" for row in rows for column in _ENDINGS])
    chosen = 1 + np.reshape([ending.logprob for ending in found], (-1, 2)).argmax(1)
    return means({"accuracy": (chosen == [int(row["answer_right_ending"]) for row in rows]).astype(float)})


def shown_answers(rows: Sequence[Row], shots: int) -> list[Row]:
    """The first question on each of the shortest passages, which leave most room for the real one."""
    check_integer("shots", shots, 0)
    first_questions = {row["context"]: row for row in reversed(rows)}
    return [first_questions[context] for context in sorted(first_questions, key=len)[:shots]]


def answers(model: "LanguageModel", rows: Sequence[Row], shown: Sequence[Row], template: str) -> Outcomes:
    """SQuAD by greedy generation. No passage of the prompt's examples is scored; a long prompt loses its start."""

    def asked(row: Row) -> str:
        return template.replace("{question}", row["question"]).replace("{context}", row["context"])

    if not (rows := [row for row in rows if all(row["context"] != shot["context"] for shot in shown)]):
        raise GlotError("no questions are left beside the prompt's examples; use fewer shots")
    preamble = "".join(f"{asked(shot)} {shot['answers']['text'][0]}\n\n" for shot in shown)
    whole = model._sequences([preamble + asked(row) for row in rows], None)
    prompts = [ids[_ANSWER_TOKENS - model.max_length :] for ids in whole]
    given = model._generate(prompts, _ANSWER_TOKENS, Sampler.checked(None, None, None), ["\n"], seed=0, batch_size=8)
    exact, f1 = np.array([answer_scores(text, row["answers"]["text"]) for text, row in zip(given, rows, strict=True)]).T
    return means({"exact_match": exact, "f1": f1})


def answer_scores(given: str, accepted: Sequence[str]) -> tuple[float, float]:
    """SQuAD's exact match and word F1 with the nearest accepted answer, without case, punctuation or articles."""

    def words(text: str) -> list[str]:
        return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()

    ours, truths = words(given), list(map(words, accepted))
    overlaps = (2 * (Counter(ours) & Counter(truth)).total() / max(len(ours) + len(truth), 1) for truth in truths)
    return float(ours in truths), max(overlaps)
