"""Tells the user when a model that is about to be passed on can point to its training texts."""

import warnings
from collections.abc import Mapping
from typing import Any

from glot_jax.errors import GlotWarning

# A linear layer's weights are a weighted sum of its rows' vectors, which can be solved for where the rows are not many
# more than a vector's numbers.
_FEW_ROWS = 1000


def warn_if_few_rows(name: str, report: Mapping[str, Any]) -> None:
    """From a fit's report, which is empty where nothing was trained."""
    rows = report.get("train_rows", 0) + report.get("labels", {}).get("unlabelled_rows_used", 0)
    if 0 < rows < _FEW_ROWS:
        warnings.warn(
            f"{name} was trained on only {rows} rows, so whoever has its weights and a list of candidate texts may "
            "tell which of those it was trained on; share it only with those who may know that",
            GlotWarning,
            stacklevel=3,
        )
