"""Two periods' texts as one list, in which a text and its near-copies count once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.errors import GlotError
from glot_jax.search.copies import copy_groups
from glot_jax.suggest.pile import fingerprint
from glot_jax.tables.cells import shows_nothing
from glot_jax.text.inputs import Text, texts_of

FEWEST_TEXTS = 10


@dataclass(frozen=True, kw_only=True)
class Periods:
    """The rows that have a text. They stand in the order of their hashes, so no tie is settled by a row's period."""

    texts: list[Text]
    is_new: Bool[np.ndarray, " rows"]
    # Each row's place in its own period, as that was given.
    places: Int[np.ndarray, " rows"]
    # A family is a text with its near-copies, in both periods. Ten reminders from one customer are one event.
    families: Int[np.ndarray, " rows"]
    empty_rows: int

    @classmethod
    def of(cls, old: list[Text], new: list[Text]) -> Self:
        given = old + new
        kept = [row for row, text in enumerate(given) if not shows_nothing("".join(text))]
        rows = np.array(sorted(kept, key=lambda row: (fingerprint(given[row]), given[row])), int)
        is_new = rows >= len(old)
        for name, count in (("old", np.sum(~is_new)), ("new", np.sum(is_new))):
            if count < FEWEST_TEXTS:
                raise GlotError(f"drift needs at least {FEWEST_TEXTS} texts in each period; the {name} one has {count}")

        texts = [given[row] for row in rows]
        families = copy_groups([" ".join(texts_of(text)) for text in texts])
        if families.max() + 1 < FEWEST_TEXTS:
            raise GlotError(
                f"drift needs at least {FEWEST_TEXTS} clearly different texts, and these are near-copies of "
                f"{families.max() + 1}; check that the right column is read"
            )
        places = rows - len(old) * is_new
        return cls(texts=texts, is_new=is_new, places=places, families=families, empty_rows=len(given) - len(kept))

    @cached_property
    def firsts(self) -> Int[np.ndarray, " families"]:
        """The row that stands for each family."""
        return np.unique(self.families, return_index=True)[1]

    @cached_property
    def sizes(self) -> Int[np.ndarray, " families"]:
        return np.bincount(self.families)

    @cached_property
    def new_counts(self) -> Int[np.ndarray, " families"]:
        return np.bincount(self.families[self.is_new], minlength=len(self.sizes))

    @property
    def weights(self) -> Float[np.ndarray, " rows"]:
        """Each family's sum to 1."""
        return 1 / self.sizes[self.families]
