"""A sheet is read as it is shown, and a format that is not read is named."""

import json
from zipfile import ZipFile

import openpyxl
import pytest

import glot_jax as gj
from glot_jax.cli.sheets import writing
from glot_jax.cli.sheets.piles import read_files, rows_of
from glot_jax.tables.labels import as_tagged, class_finder
from glot_jax.tables.number_formats import shown_number
from glot_jax.tables.reading import Chunks, every_row
from glot_jax.tables.sheet import Columns, Sheet


@pytest.fixture
def workbook(tmp_path):
    def save(rows, merges="", **formats):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for merge in merges.split():
            book.active.merge_cells(merge)
        for cell, number_format in formats.items():
            book.active[cell].number_format = number_format
        book.save(tmp_path / "rows.xlsx")
        return tmp_path / "rows.xlsx"

    return save


@pytest.mark.parametrize(
    ("name", "first", "expected"),
    [("label", "x", ["x", "x", "x", "z", "z", None]), ("tags", "x; y", [["x", "y"]] * 3 + [["z"], ["z"], []])],
)
def test_a_merged_cell_stands_in_each_of_its_rows(workbook, name, first, expected):
    rows = [["March"], [name, "text"], *zip([first, None, None, "z", None, None], "abcdef", strict=True)]
    assert gj.read_examples(workbook(rows, "A1:B1 A3:A5 A6:A7")) == (list("abcdef"), expected)


def test_tall_rows_and_a_merge_past_the_last_text_add_no_rows(workbook):
    rows = [["text", "label"], [], ["a", "x"], [], ["b", "y"], ["c"]]
    assert gj.read_examples(workbook(rows, "A1:A2 B1:B2 A3:A4 B3:B4 B5:B30")) == (["a", "b", "c"], ["x", "y", "y"])


def test_a_header_of_two_rows_and_a_cell_across_two_columns(workbook):
    rows = [["text", "tags"], [None, "red", "ripe"], ["a", 1], ["b", 0, 1]]
    texts, tags = gj.read_examples(workbook(rows, "A1:A2 B1:C1 B3:C3"))
    assert (texts, tags.to_dict("list")) == (["a", "b"], {"red": [1, 0], "ripe": [1, 1]})


def test_a_heading_across_the_table_is_no_row(workbook):
    rows = [["label", "text"], ["x", "a"], ["April"], ["y", "b"]]
    assert gj.read_examples(workbook(rows, "A3:B3")) == (["a", "b"], ["x", "y"])


def test_a_text_that_runs_on_over_its_labels_cell_has_no_label(workbook):
    rows = [["text", "label", "note"], ["a", "x"], ["b"], ["c", "y"]]
    assert gj.read_examples(workbook(rows, "A3:B3"))[1] == ["x", None, "y"]


@pytest.mark.parametrize("titles", [["text", "label"], ["label", "text"]])
def test_a_text_beside_an_id_is_not_its_own_label(workbook, titles):
    rows = [["id", *titles], [1, *titles[::-1]], [2, "long"]]
    assert gj.read_examples(workbook(rows, "B3:C3")) == (["label", "long"], ["text", None])


def test_no_row_is_lost_from_predictions(workbook):
    (table,) = Chunks(workbook([["text", "note"], ["a", "x"], ["long"], ["c"]], "A3:B3"), Columns())
    assert table.texts() == ["a", "long", "c"]


def test_a_tall_note_beside_the_header_takes_no_rows(workbook):
    rows = [["text", "label", "Read me first"], ["a", "x"], ["b", "y"], ["c", "y"]]
    assert gj.read_examples(workbook(rows, "C1:C3")) == (["a", "b", "c"], ["x", "y", "y"])


def test_a_title_that_is_merged_down_into_the_header_names_its_column(workbook):
    rows = [["text", "Annotation"], [None, "label", "score"], ["a", "x", 1], ["b", "y", 2]]
    assert gj.read_examples(workbook(rows, "A1:A2 B1:C1")) == (["a", "b"], ["x", "y"])


def test_a_format_changes_no_score_and_splits_no_class(workbook):
    file = workbook([["text", "label"], ["a", 5], ["b", 5], ["c", 12]], B2='00" kg"')
    assert gj.read_examples(file, objective="regression")[1] == [5, 5, 12]
    assert gj.read_examples(file)[1] == ["05 kg", "05 kg", "12"]


def test_a_number_whose_style_is_not_defined(workbook, tmp_path):
    with ZipFile(workbook([["text", "label"], ["a", 1]])) as sound, ZipFile(tmp_path / "odd.xlsx", "w") as odd:
        for name in sound.namelist():
            odd.writestr(name, sound.read(name).replace(b'r="B2"', b'r="B2" s="7"'))
    assert gj.read_examples(tmp_path / "odd.xlsx") == (["a"], [1])


def test_a_title_over_two_columns_must_have_one_value_in_each_row(workbook):
    rows = [["text", "tags"], ["a", "x; y"], ["b", "x", "z"]]
    assert gj.read_examples(workbook(rows, "B1:C1 B2:C2 B3:C3"))[1] == [["x", "y"], ["x"]]
    with pytest.raises(gj.GlotError, match="row 3: the title 'tags' is merged over several columns"):
        gj.read_examples(workbook(rows, "B1:C1"))


@pytest.mark.parametrize(
    ("number", "number_format", "shown"),
    [
        (42, "000000", "000042"),
        (42, "0000_ ", "0042"),
        (42, "0000_);(0000)", "0042"),
        (1234, "00", "1234"),
        (7.0, "[$-409]000;@", "007"),
        (21341234, r"00000\-0000", "02134-1234"),
        (42, '"INV0-"#000', "INV0-042"),
        *((1234, other, 1234) for other in ("General", "0", "0.00", "#,##0", "00%", '0" kg"', "00E+00")),
        (2.5, "000", 2.5),
    ],
)
def test_codes_keep_their_zeros_and_quantities_their_values(number, number_format, shown):
    assert shown_number(number, number_format) == shown


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (["text", "label"], ["#NAME?", "x"]),
        (["text", "label"], ["#NOM?", "x"]),
        (["text", "label"], ["b", "#NAME?"]),
        (["text", "label"], ["b", "#NV"]),
        (["text", "tags"], ["b", "#N/A"]),
    ],
)
def test_a_formulas_error_is_refused(workbook, read, header, row):
    rows = [header, ["a", "x; y"], row]
    with pytest.raises(gj.GlotError, match=r"row 3: the column '\w+' holds #N.*a formula's error; fix"):
        gj.read_examples(workbook(rows))
    with pytest.raises(gj.GlotError, match=r"line 3: .*a formula's error"):
        read("\n".join(map(",".join, rows)))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_what_is_written_is_read_back(tmp_path, suffix):
    texts = ["=1+1", "'=1+1", "''@a", "-5", "'-5", "'tis", "\tb", "a\ufffe\uffff", "a\r\nb", "_x000D_", "_x005F_x0041_"]
    rows = [{"text": text, "-note": text, "prediction": "+a"} for text in texts]
    writing.write_file(file := tmp_path / f"a{suffix}", suffix, Sheet("a", list), list(rows[0]), [rows])
    assert list(every_row(file, Columns()).rows.values()) == rows


def test_a_guard_is_taken_off_only_in_our_own_files(read, workbook):
    assert read("text,label\n'=a,x\n")[0] == ["'=a"]
    assert read("Text,Label,Probability\n'=a,x,0.5\n")[0] == ["=a"]
    assert gj.read_examples(workbook([["text", "label", "model_guess"], ["'=a", "x", "x"]]))[0] == ["=a"]


def test_half_of_an_emoji_in_another_column(tmp_path):
    def write(suffix):
        writing.write_file(tmp_path / f"a{suffix}", suffix, Sheet("a", list), ["note"], [[{"note": "a\ud83d"}]])
        return list(every_row(tmp_path / f"a{suffix}", Columns()).rows.values())

    assert (write(".csv"), write(".xlsx")) == ([{"note": r"a\ud83d"}], [{"note": "a\ufffd"}])
    with pytest.raises(gj.GlotError, match=r"not Unicode; write \.jsonl"):
        write(".parquet")


def test_a_number_finds_the_one_class_that_a_spreadsheet_would_turn_into_it():
    find = class_finder(["01", "1.10", "002", "02", "other"])
    assert list(map(find, [1, "1", 1.0, 1.1, "02", 2, True])) == ["01", "01", "01", "1.10", "02", None, None]


def test_a_sheet_that_lost_its_zeros_joins_the_files_that_have_them(tmp_path):
    (tmp_path / "pile.csv").write_text("text,label\na,01\nb,02\nc,10\n")
    (tmp_path / "sheet.csv").write_text("text,label,model_guess\nd,1,1\ne,10,2\n")
    tables = read_files([str(tmp_path / name) for name in ("pile.csv", "sheet.csv")], Columns())
    assert rows_of(tables, None)[1] == rows_of(tables, ["01", "02", "10"])[1] == ["01", "02", "10", "01", "10"]


@pytest.mark.parametrize("marks", ["；；", "；;", "，，", "、、"])
def test_full_width_marks_separate_tags(read, marks):
    rows = f"text,tags\na,红{marks[0]}熟\nb,红{marks[1]}甜\nc,红\n"
    assert read(rows)[1] == [["红", "熟"], ["红", "甜"], ["红"]]


def test_full_width_marks_between_classes_are_not_a_new_class(read):
    with pytest.raises(gj.GlotError, match=r"line 4.*may be several tags"):
        read("text,label\na,红\nb,熟\nc,红，熟\n")


WORDS = ["Anna flew to Oslo", "It rained"]


@pytest.mark.parametrize(
    ("texts", "name", "tags"),
    [
        (WORDS, "tags", [["B-PER", "O", "O", "B-LOC"], ["O", "O"]]),
        (["Oslo, at last!", "Yes."], "tags", [["B-LOC", "O", "O", "O", "O"], ["O", "O"]]),
        (WORDS, "labels", [["NOUN", "VERB", "ADP", "NOUN"], ["PRON", "VERB"]]),
        (["Anna saw Bo.", "Go!"], "tags", [["NOUN", "VERB", "NOUN", "PUNCT"], ["VERB", "PUNCT"]]),
        (WORDS, "labels", [[1, 0, 0, 3], [0, 0]]),
        (WORDS, "label", ["B-PER O O B-LOC", "O O"]),
    ],
)
def test_a_tag_for_each_word_is_refused(read, texts, name, tags):
    with pytest.raises(gj.GlotError, match="row 1 has a tag for each word, which needs a span tagger"):
        read(json.dumps({"text": texts, name: tags}), "a.json")


def test_other_repeated_tags_are_no_tags_of_words(read):
    for tags in ([["red", "red"], ["ripe"]], [[1, 1, 0], [0, 0, 1]]):
        assert read(json.dumps({"text": ["a b c", "d e f"], "tags": tags}), "a.json")[1] == tags
    unspaced = {"text": ["很红，很甜", "熟了", "红的"], "tags": [["红", "红"], ["熟"], ["红"]]}
    assert read(json.dumps(unspaced), "a.json")[1] == unspaced["tags"]
    with pytest.raises(gj.GlotError, match=r"labels\[0\] has a tag for each word"):
        as_tagged([["B-PER", "O", "O"], ["O"]], 2)


def test_fasttexts_lines_are_labelled_rows(read):
    lines = "__label__good Fine, thanks\n\nLate again __label__bad\n"
    assert read(lines, "a.txt") == (["Fine, thanks", "Late again"], ["good", "bad"])
    assert read(f"{lines}__label__a __label__b\tBoth", "a.train")[1] == [["good"], ["bad"], ["a", "b"]]


def test_yaml_is_named(read):
    with pytest.raises(gj.GlotError, match=r"YAML, such as Rasa's.*CSV or JSON Lines"):
        read("nlu:\n- intent: good\n  examples: |\n    - Fine\n", "nlu.yml")


def test_columns_are_joined(read):
    assert read("Title,Body,label\na,b,x\n,c,y\n", text_column="title, body")[0] == ["a\nb", "c"]
    assert read('{"title": null, "body": "c", "label": 1}', "a.jsonl", text_column="title,body")[0] == ["c"]
    assert read('"a,b",a,b,label\nboth,c,d,x\n', text_column="a,b")[0] == ["both"]
    with pytest.raises(gj.GlotError, match="no column 'bdy'"):
        read("title,body,label\na,b,x\n", text_column="title,bdy")
