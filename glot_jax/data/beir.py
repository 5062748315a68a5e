"""Retrieval collections: a folder in BEIR's layout, or rows of anchors and their positives."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glot_jax.data.files import open_text, read_rows
from glot_jax.errors import GlotError


@dataclass(frozen=True)
class Collection:
    """Texts by their ids, and for each query to score, its documents' grades."""

    queries: dict[str, str]
    documents: dict[str, str]
    grades: dict[str, dict[str, float]]

    def without_itself(self, query: str, ranking: list[str]) -> list[str]:
        """Where queries are drawn from the documents, BEIR does not let one find itself."""
        return [document for document in ranking if document != query or document in self.grades[query]]


def pair_collection(rows: Sequence[Sequence[str]]) -> Collection:
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for anchor, positive, *_ in rows:
        grades[anchor][positive] = 1
    return Collection({anchor: anchor for anchor in grades}, {text: text for row in rows for text in row[1:]}, grades)


def read_beir(folder: Path, split: str) -> Collection:
    """corpus.jsonl, queries.jsonl, and the judgements in qrels/SPLIT.tsv or SPLIT.jsonl."""
    files = [folder / "qrels" / f"{split}.tsv", folder / f"{split}.jsonl"]
    if (judgements := next(filter(Path.is_file, files), None)) is None:
        raise GlotError(f"{folder} is not in BEIR's layout: it has neither qrels/{split}.tsv nor {split}.jsonl")
    queries, documents = (_read_texts(folder / name) for name in ("queries.jsonl", "corpus.jsonl"))
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for line, row in _judgements(judgements):
        where = f"{judgements}, line {line}"
        query, document, grade = (str(_field(row, name, where)).strip() for name in ("query-id", "corpus-id", "score"))
        if query not in queries:
            raise GlotError(f"{where}: the query {query!r:.60} is not in queries.jsonl")
        if not grade.removeprefix("-").replace(".", "", 1).isdecimal():
            raise GlotError(f"{where}: the score {grade!r:.60} is not a number")
        grades[query][document] = float(grade)
    # Some published collections judge a few documents that they lack; those count as never found.
    if not any(document in documents for judged in grades.values() for document in judged):
        raise GlotError(f"{judgements} judges no document of corpus.jsonl")
    return Collection(queries, documents, grades)


def _read_texts(path: Path) -> dict[str, str]:
    texts = {}
    for line, row in read_rows(path):
        where = f"{path}, line {line}"
        if (id := str(_field(row, "_id", where))) in texts:
            raise GlotError(f"{where}: the id {id!r:.60} occurs twice")
        texts[id] = f"{row.get('title') or ''} {_field(row, 'text', where)}".strip()
    return texts


def _judgements(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    if path.suffix == ".jsonl":
        yield from read_rows(path)
        return
    with open_text(path) as file:
        rows = csv.DictReader(file, delimiter="\t")
        yield from ((rows.line_num, row) for row in rows if any(row.values()))


def _field(row: dict[str, Any], name: str, where: str) -> Any:
    if (value := next((value for column, value in row.items() if str(column).strip().lower() == name), None)) is None:
        raise GlotError(f"{where}: the column {name!r} is missing")
    return value
