"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SavedModel = Annotated[Path, Argument(metavar="DIR", help="A folder that `glot train` wrote.")]
DataFile = Annotated[Path, Argument(metavar="FILE", help="A JSON Lines file.")]
MovedBackbone = Annotated[str | None, Option("--model", help="Where the backbone is now, if its folder has moved.")]
TextColumn = Annotated[str | None, Option(help="The texts' column, if its name is not an obvious one.")]
PairColumn = Annotated[str | None, Option(help="The column of a pair's second text, likewise.")]
NegativeColumn = Annotated[str | None, Option(help="The hard negatives' column, likewise.")]
LabelColumn = Annotated[str | None, Option(help="The column of the labels or scores, likewise.")]
Seed = Annotated[int, Option(help="The same seed gives the same model.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
