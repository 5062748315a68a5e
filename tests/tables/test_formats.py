import csv
import json
import random
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.tables.opening import LONGEST_ROW
from glot_jax.tables.reading import read_table
from glot_jax.tables.sheet import Columns
from glot_jax.text.inputs import LONGEST_TEXT

TEXTS = ["NA", "null", "007", 'She said "no", twice; café', "two\nlines\tand a tab", "=1+1"]
LABELS = [0, 1, 0, 1, 0, 10]
FRAME = pd.DataFrame({"Id": range(6), "Text": TEXTS, "LABEL": LABELS})
PUBLISHED = Path(__file__).parents[3] / "shared/data/as-published"


WRITERS = {
    "a.csv": FRAME.to_csv,
    "semicolons.CSV": lambda file: FRAME.to_csv(file, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "a.tsv": lambda file: FRAME.to_csv(file, sep="\t"),
    "all-quoted.txt": lambda file: FRAME.to_csv(file, sep="\t", quoting=csv.QUOTE_ALL),
    "a.xlsx": lambda file: FRAME.iloc[:5].to_excel(file, startrow=3, startcol=2),
    "a.parquet": FRAME.to_parquet,
    "lines.jsonl": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "lines.txt": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "lines.json": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "records.json": lambda file: FRAME.to_json(file, orient="records", indent=2),
    "columns.json": FRAME.to_json,
    "split.json": lambda file: FRAME.to_json(file, orient="split"),
    "wrapped.json": lambda file: FRAME.to_json(file, orient="table", indent=1),
    "lists.json": lambda file: file.write_text(json.dumps(FRAME.to_dict("list"))),
    "folder": lambda file: datasets.Dataset.from_pandas(FRAME).save_to_disk(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = 5 if name.endswith("xlsx") else 6  # pandas would write the last text as a formula.
    assert gj.read_examples(tmp_path / name) == (TEXTS[:rows], LABELS[:rows])


def test_data_sets_and_frames():
    dataset = datasets.Dataset.from_pandas(FRAME)
    for source in (FRAME, dataset, dataset.with_format("numpy"), dataset.to_iterable_dataset()):
        assert gj.read_examples(source) == (TEXTS, LABELS)


@pytest.mark.parametrize("separator", ",;\t|")
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path, separator):
    generator = random.Random(0)
    for _ in range(150):
        texts = ["x" + "".join(generator.choices("ab ,;\t|\"\n'", k=generator.randint(0, 5))) for _ in range(3)]
        texts = [text[:: generator.choice([1, -1])] for text in texts]
        order = generator.sample(["text", "label", "note"], 3)
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, order, delimiter=separator)
            writer.writeheader()
            writer.writerows({"text": text, "label": row} for row, text in enumerate(texts))
        assert gj.read_examples(tmp_path / "rows.csv") == (texts, [0, 1, 2])


@pytest.mark.parametrize(
    "content",
    [
        "Reviews, March\n\ntext,label\na,spam\n,\nb,ham\n\nc,spam",
        "sep=;\nText ; Label\na;spam\nb;ham\nc;spam\n",
        'text, label\n"a", spam\nb, ham\nc, spam\n',
        "text,label,,\na,spam,,\nb,ham\nc,Spam ,,\n",
        "text,label\ra,spam\rb,ham\rtext,label\rc,spam\r",
        "Comment,Sentiment\na,spam\nb,ham\nc,spam\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken as one class")
def test_spreadsheets_as_people_save_them(read, content):
    assert read(content) == (["a", "b", "c"], ["spam", "ham", "spam"])


@pytest.mark.parametrize(
    ("cells", "labels"),
    [("1.0 -1", [1, -1]), ("TRUE false", [True, False]), ("007 7", ["007", "7"]), ("NA null", ["NA", "null"])],
)
def test_typed_labels(read, cells, labels):
    found = read("text,label\n" + "\n".join(f"a,{cell}" for cell in cells.split()))[1]
    assert (found, list(map(type, found))) == (labels, list(map(type, labels)))


def test_scores_with_a_decimal_comma(read):
    assert read("text1;text2;score\na;b;3,5\nc;d;4\n")[1] == [3.5, 4]


def test_quotes_in_a_published_tsv_are_text(read):
    texts = ['"Stop , he said .', "Fine .", 'It ended . "', '"Yes"']
    assert read("sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts), "rows.tsv")[0] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", 'Well, yes\n\n"No", he said\r\n'), ("a.csv", 'text\nWell, yes\n"""No"", he said"'), ("a.json", None)],
)
def test_texts_alone(tmp_path, name, content):
    texts = ["Well, yes", '"No", he said']
    (tmp_path / name).write_text(content or json.dumps(texts))
    assert read_table(tmp_path / name, Columns()).texts() == texts


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "text,label\na,1\n\nb\n", "line 4: the label is missing"),
        ("a.csv", "text,label\nyes, and no,1\n", "line 2, has 3 cells for 2 columns; put quotes"),
        ("a.csv", 'text,label\n"a,1\nb,0\n', "line 2: a quoted text does not end"),
        ("a.csv", "a,1\nb,0\n", "--no-header"),
        ("a.csv", "text,text,label\na,b,1\n", "several possible text columns"),
        ("a.csv", "text,label\na,0.5\n", "line 2: the label .0.5. is not a class"),
        (
            "a.csv",
            "text1;text2;score\na;b;1,234\nc;d;999\n",
            "line 2: the mark in .1,234. may mark decimals or thousands",
        ),
        ("a.csv", "text,label\ncafé,1".encode("cp1252"), "save it as UTF-8"),
        ("a.csv", "text,label\na,1".encode("utf-16-le"), "save it as UTF-8"),
        ("a.xlsx", "text,label", "not a readable xlsx"),
        ("a.xls", "", "save it as CSV"),
        ("a.parquet", "text,label", "not a readable Parquet"),
        ("a.json", '[{"text": "a", "label": 1}, {"te', "Unterminated string starting at character 30"),
    ],
)
def test_what_cannot_be_read_is_refused_with_cause_and_cure(read, name, content, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read(content, name)


@pytest.mark.parametrize(("size", "cause"), [(LONGEST_TEXT, "line 2: the text is longer"), (LONGEST_ROW, "line 2, is")])
def test_the_limits_are_stated(read, size, cause):
    with pytest.raises(gj.GlotError, match=f"{cause}.* {size:,} characters"):
        read(f"text,label\n{'a' * (size + 1)},1\n")


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    for title, text in (("Train", 7), ("Test", "007")):
        for row in (["text", "label"], [text, True]):
            (workbook[title] if title in workbook else workbook.create_sheet(title)).append(row)
    workbook.save(tmp_path / "rows.xlsx")
    with pytest.raises(gj.GlotError, match="name one of Train, Test with --sheet"):
        gj.read_examples(tmp_path / "rows.xlsx")
    assert gj.read_examples(tmp_path / "rows.xlsx", sheet="train") == (["7"], [True])


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published files are not part of the repository, and are absent")
@pytest.mark.parametrize(
    ("name", "texts", "label", "options"),
    [
        ("cola_in_domain_train.tsv", [3], 1, {"header": False, "text_column": 4, "label_column": 2}),
        ("msr_paraphrase_train.txt", [3, 4], 0, {}),
        ("stsb_dev.tsv", [7, 8], 9, {}),
        ("banking77_train.csv", [0], 1, {}),
    ],
)
def test_published_files_keep_every_row(name, texts, label, options):
    with (PUBLISHED / name).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file) if name.endswith("csv") else (line.rstrip("\r\n").split("\t") for line in file))
    rows = rows[options.get("header", True) :]
    inputs, targets = gj.read_examples(PUBLISHED / name, **options)
    assert inputs == [row[texts[0]] if len(texts) == 1 else tuple(row[place] for place in texts) for row in rows]
    assert targets == [type(targets[0])(row[label]) for row in rows]


def test_a_formula_that_was_never_run_is_not_an_empty_cell(tmp_path):
    frame = pd.DataFrame({"text": ["fine", "=) good"], "label": ["a", "=B2"], "other": ["c", "d"]})
    frame.to_excel(file := tmp_path / "rows.xlsx", index=False)
    for columns in ({"label_column": "other"}, {"text_column": "other"}):
        with pytest.raises(gj.GlotError, match=r"row 3: .* is a formula with no stored value"):
            gj.read_examples(file, **columns)
    assert gj.read_examples(file, text_column="other", label_column="other")[0] == ["c", "d"]


def test_a_total_under_the_scores_is_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("text1,text2,score\ntotal,sum,1.5\na,b,2\nTotal:,,3.5\n")
    with pytest.raises(gj.GlotError, match="line 4 looks like a total"):
        gj.read_examples(tmp_path / "rows.csv")


def test_one_column_beside_an_unnamed_index(tmp_path):
    pd.DataFrame({"text": TEXTS}).to_csv(tmp_path / "rows.csv")
    assert read_table(tmp_path / "rows.csv", Columns()).texts() == TEXTS
