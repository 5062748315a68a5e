"""What a tagger gives: plain lists of spans, which a notebook draws in their texts."""

import html
import zlib
from collections.abc import Iterable
from typing import Any

Span = dict[str, Any]

# Okabe and Ito's, which colour-blind readers can tell apart. They are translucent, to suit a dark page too.
_COLOURS = ("#E69F0055", "#56B4E955", "#009E7355", "#F0E44255", "#0072B255", "#D55E0055", "#CC79A755")
_TEXTS_DRAWN = 50


class TextSpans(list[Span]):
    """One text's spans, from left to right."""

    def __init__(self, spans: Iterable[Span] = (), text: str = "") -> None:
        super().__init__(spans)
        self.text = text

    def _repr_html_(self) -> str:
        pieces, end = [], 0
        for span in self:
            pieces += [html.escape(self.text[end : span["start"]]), _marked(span)]
            end = span["end"]
        pieces.append(html.escape(self.text[end:]))
        # Jupyter would read the text between two dollar signs as a formula, but for these classes.
        opening = '<div class="tex2jax_ignore mathjax_ignore" dir="auto" style="white-space: pre-wrap; line-height: 2">'
        return f"{opening}{''.join(pieces)}</div>"


class TaggedTexts(list[TextSpans]):
    def _repr_html_(self) -> str:
        drawn = [spans._repr_html_() for spans in self[:_TEXTS_DRAWN]]
        if len(self) > _TEXTS_DRAWN:
            drawn.append(f"<div>… and {len(self) - _TEXTS_DRAWN:,} more texts</div>")
        return "\n".join(drawn)


def _marked(span: Span) -> str:
    colour = _COLOURS[zlib.crc32(span["label"].encode()) % len(_COLOURS)]
    style = f"background: {colour}; color: inherit; padding: 0.2em 0.3em; border-radius: 0.3em"
    label = f"<small><b>{html.escape(span['label'])}</b></small>"
    return f'<mark title="{span["score"]:.0%}" style="{style}">{html.escape(span["text"])} {label}</mark>'
