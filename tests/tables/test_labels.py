"""Labels mean what the file means, and a file that could mean two things is refused."""

import json

import datasets
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.tables.labels import as_tagged, listed_labels
from glot_jax.tables.reading import inputs_of, labelled_rows, read_table
from glot_jax.tables.sheet import Columns
from tests import tiny

TAGS = [["red", "ripe"], ["red"], ["ripe"]]


def column(name, cells, separator=","):
    return pd.DataFrame({"text": "t", name: cells}).to_csv(sep=separator, index=False)


def class_labelled(texts, numbers, names):
    rows = datasets.Dataset.from_dict({"text": texts, "label": numbers})
    return rows.cast_column("label", datasets.ClassLabel(names=names))


@pytest.mark.parametrize(
    ("cells", "separator", "decimal", "expected"),
    [
        (["2,400", "31,000"], ",", ".", [2400, 31000]),
        (["2,400", "31,000"], ",", ",", [2.4, 31]),
        (["2,400", "1,000,000", "7.5"], ",", None, [2400, 1e6, 7.5]),
        (["800", "2.400", "7,5"], ";", None, [800, 2400, 7.5]),
        (["800", "2.400", "0.125"], ";", None, [800, 2.4, 0.125]),
        (["3.800", "4.250"], ",", None, [3.8, 4.25]),
    ],
)
def test_a_column_has_one_decimal_mark(read, cells, separator, decimal, expected):
    assert read(column("target", cells, separator), objective="regression", decimal=decimal)[1] == expected


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["2,400", "31,000"], ",", "line 2.*decimals or thousands.*--decimal"),
        (["800", "2.400"], ",", "line 3.*decimals or thousands"),
        (["2.400", "31.000"], ";", "line 2.*decimals or thousands"),
        (["2.5", "3,5"], ";", "other rows use the other mark"),
    ],
)
def test_numbers_with_two_readings_or_none_are_refused(read, cells, separator, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read(column("target", cells, separator), objective="regression")


def test_one_of_two_label_columns_must_be_named_unless_it_is_called_label(read):
    rows = "text,emotion,score\na,joy,41\nb,fear,3\n"
    with pytest.raises(gj.GlotError, match="name one of emotion, score with --label-column"):
        read(rows)
    assert read(rows, label_column="emotion")[1] == read(rows.replace("emotion", "label"))[1] == ["joy", "fear"]


@pytest.mark.parametrize("twin", ["café\u200b", "\ufeffcafé", "cafe\u0301"])
def test_labels_that_nobody_could_tell_apart_are_one_class(read, twin):
    labels = [twin, "café", "café"]
    assert read(column("label", labels), exact_labels=True)[1] == ["café"] * 3
    assert read(json.dumps({"text": list("abc"), "label": labels}), "a.json")[1] == ["café"] * 3


@pytest.mark.parametrize(("name", "twin"), [("a.csv", "pos."), ("a.csv", "ｐｏｓ"), ("a.json", "Pos")])
def test_other_labels_that_look_alike_are_refused(read, name, twin):
    rows = {"text": ["a", "b"], "label": ["pos", twin]}
    content = json.dumps(rows) if name == "a.json" else pd.DataFrame(rows).to_csv()
    with pytest.raises(gj.GlotError, match=r"look alike.*--exact-labels"):
        read(content, name)
    assert read(content, name, exact_labels=True)[1] == ["pos", twin]


@pytest.mark.parametrize(
    ("name", "cells", "options", "expected"),
    [
        ("label", ["{'red', 'ripe'}", "{'red'}", "set()"], {}, [["red", "ripe"], ["red"], []]),
        ("label", ["('red', 'ripe')", "('red',)", "ripe"], {}, TAGS),
        ("label", ["(1, 1, 0)", "(0, 0, 1)"], {}, [[1, 1, 0], [0, 0, 1]]),
        ("label", ["[0, 1]", "[1, 0]"], {}, [[0, 1], [1, 0]]),
        ("tags", ["red, ripe", "red", "ripe"], {}, TAGS),
        ("tags", ["C#; #news", "C#"], {}, [["C#", "#news"], ["C#"]]),
        ("label", ["red#ripe", "red", "ripe"], {"objective": "tags"}, TAGS),
        ("label", ["red/ripe", "red", "ripe"], {"tag_separator": "/"}, TAGS),
        ("label", ["[red, ripe]", "[red]", "[ripe]"], {"tag_separator": ","}, TAGS),
        ("tags", ["red, dark; ripe", "ripe"], {"tag_separator": ";"}, [["red, dark", "ripe"], ["ripe"]]),
    ],
)
def test_tags_as_tools_write_them(read, name, cells, options, expected):
    assert read(column(name, cells), **options)[1] == expected


@pytest.mark.parametrize("objective", [None, "tags"])
@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["red", "[red, ripe]"], "not a list of quoted tags"),
        (["red", "(red, ripe)"], "not a list of quoted tags"),
        (["red", '{"choices": ["red", "ripe"]}'], "not a list of quoted tags"),
        (["red, ripe", "red; sweet"], "both ',' and ';'"),
        (["red", "red/ripe", "ripe"], "may be several tags"),
    ],
)
def test_tags_in_any_other_form_are_refused(read, cells, cause, objective):
    with pytest.raises(gj.GlotError, match=f"line 3.*{cause}.*--tag-separator"):
        read(column("tags", cells), objective=objective)


@pytest.mark.parametrize("joined", ["red#ripe", "red; sweet", "red, ripe", "[deleted]"])
def test_what_may_be_tags_is_a_class_only_when_that_is_said(read, joined):
    cells = ["red", "ripe", joined]
    with pytest.raises(gj.GlotError, match=r"line 4.*--objective classification"):
        read(column("label", cells))
    assert read(column("label", cells), objective="classification")[1] == cells


@pytest.mark.parametrize("cells", [["[0, 5]", "[5, 10]"], ["(0, 5]", "(5, 10]"], ["C", "C#", "C++", "Sci/Tech", "N/A"]])
def test_classes_with_marks_in_their_names(read, cells):
    assert read(column("label", cells))[1] == cells


def test_no_column_of_flags_is_passed_over(read):
    rows = "text,red,ripe,sweet\na,1,0,x\nb,0,1,\nc,1,1,x\n"
    assert read(rows)[1].to_dict("list") == {"red": [1, 0, 1], "ripe": [0, 1, 1], "sweet": [1, 0, 1]}
    with pytest.raises(gj.GlotError, match=r"line 2: the tag 'sweet' is .\*., not 0 or 1.*--label-column"):
        read(rows.replace(",x", ",*"))
    assert list(read(rows.replace(",x", ",*"), label_column="red,ripe")[1]) == ["red", "ripe"]


def test_flags_as_strings_are_a_matrix():
    assert as_tagged([["0", "1", "1"], ["1", "0", "0"]], 2) == ([[1, 2], [0]], "matrix", [0, 1, 2])
    with pytest.raises(gj.GlotError, match="a flag for each tag"):
        as_tagged([[0, 1, 1], [1, 0]], 2)


def test_nullable_booleans_are_flags_and_a_missing_one_is_named():
    flags = pd.DataFrame({"red": [True, False], "ripe": [True, True]}, dtype="boolean")
    assert as_tagged(flags, 2).lists == [["red", "ripe"], ["ripe"]]
    flags.loc[1, "ripe"] = pd.NA
    with pytest.raises(gj.GlotError, match=r"the tag 'ripe' in labels\[1\] is <NA>"):
        as_tagged(flags, 2)
    with pytest.raises(gj.GlotError, match=r"the tag 1 in labels\[0\] is nan"):
        as_tagged([[0, float("nan")], [1, 0]], 2)
    with pytest.raises(gj.GlotError, match="row 2: the tag 'ripe' is null"):
        gj.read_examples(flags.assign(text=["a", "b"]))


def test_only_accepted_answers_are_labels(read):
    answers = ["accept", "reject", "ignore", "accept"]
    rows = pd.DataFrame({"text": list("abcd"), "label": list("wxyz"), "answer": answers})
    content = rows.to_json(orient="records", lines=True)
    assert read(content, "a.jsonl") == (list("abcd"), ["w", None, None, "z"])
    assert read(content, "a.jsonl", label_column="answer")[1] == answers


def test_a_class_label_of_minus_one_is_no_class(tmp_path, read):
    rows = class_labelled(["a", "b", "c"], [1, -1, 0], ["no", "yes"])
    rows.to_parquet(tmp_path / "a.parquet")
    for source in (rows, rows.to_iterable_dataset(), tmp_path / "a.parquet"):
        assert gj.read_examples(source) == (["a", "b", "c"], ["yes", None, "no"])
    assert inputs_of(rows, None) == ["a", "b", "c"]
    assert read(column("label", [1, -1]))[1] == [1, -1]
    assert gj.read_examples(rows.select([1])) == (["b"], [None])
    assert listed_labels(rows["label"]) == [1, None, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,label\na,1\n\nb,\n"),
        ("a.csv", "text,label\na,1\nb,#N/A\n"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}'),
    ],
)
def test_an_empty_label_marks_a_row_as_unlabelled(read, name, content):
    assert read(content, name) == (["a", "b"], [1, None])


def test_class_labels_stay_numbers_for_a_model_of_numbers_and_may_be_tags():
    rows = class_labelled(["a", "b"], [1, 0], ["no", "yes"])
    assert read_table(rows, Columns()).labels([0, 1]) == [1, 0]
    assert gj.read_examples(class_labelled(["a", "b"], [1, 0], ["0", "1"]))[1] == [1, 0]
    tagged = datasets.Dataset.from_dict({"text": list("abc"), "labels": [[0, 1], [0], [1]]})
    tagged = tagged.cast_column("labels", datasets.Sequence(datasets.ClassLabel(names=["red", "ripe"])))
    assert gj.read_examples(tagged)[1] == TAGS


@pytest.mark.filterwarnings("ignore:.*are not labelled")
def test_data_sets_that_number_their_classes_differently_are_compared_by_name(backbone):
    texts, labels = tiny.reviews(64)
    first, second = (
        class_labelled([*texts, "w1"], [*map(names.index, labels), -1], names)
        for names in (["bad", "good"], ["good", "bad"])
    )
    model = gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=1)).fit(first)
    assert model.classes_.tolist() == ["bad", "good"]
    assert model.evaluate(second) == model.evaluate(texts, labels)
    assert model.evaluate(second)["accuracy"] > 0.8


def test_a_frame_beside_its_own_labels_in_another_form_is_texts():
    frame = pd.DataFrame({"label": ["no", "yes", "no"], "text": ["a", "b", "c"]})
    assert labelled_rows(frame, [0, 1, 0]) == (["a", "b", "c"], [0, 1, 0])
