"""What `evaluate` returns: its findings, to print, to write as a page, and to show in a notebook."""

import os

from glot_jax.evaluation.findings import Findings
from glot_jax.evaluation.layout import sections_as_html, sections_as_text, write_page
from glot_jax.evaluation.sections import evaluation_sections


class Evaluation(Findings):
    __doc__ = Findings.__doc__

    def write_report(self, file: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes one page with the plots, which needs no other file. It quotes texts, so only its owner can read it.

        Args:
            file: Where to write the HTML.
            overwrite: Replace a file there that is not an earlier report.
        """
        write_page(file, "How well the model does", evaluation_sections(self), overwrite)

    def __str__(self) -> str:
        return sections_as_text(evaluation_sections(self, brief=True))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return sections_as_html(evaluation_sections(self))
