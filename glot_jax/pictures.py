"""What all pictures share. Figures are made without pyplot, so no window opens and no global setting changes."""

import base64
import html
import io
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.outputs.buckets import as_place
from glot_jax.outputs.files import Output, has_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#8C8C8C"
_SUFFIXES = (".png", ".svg", ".pdf")


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def drawable(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """The texts, with a box for any character that no font here has; and the font families that draw them."""
    from matplotlib import font_manager

    families: list[str] = []
    missing = set("".join(texts))
    usual = font_manager.findfont(font_manager.FontProperties())
    for file in [usual, *sorted(font_manager.findSystemFonts(), key=lambda file: ("Regular" not in file, file))]:
        with suppress(OSError, RuntimeError):  # A font that cannot be read, or that has fixed sizes only.
            font = font_manager.get_font(file)
            found = {mark for mark in missing if font.get_char_index(ord(mark))}
            if font.scalable and (found or not families):
                font_manager.fontManager.addfont(file)
                families.append(font.family_name)
                missing -= found
        if not missing:
            return list(texts), families
    message = "no font on this machine has some of the picture's characters, which are drawn as boxes; install Noto"
    warnings.warn(message, GlotWarning, stacklevel=1)
    return [text.translate(dict.fromkeys(map(ord, missing), "□")) for text in texts], families


def picture_output(file: str | os.PathLike[str], overwrite: bool) -> Output:
    """Checked, so that it can be asked for before the work."""
    output = Output(file=as_place(file), kind="picture", overwrite=overwrite)
    if output.file.suffix.lower() not in _SUFFIXES or not has_folder(output.file):
        raise GlotError(f"a picture's file must end in {', '.join(_SUFFIXES)}, in a folder that exists; got {file}")
    output.check()
    return output


def save_picture(figure: "Figure", file: str | os.PathLike[str], overwrite: bool) -> None:
    with picture_output(file, overwrite).writing() as draft:
        figure.savefig(draft, format=Path(file).suffix[1:].lower(), dpi=150)


def as_html(figure: "Figure", description: str) -> str:
    """An image that needs no other file."""
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return f'<img src="{source}" alt="{html.escape(description)}" style="max-width: 100%">'
