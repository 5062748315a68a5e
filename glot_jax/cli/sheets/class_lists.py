"""Reads `--classes`: names with any descriptions, typed on the command line or kept in a file.

Typed names are separated by a comma, or by ，, ； or 、. A description follows a colon and a space, ： or a tab.
In a text file it may also follow ， or ；, if every line has one.

A table's column of ids is skipped if its title is "id" or similar. A first row that could be either a header or a
class, such as "topic" or "emotion", is a class in a text file. In a table it is refused, unless another title stands
beside it.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from glot_jax.cli.sheets.writing import SUFFIXES
from glot_jax.errors import GlotError
from glot_jax.tables import cells
from glot_jax.tables.labels import Label, as_typed_labels
from glot_jax.tables.reading import every_row, open_file
from glot_jax.tables.sheet import Columns, plain
from glot_jax.text.inputs import LONGEST_TEXT

_BETWEEN_CLASSES = re.compile("[,，、；]")
_BEFORE_DESCRIPTION = re.compile(r"\t|：|:(?:\s|$)")
_FULL_WIDTH_SEPARATOR = re.compile("[，；]")
# The likeliest first.
_NAME_TITLES = ("class", "classes", "class_name", "label", "labels", "category", "categories", "name", "names")
# These could be classes too.
_WEAK_NAME_TITLES = (
    *"label_name label_text category_name intent_name intent intents topic topics tag tags sentiment emotion".split(),
    *"kategorie klasse catégorie classe categoría categoria clase".split(),
    *"类别 分类 标签 意图 名称".split(),
)
# Alone in a first row, these are as likely to be a class as a title.
_DOUBTFUL_TITLES = ("topic", "tag", "sentiment", "emotion")
_OWNER = "((class|label|category|intent|topic)_?)?"
_ID_TITLE = re.compile(rf"{_OWNER}id|index|#|nr\.?|no\.|编号|序号")
_DESCRIPTION_TITLE = re.compile(
    rf"{_OWNER}(description.*|desc|definition|meaning|explanation)|beschreibung|descri(pción|zione|ção)|描述|说明"
)
_MOST_WORDS_IN_A_TITLE = 2
_ROWS_ABOVE_A_HEADER = 5

Rows = list[Sequence[Any]]


def read_classes(given: str) -> dict[Label, str | None]:
    """From `a,b,c`, or from a file. That is UTF-8 whatever the pile is, since the two seldom come from one program."""
    path, is_list = Path(given), bool(_BETWEEN_CLASSES.search(given))
    if path.suffix.lower() in (*SUFFIXES, ".txt") or (not is_list and path.expanduser().exists()):
        found = _file_rows(given)
    elif is_list:
        found = _typed_rows(given)
    else:
        raise GlotError(f"--classes needs names with commas between them, or a file that exists; got {given!r:.60}")
    spelled = ([cells.spelled(cell).strip() for cell in row] for row in found)
    rows = [row for row in spelled if any(row)]
    _check_names([row[0] for row in rows], given)
    names = as_typed_labels([row[0] for row in rows], given, exact=False)
    return {name: " ".join(row[1:2]) or None for name, row in zip(names, rows, strict=True)}


def _check_names(names: list[str], given: str) -> None:
    if len(names) < 2:
        raise GlotError(f"--classes needs at least two classes, and {given!r:.200} has {len(names)}")
    seen = set()
    for name in names:
        if not name:
            raise GlotError(f"{given:.200} has a description with no class beside it; name that class, or delete it")
        if cells.is_failed_formula(name):
            raise GlotError(f"--classes lists {name}, which is a formula's error; type that class again, as text")
        if cells.label_key(name) in seen:
            raise GlotError(f"--classes lists {name!r:.60} twice; list it once or, if names hold a colon, use JSON")
        seen.add(cells.label_key(name))


def _typed_rows(given: str) -> Rows:
    if "、" in given and set(_BETWEEN_CLASSES.findall(given)) != {"、"}:
        raise GlotError(
            f"in --classes {given!r:.60}, 、 may separate classes or be part of a name; "
            "use one mark between classes, or give a file with a class on each line"
        )
    parts = filter(str.strip, _BETWEEN_CLASSES.split(given))
    rows: Rows = [_BEFORE_DESCRIPTION.split(part, maxsplit=1) for part in parts]
    for before, row in pairwise(rows):
        if len(row) < len(before):
            raise GlotError(
                f"in --classes, {row[0].strip()!r:.60} may be a class or more of the description before it; "
                "give a file with a class on each line"
            )
    return rows


def _file_rows(file: str) -> Rows:
    suffix = Path(file).suffix.lower()
    try:
        if suffix not in SUFFIXES:
            return _line_rows(file)
        if suffix == ".json" and (rows := _json_rows(file)):
            return rows
        return _table_rows(file)
    except GlotError as error:
        if "--encoding" in str(error):
            raise GlotError(f"{file} is not UTF-8 text, as a list of classes must be; save it as UTF-8") from error
        raise


def _line_rows(file: str) -> Rows:
    lines = list(filter(str.strip, open_file(file, Columns()).lines()))
    if all("\t" in line for line in lines):  # As a spreadsheet saves a table as text.
        return _below_header([line.split("\t") for line in lines], file)
    rows = _split_at_full_width([_BEFORE_DESCRIPTION.split(line, maxsplit=1) for line in lines])
    if _sure_columns(_titles(rows[0])):
        return _below_header(rows, file)
    _refuse_unsplit_header(rows, file)
    return rows[1:] if _is_only_a_title(rows[0]) else rows


def _is_only_a_title(row: Sequence[Any]) -> bool:
    """A list of lines seldom has a header, so any word that could well be a class is one."""
    titles = {*_NAME_TITLES, *_WEAK_NAME_TITLES} - {*_DOUBTFUL_TITLES, "name", "names", "名称"}
    return len(row) == 1 and plain(row[0]) in titles


def _json_rows(file: str) -> Rows:
    """Of a list of names, or an object of descriptions. Empty for any other JSON, which is a table."""
    with suppress(json.JSONDecodeError):  # The reader of tables says where.
        listed = json.loads(open_file(file, Columns()).read(LONGEST_TEXT))
        names = listed if isinstance(listed, list) else [listed]
        rows: Rows = list(listed.items()) if isinstance(listed, dict) else [[name] for name in names]
        if not any(isinstance(cell, dict | list) for row in rows for cell in row):
            return rows
    return []


def _table_rows(file: str) -> Rows:
    table = every_row(file, Columns(header=False))
    columns = [name for name in table.columns if any(row.get(name) not in (None, "") for row in table.rows.values())]
    rows: Rows = [[row.get(column) for column in columns] for row in table.rows.values()]
    if not columns:
        return []
    if table.sheet.typed_by_hand:  # Its columns have no names.
        return _below_header(_split_at_full_width(rows), file)
    wanted = _name_and_description(dict(enumerate(map(plain, columns))))
    return [[row[column] for column in wanted] for row in rows]


def _split_at_full_width(rows: Rows) -> Rows:
    """A single column is two at a full-width colon; or else at a full-width separator, if every line has one."""
    if any(len(row) > 1 for row in rows):
        return rows
    lines = [cells.spelled(row[0]) for row in rows]
    if all(map(_FULL_WIDTH_SEPARATOR.search, lines)) and not any("：" in line for line in lines):
        return [_FULL_WIDTH_SEPARATOR.split(line, maxsplit=1) for line in lines]
    return [line.split("：", maxsplit=1) for line in lines]


def _below_header(rows: Rows, file: str) -> Rows:
    """The names and descriptions in the columns that a header gives them, or all the rows if there is none."""
    may_be_header = True
    for place, row in enumerate(rows[: _ROWS_ABOVE_A_HEADER + 1]):
        titles = _titles(row)
        wanted = _sure_columns(titles)
        if may_be_header and not wanted:
            wanted = _likely_columns(titles, is_first=place == 0)
            if wanted and _may_be_a_class(titles, rows[place + 1 :]):
                raise _header_or_class(row, file)
        if wanted:
            return [[own[column] for column in wanted if column < len(own)] for own in rows[place + 1 :]]
        # Below more than one title, only a row that names two columns is a header.
        may_be_header = place == 0 and len(titles) <= 1
    _refuse_unsplit_header(rows, file)
    are_numbers = [bool(cells.is_whole(cells.spelled(row[0]).strip())) for row in rows]
    if len(rows) > 2 and len(rows[0]) > 1 and not are_numbers[0] and all(are_numbers[1:]):
        raise _header_or_class(rows[0], file)
    return rows


def _may_be_a_class(titles: dict[int, str], below: Rows) -> bool:
    """As in "id, Indonesian", where the only known title stands in the place of a class's name."""
    known = [
        *_columns_called((*_NAME_TITLES, *_WEAK_NAME_TITLES), titles),
        *_columns_like(_ID_TITLE, titles),
        *_columns_like(_DESCRIPTION_TITLE, titles),
    ]
    if known != [0]:
        return False
    if _ID_TITLE.fullmatch(titles[0]):
        return not all(re.search(r"\d", cells.spelled(row[0])) for row in below)
    return titles[0] in _DOUBTFUL_TITLES or bool(_DESCRIPTION_TITLE.fullmatch(titles[0]))


def _header_or_class(row: Sequence[Any], file: str) -> GlotError:
    return GlotError(
        f"{file}: the row {list(row)!r:.60} may be a header or a class; "
        "give the file a header that calls the column of the names class, and any other description"
    )


def _refuse_unsplit_header(rows: Rows, file: str) -> None:
    for row in rows[: _ROWS_ABOVE_A_HEADER + 1]:
        line = cells.spelled(row[0]).strip()
        if _sure_columns(_titles(re.split("[,;|\t]", line))):
            raise GlotError(
                f"{file} is read as a class on each line, but {line!r:.60} is a table's header; "
                "save the table as .csv, with nothing above that header or below its last class"
            )


def _titles(row: Sequence[Any]) -> dict[int, str]:
    return {column: plain(cells.spelled(cell)) for column, cell in enumerate(row) if not cells.is_blank(cell)}


def _sure_columns(titles: dict[int, str]) -> list[int]:
    """The column of the names, and any of descriptions, if the row names two columns. Else none."""
    named = _columns_called((*_NAME_TITLES, *_WEAK_NAME_TITLES), titles)
    if named and (_columns_like(_DESCRIPTION_TITLE, titles) or _columns_like(_ID_TITLE, titles)):
        return _name_and_description(titles)
    return []


def _likely_columns(titles: dict[int, str], *, is_first: bool) -> list[int]:
    """Likewise for a row at the top, where one known title is enough."""
    sure, weak = (_columns_called(names, titles) for names in (_NAME_TITLES, _WEAK_NAME_TITLES))
    if len(titles) == 1:
        # Further down a list of single names, "name" or "topic" is a class like any other.
        is_title = is_first or (sure and not titles[sure[0]].startswith("name"))
        return sure + weak if is_title else []
    # In "emotion, tells of a feeling", a class stands beside its description.
    are_short = all(len(title.split("_")) <= _MOST_WORDS_IN_A_TITLE for title in titles.values())
    if sure or (are_short and (weak or _columns_like(_ID_TITLE, titles) or _columns_like(_DESCRIPTION_TITLE, titles))):
        return _name_and_description(titles)
    return []


def _name_and_description(titles: dict[int, str]) -> list[int]:
    named = _columns_called((*_NAME_TITLES, *_WEAK_NAME_TITLES), titles)
    ids, described = _columns_like(_ID_TITLE, titles), _columns_like(_DESCRIPTION_TITLE, titles)
    others = [column for column in titles if column not in (*described, *ids)]
    name = (named or others or ids or described)[0]
    return [name, *(described or [column for column in others if column > name])[:1]]


def _columns_like(pattern: re.Pattern[str], titles: dict[int, str]) -> list[int]:
    return [column for column, title in titles.items() if pattern.fullmatch(title)]


def _columns_called(names: Sequence[str], titles: dict[int, str]) -> list[int]:
    return [column for name in names for column, title in titles.items() if title == name]
