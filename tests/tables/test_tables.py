import pytest

import glot_jax as gj
from glot_jax.tables.reading import read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.kinds import kind_of_table

CLEAN = '{"text": "NA", "label": "a"}\n{"text": "café\u2028007", "label": "b"}\n'


def read(tmp_path, content, **named):
    (tmp_path / "rows.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(tmp_path / "rows.jsonl", Columns(**named), may_be_empty=False)
    return kind_of_table(table).rows_to_train(table)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n \n"),
        CLEAN.rstrip(),
        CLEAN.replace('"text"', '" Sentence"').replace('"label"', '"LABEL"'),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, content):
    assert read(tmp_path, content) == (["NA", "café\u2028007"], ["a", "b"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        (CLEAN + '{"text": 7, "label": "a"}', "line 3: the text is 7"),
        (CLEAN + '{"text": "c", "label": 1}', "line 3: the label 1 has another type"),
        ("text,label\nhello,a", "line 1.*one JSON object"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace('"text"', '"body"'), "no text column.*body.*--text-column"),
        ('{"sentence": "a", "review": "b", "label": 0}', "several possible text columns"),
        ('{"text1": "a", "text2": "b", "stars": 0}', "no label column"),
        ('{"text1": "a", "text2": "b", "score": NaN}', "line 1: the score NaN is not a finite number"),
        ('{"anchor": "a", "positive": "b", "negative": [3]}', "line 1: the text is 3"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read(tmp_path, content)


def test_a_column_can_be_named(tmp_path):
    assert read(tmp_path, '{"Body": "a", "text": "b", "label": 0}', text="body") == (["a"], [0])


@pytest.mark.parametrize(
    ("row", "named", "expected"),
    [
        ('{"Premise": "a", "Hypothesis": "b", "label": 2}', {}, ([("a", "b")], [2])),
        ('{"sentence": "b", "question": "a", "label": "no"}', {}, ([("a", "b")], ["no"])),
        ('{"sentence": "b", "question": "a", "label": "no"}', {"text": "sentence"}, (["b"], ["no"])),
        ('{"text": "a", "reply": "b", "label": 1}', {"pair": "reply"}, ([("a", "b")], [1])),
        ('{"sentence1": "a", "sentence2": "b", "label": 2.5}', {}, ([("a", "b")], [2.5])),
        ('{"anchor": "a", "positive": "b"}', {}, ([("a", "b")], None)),
        ('{"text1": "a", "text2": "b", "negative": "c", "category": "x"}', {}, ([("a", "b", "c")], None)),
        ('{"query": "a", "positive": "b", "negative_1": "c", "negative_2": "d"}', {}, ([("a", "b", "c", "d")], None)),
        ('{"query": "a", "positive": "b", "negatives": ["c", null, "d"]}', {}, ([("a", "b", "c", "d")], None)),
    ],
)
def test_pairs_are_found_by_their_columns(tmp_path, row, named, expected):
    assert read(tmp_path, row, **named) == expected
