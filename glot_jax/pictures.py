"""What all pictures share. Figures are made without pyplot, so no window opens and no global setting changes."""

import base64
import html
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from glot_jax.errors import GlotError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8C8C8C"
_SUFFIXES = (".png", ".svg", ".pdf")


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def check_picture_file(file: str | os.PathLike[str]) -> None:
    if Path(file).suffix.lower() not in _SUFFIXES or not Path(file).parent.is_dir():
        raise GlotError(f"a picture's file must end in {', '.join(_SUFFIXES)}, in a folder that exists; got {file}")


def as_html(figure: "Figure", description: str) -> str:
    """An image that needs no other file."""
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return f'<img src="{source}" alt="{html.escape(description)}" style="max-width: 100%">'
