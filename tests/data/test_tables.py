import pytest

import glot_jax as gj
from glot_jax.data.tables import read_labelled

CLEAN = '{"text": "NA", "label": "a"}\n{"text": "café\u2028007", "label": "b"}\n'


def read(tmp_path, content, text_column=None):
    (tmp_path / "rows.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labelled(tmp_path / "rows.jsonl", text_column, None)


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
        (CLEAN + '{"text": "c"}', "line 3: the label is missing"),
        (CLEAN + '{"text": 7, "label": "a"}', "line 3: the text is 7"),
        (CLEAN + '{"text": "c", "label": 1}', "line 3: the label 1 has another type"),
        ("text,label\nhello,a", "line 1.*one JSON object"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace('"text"', '"body"'), "no text column.*body.*--text-column"),
        ('{"sentence": "a", "question": "b", "label": 0}', "several possible text columns"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read(tmp_path, content)


def test_a_column_can_be_named(tmp_path):
    assert read(tmp_path, '{"Body": "a", "text": "b", "label": 0}', "body") == (["a"], [0])
