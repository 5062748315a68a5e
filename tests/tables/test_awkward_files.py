"""Files that are easily misread or refused, input past the limits, and arbitrary bytes."""

import bz2
import gzip
import json
import lzma
import random
import warnings
import zipfile
from contextlib import suppress

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.tables import records, workbooks

ROWS = [{"text": "café", "label": "a"}, {"text": "naïve", "label": "b"}]
EXPECTED = (["café", "naïve"], ["a", "b"])
CSV = "text,label\ncafé,a\nnaïve,b\n"
JSON_LINES = "\n".join(map(json.dumps, ROWS))


def labelled(*labels):
    return "text,label\n" + "".join(f"t,{label}\n" for label in labels)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize(("name", "content"), [("a.csv", CSV), ("a.jsonl", JSON_LINES), ("a.json", json.dumps(ROWS))])
def test_compressed_files(read, suffix, module, name, content):
    packed = module.compress(content.encode())
    assert read(packed, f"{name}.{suffix}") == read(packed, f"{name}.{suffix}".upper()) == EXPECTED
    with pytest.raises(gj.GlotError, match="cannot read"):
        read(packed[:-12], f"{name}.{suffix}")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_another_encoding_is_read_when_it_is_named(read, encoding, line):
    assert read(CSV.encode(encoding), encoding=encoding) == EXPECTED
    with pytest.raises(gj.GlotError, match=rf"line {line}.*--encoding"):
        read(CSV.encode(encoding))


def test_the_line_of_a_late_wrong_byte_is_named(read):
    with pytest.raises(gj.GlotError, match=r"line 5,?002,"):
        read(labelled(*"ab" * 2500).encode() + b"caf\xe9,a\n")


def test_an_unknown_encoding_is_named(read):
    with pytest.raises(gj.GlotError, match="unknown encoding: cp12"):
        read(CSV, encoding="cp12")


@pytest.mark.parametrize(
    "unused", [float("nan"), 10**22, json.loads("[" * 400 + "]" * 400)], ids=["nan", "long", "deep"]
)
def test_json_with_anything_in_an_unused_column(read, unused):
    assert read(json.dumps([row | {"other": unused} for row in ROWS]), "a.json") == EXPECTED


def test_json_by_index(read):
    assert read(pd.DataFrame(ROWS).to_json(orient="index"), "a.json") == EXPECTED


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["250", "250.0", "250.00"]])
def test_labels_that_are_merged_are_named_and_can_stay_apart(read, labels):
    with pytest.warns(gj.GlotWarning, match=f"'{labels[0]}' and '{labels[1]}' and '{labels[2]}'.*--exact-labels"):
        assert len(set(read(labelled(*labels))[1])) == 1
    assert read(labelled(*labels), exact_labels=True)[1] == labels


def test_labels_that_only_look_like_numbers(read):
    codes, sections = ["250", "250.0", "250.00", "E11"], ["1.1", "1.10", "4.5", "2"]
    assert read(labelled(*codes))[1] == codes
    assert read(labelled(*sections), objective="classification")[1] == sections


def test_a_line_break_outside_quotes_is_named(read):
    with pytest.raises(gj.GlotError, match=r"line 3.*too few cells"):
        read("id,text,label\n1,fine,a\n2,first line\nsecond line,b\n")
    with pytest.raises(gj.GlotError, match=r"line 3.*too few cells"):
        read("text,tags\nfine,a\nfirst line\nsecond line,b\n", objective="tags")


def test_escaped_characters_in_a_workbook(tmp_path):
    pd.DataFrame({"text": ["one_x000D_\ntwo _xD83D__xDE00_ a_x0020_b"], "label": [1]}).to_excel(tmp_path / "a.xlsx")
    assert gj.read_examples(tmp_path / "a.xlsx")[0] == ["one\r\ntwo 😀 a_x0020_b"]


def test_thousands_of_trailing_commas(read):
    assert read(CSV.replace("\n", "," * 16_382 + "\n")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("text,tags\na,x; y\nb,\nc,y\n", {"objective": "tags", "label_column": "tags"}),
        ("text,tags\na,x; y\nb,\nc,y\n", {"objective": "tags"}),
        ('text,labels\na,"[""x"", ""y""]"\nb,[]\nc,[\'y\']\n', {}),
        ("text,labels\na,['x' 'y']\nb,\nc,['y']\n", {}),
    ],
)
def test_tags_in_a_cell(read, content, options):
    assert read(content, **options) == (["a", "b", "c"], [["x", "y"], [], ["y"]])


def test_a_stray_value_in_a_tags_column_is_named(read):
    with pytest.raises(gj.GlotError, match="line 8: the tag 'x' is \"maybe\", not 0 or 1"):
        read("text,x,y,z\n" + "a,1,0,1\n" * 6 + "b,maybe,1,0\n")


def test_a_column_for_each_tag(read):
    _, tags = read("id,text,x,y\n7,a,1,1\n8,b,0,\n9,c,0,1\n")
    assert tags.to_dict("list") == {"x": [1, 0, 0], "y": [1, 0, 1]}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_endless_nesting_is_refused(read, name):
    depth = 200_000
    row = f'{{"text": "a", "label": 1, "other": {"[" * depth}{"]" * depth}}}'
    with pytest.raises(gj.GlotError, match="nested too deeply"):
        read(f"[{row}]" if name == "a.json" else row, name)


def test_json_that_is_read_whole_has_a_stated_limit(read, monkeypatch):
    monkeypatch.setattr(records, "LONGEST_JSON", 2000)
    with pytest.raises(gj.GlotError, match="limit of 2,000 characters; save it as JSON Lines"):
        read(json.dumps(ROWS * 100), "a.json")


def test_a_workbooks_unpacked_size_has_a_stated_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "LARGEST_WORKBOOK", 10**6)
    pd.DataFrame(ROWS).to_excel(file := tmp_path / "a.xlsx")
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sharedStrings2.xml", " " * 10**6)
    with pytest.raises(gj.GlotError, match="unpacks to more than the limit of 1 MB"):
        gj.read_examples(file)


SOUND = {
    "a.csv": 'Title\ntext,label\n"a, ""b""",1\nc,0\n',
    "tags.csv": "text,labels,x,y\na,\"['p', 'q']\",1,0\nb,[],0,1\n",
    "a.tsv": 'text1\ttext2\tscore\n"a\tb\t1,5\nc\td"\t2\n',
    "a.txt": "one\ntwo\n",
    "a.jsonl": JSON_LINES,
    "list.json": json.dumps(ROWS),
    **{f"{way}.json": pd.DataFrame(ROWS).to_json(orient=way) for way in ("columns", "split", "index", "table")},
}
PIECES = [
    *(bytes([byte]) for byte in b'\0\xff\r\n\t",;|[]{}:\\ 1.-e'),
    b"null",
    b"NaN",
    b"{}",
    b"[]",
    b"\\ud800",
    b"label",
]


@pytest.mark.parametrize("name", SOUND)
def test_any_bytes_give_rows_or_a_clear_error(read, name):
    generator, outcomes = random.Random(0), []
    for _ in range(400):
        content = bytearray(SOUND[name].encode())
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(len(content) + 1)
            content[start : start + generator.choice([0, 1, 3, 12])] = generator.choice([b"", *PIECES])
        with suppress(gj.GlotError), warnings.catch_warnings(action="ignore", category=gj.GlotWarning):
            outcomes.append(read(bytes(content), name, objective=generator.choice([None, None, "tags"])))
    assert all(labels is None or len(texts) == len(labels) for texts, labels in outcomes)
    assert len(outcomes) < 400
