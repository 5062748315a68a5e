"""For a pile that has no classes yet: its groups, and a typical row of each."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glot_jax.baselines.nearest import centred_units
from glot_jax.errors import GlotWarning
from glot_jax.pipeline import Pipeline
from glot_jax.search.copies import row_groups
from glot_jax.suggest.grouping import find_groups
from glot_jax.suggest.pile import MOST_ROWS, fingerprint, sample_of_pile
from glot_jax.suggest.telling_words import TellingWords
from glot_jax.text.inputs import Text
from glot_jax.text.vectors import normalised


class PileGroup(NamedTuple):
    # Its most typical row's place in the pile.
    row: int
    # Of the rows that were grouped, with their copies.
    share: float
    words: list[str]


def group_pile(encoder: Pipeline, inputs: Sequence[Text], count: int, seen: Sequence[Text]) -> list[PileGroup]:
    """The largest group first. Rows that were `seen`, and their near-copies, are left out."""
    places = sample_of_pile(inputs, set(map(fingerprint, seen)), max(MOST_ROWS, 2 * count))
    pile = [inputs[place] for place in places]
    families, seen_families = np.split(row_groups(encoder.task, [*pile, *seen]), [len(pile)])
    copies = Counter(map(fingerprint, inputs))
    family_sizes = np.bincount(families, [copies[fingerprint(row)] for row in pile])
    _, firsts = np.unique(families, return_index=True)
    firsts = firsts[~np.isin(families[firsts], seen_families)]
    if not len(firsts):
        return []

    texts = [pile[first] for first in firsts]
    sizes = family_sizes[families[firsts]]
    units = centred_units(normalised(encoder.outputs(texts, progress=None)))
    words = TellingWords(texts)
    groups = []
    for members in find_groups(units, count):
        typical = places[firsts[members[0]]]
        share = float(sizes[members].sum() / sizes.sum())
        groups.append(PileGroup(row=typical, share=share, words=words.of([texts[member] for member in members])))
    if len(groups) < count:
        message = f"the texts form only {len(groups)} groups; the other rows are labelled, empty or near-copies"
        warnings.warn(message, GlotWarning, stacklevel=2)
    return sorted(groups, key=lambda group: -group.share)
