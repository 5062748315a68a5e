"""Every way of writing spans gives the same rows, and a wrong span is refused with its row."""

import json

import datasets
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.tables.spans import as_span_rows

TEXTS = ["Ada Lovelace saw New York", "It rained"]
TRIPLES = [[0, 12, "person"], [17, 25, "city"]]
SPANS = [{"start": start, "end": end, "label": label} for start, end, label in TRIPLES]
EXPECTED = (TEXTS, [SPANS, []])
WORDS = [text.split() for text in TEXTS]
IOB = [["B-person", "I-person", "O", "B-city", "I-city"], ["O", "O"]]
DOCCANO = [{"id": 7, "start_offset": start, "end_offset": end, "label": label} for start, end, label in TRIPLES]


def write(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param({"spans": SPANS[::-1] + SPANS}, {"spans": []}, id="unordered and repeated"),
        pytest.param({"ents": SPANS, "spans": {}, "tokens": [{"id": 0}]}, {"ents": [], "spans": {}}, id="spaCy"),
        pytest.param({"ents": [], "spans": {"sc": SPANS}}, {"ents": [], "spans": {"sc": []}}, id="spaCy's groups"),
        pytest.param({"entities": TRIPLES}, {"entities": []}, id="triples"),
        pytest.param({"spans": SPANS, "answer": "accept"}, {"answer": "accept"}, id="Prodigy"),
        pytest.param({"label": TRIPLES}, {"label": []}, id="Doccano"),
        pytest.param({"entities": DOCCANO, "relations": []}, {"entities": []}, id="Doccano with relations"),
        pytest.param({"spans": pd.DataFrame(SPANS).to_dict("list")}, {"spans": None}, id="a list for each field"),
        pytest.param({"spans": [[0, 13, "person"], [16, 25, "city"]]}, {}, id="with spaces at the ends"),
    ],
)
def test_json_lines_of_offsets(first, second, tmp_path):
    file = write(tmp_path / "rows.jsonl", [{"text": TEXTS[0]} | first, {"text": TEXTS[1]} | second])
    assert gj.read_examples(file) == EXPECTED


@pytest.mark.parametrize(
    "tags",
    [
        IOB[0],
        ["I-person", "I-person", "O", "I-city", "I-city"],
        ["B-person", "E-person", "O", "B-city", "L-city"],
        ["person", "person", "O", "city", "city"],
    ],
)
def test_words_with_their_tags(tags, tmp_path):
    rows = [{"tokens": WORDS[0], "tags": tags}, {"tokens": WORDS[1], "tags": IOB[1]}]
    assert gj.read_examples(write(tmp_path / "rows.jsonl", rows), objective="spans") == EXPECTED
    assert as_span_rows(WORDS, [tags, IOB[1]]) == as_span_rows(*EXPECTED)


def test_tags_tell_neighbouring_spans_apart():
    _, (spans,) = as_span_rows([list("abcdef")], [["S-x", "U-x", "B-x", "E-x", "I-x", "B-x"]])
    assert [span[:2] for span in spans] == [(0, 1), (2, 3), (4, 7), (8, 9), (10, 11)]


def test_a_data_sets_numbers_are_its_tags_names(tmp_path):
    names = datasets.ClassLabel(names=sorted(set(IOB[0])))
    features = datasets.Features(tokens=datasets.List(datasets.Value("string")), ner_tags=datasets.List(names))
    rows = datasets.Dataset.from_dict({"tokens": WORDS, "ner_tags": list(map(names.str2int, IOB))}, features)
    rows.to_parquet(tmp_path / "rows.parquet")
    assert gj.read_examples(rows) == gj.read_examples(tmp_path / "rows.parquet") == EXPECTED
    with pytest.raises(gj.GlotError, match=r"row 1: the tag 1 is not a name"):
        gj.read_examples(rows.to_pandas())


@pytest.mark.parametrize(("name", "gap", "ending"), [("a.conll", " NN ", "\n"), ("a.txt", "\t", "\r\n")])
def test_conll_columns(name, gap, ending, tmp_path):
    lines = ["\ufeff-DOCSTART- -X- O", "", "# id = 1"]
    for words, tags in zip(WORDS, IOB, strict=True):
        lines += [*map(gap.join, zip(words, tags, strict=True)), "\t", ""]
    (tmp_path / name).write_bytes(ending.join(lines).encode())
    assert gj.read_examples(tmp_path / name) == EXPECTED


def test_a_conll_line_without_its_tag_is_refused(tmp_path):
    (tmp_path / "a.conll").write_text("Ada B-person\nLovelace\n")
    with pytest.raises(gj.GlotError, match="line 2: each line needs the same columns"):
        gj.read_examples(tmp_path / "a.conll")


def test_a_spreadsheet_holds_spans_as_json(tmp_path):
    pd.DataFrame({"text": TEXTS, "spans": [json.dumps(SPANS), None]}).to_csv(tmp_path / "rows.csv", index=False)
    assert gj.read_examples(tmp_path / "rows.csv") == EXPECTED


def test_rows_that_prodigy_rejected_are_left_out(tmp_path):
    rows = [{"text": TEXTS[0], "spans": SPANS, "answer": answer} for answer in ("accept", "reject")]
    with pytest.warns(gj.GlotWarning, match="1 of 2 rows are not labelled"):
        assert gj.read_examples(write(tmp_path / "rows.jsonl", rows)) == (TEXTS[:1], [SPANS])


def test_beside_a_column_of_classes_spans_are_asked_for(tmp_path):
    file = write(tmp_path / "rows.jsonl", [{"text": TEXTS[0], "spans": SPANS, "intent": "tell"}])
    assert gj.read_examples(file)[1] == ["tell"]
    assert gj.read_examples(file, objective="spans")[1] == [SPANS]


@pytest.mark.parametrize(
    ("spans", "fault"),
    [
        ([[0, 12, "a"], [4, 16, "b"]], r"the spans 'Ada Lovelace' \(a\) and 'Lovelace saw' \(b\) overlap"),
        ([[17, 26, "a"]], "the span from 17 to 26 is empty or lies outside the text, which has 25"),
        ([[-1, 3, "a"]], "the span from -1 to 3 is empty or lies outside"),
        ([[3, 3, "a"]], "the span from 3 to 3 is empty"),
        ([[3, 4, "a"]], "the span from 3 to 4 holds only white space"),
        ([[0.5, 3, "a"]], ".* needs whole numbers"),
        ([{"start": 0, "end": 3}], ".* needs a name as its label"),
        ([{"start": 1, "end": 4, "label": "a", "text": "Ada"}], ".* is 'da ', but its text says 'Ada'"),
        ("city", "'city' is not a list of spans"),
    ],
)
def test_a_wrong_span_is_refused_with_its_row(spans, fault, tmp_path):
    file = write(tmp_path / "rows.jsonl", [{"text": TEXTS[0], "spans": own} for own in (SPANS, spans)])
    with pytest.raises(gj.GlotError, match=f"line 2: {fault}"):
        gj.read_examples(file)
    with pytest.raises(gj.GlotError, match=rf"spans\[1\]: {fault}"):
        as_span_rows([TEXTS[0]] * 2, [SPANS, spans])


def test_each_word_needs_a_tag():
    with pytest.raises(gj.GlotError, match=r"spans\[0\]: each of the 5 words needs one tag"):
        as_span_rows(WORDS, IOB[::-1])
