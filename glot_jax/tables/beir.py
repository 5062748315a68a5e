"""Retrieval collections: a folder in BEIR's layout, or rows of anchors and their positives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glot_jax.addresses import refuse_address
from glot_jax.errors import GlotError
from glot_jax.tables.reading import open_sheet
from glot_jax.tables.sheet import Columns, Sheet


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
    return Collection(
        queries={anchor: anchor for anchor in grades},
        documents={text: text for row in rows for text in row[1:]},
        grades=grades,
    )


def read_beir(folder: Path, split: str, encoding: str | None = None) -> Collection:
    """corpus.jsonl, queries.jsonl, and the judgements in qrels/SPLIT.tsv or SPLIT.jsonl."""
    refuse_address(folder, "a collection")
    files = [folder / "qrels" / f"{split}.tsv", folder / f"{split}.jsonl"]
    if (judgements := next(filter(Path.is_file, files), None)) is None:
        raise GlotError(f"{folder} is not in BEIR's layout: it has neither qrels/{split}.tsv nor {split}.jsonl")
    parts = (folder / "queries.jsonl", folder / "corpus.jsonl", judgements)
    return build_collection(*(open_sheet(part, Columns("query-id", "corpus-id", encoding=encoding)) for part in parts))


def build_collection(query_rows: Sheet, corpus: Sheet, judgements: Sheet) -> Collection:
    queries, documents = _read_texts(query_rows), _read_texts(corpus)
    grades: dict[str, dict[str, float]] = defaultdict(dict)
    for number, row in judgements.records():
        where = judgements.where(number)
        query, document, grade = (str(_field(row, name, where)).strip() for name in ("query-id", "corpus-id", "score"))
        if query not in queries:
            raise GlotError(f"{where}: the query {query!r:.60} is not in {query_rows.name}")
        if not grade.removeprefix("-").replace(".", "", 1).isdecimal():
            raise GlotError(f"{where}: the score {grade!r:.60} is not a number")
        grades[query][document] = float(grade)
    # Some published collections judge a few documents that they lack; those count as never found.
    if not any(document in documents for judged in grades.values() for document in judged):
        raise GlotError(f"{judgements.name} judges no document of {corpus.name}")
    return Collection(queries, documents, grades)


def _read_texts(sheet: Sheet) -> dict[str, str]:
    texts = {}
    for number, row in sheet.records():
        if (id := str(_field(row, "_id", where := sheet.where(number)))) in texts:
            raise GlotError(f"{where}: the id {id!r:.60} occurs twice")
        texts[id] = f"{row.get('title') or ''} {_field(row, 'text', where)}".strip()
    return texts


def _field(row: dict[str, Any], name: str, where: str) -> Any:
    if (value := next((value for column, value in row.items() if str(column).strip().lower() == name), None)) is None:
        raise GlotError(f"{where}: the column {name!r} is missing")
    return value
