"""Compares offsets with the plain model, on the same tokens."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

Logprobs = Float[np.ndarray, " tokens"]

FEWEST_TOKENS = 128
_CONFIDENCE = 0.95
# Neighbouring tokens gain and lose together, so the unit of evidence is a run of tokens.
_RUN_TOKENS = 256
_FEWEST_RUNS = 8


@dataclass(frozen=True)
class Trial:
    """One offset's result in a `Sweep`.

    Attributes:
        offset: The plug-in's offset.
        perplexity: The perplexity at that offset.
        change: The perplexity over the plain model's, less 1: negative is better.
        interval: The low and high ends of the 95% interval of `change`.
    """

    offset: float
    perplexity: float
    change: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Sweep:
    """A plug-in at several offsets beside the plain model. `LanguageModel.sweep` returns one; print it for a table.

    The 95% intervals hold for all the offsets at once, so trying more of them does not make a lucky one likelier.

    Attributes:
        tokens: How many tokens each run scored.
        plain_perplexity: The perplexity with no plug-in.
        trials: A `Trial` for each offset, in the order given.

    Examples:
        >>> trials = Trial(-0.5, 28.5, -0.05, (-0.07, -0.03)), Trial(-2, 28.2, -0.06, (-0.13, 0.01))
        >>> Sweep(1000, 30.0, trials).best_offset
        -0.5
    """

    tokens: int
    plain_perplexity: float
    trials: tuple[Trial, ...]

    @property
    def best_offset(self) -> float | None:
        """The offset with the lowest perplexity of those whose interval lies below 0; None if no offset helps."""
        helpful = [trial for trial in self.trials if trial.interval[1] < 0]
        return min(helpful, key=lambda trial: trial.perplexity).offset if helpful else None

    @property
    def best_perplexity(self) -> float:
        """The perplexity at `best_offset`, or the plain model's if there is none."""
        return next((one.perplexity for one in self.trials if one.offset == self.best_offset), self.plain_perplexity)

    def __str__(self) -> str:
        lines = ["offset  perplexity   change  95% interval", f"{'plain':>6}{self.plain_perplexity:>12.2f}"]
        for trial in self.trials:
            low, high = trial.interval
            lines.append(f"{trial.offset:>6g}{trial.perplexity:>12.2f}{trial.change:>+9.1%}  {low:+.1%} to {high:+.1%}")
        if self.best_offset is None:
            return "\n".join(
                [*lines, f"No offset clearly helps on these {self.tokens:,} tokens: keep the plain model."]
            )
        return "\n".join([*lines, f"The offset {self.best_offset:g} helps most on these {self.tokens:,} tokens."])


def compare_offsets(plain: Logprobs, by_offset: Mapping[float, Logprobs]) -> Sweep:
    """A paired t interval on the mean loss of runs of tokens, with Bonferroni's correction."""
    runs = max(_FEWEST_RUNS, len(plain) // _RUN_TOKENS)
    critical = stats.t.isf((1 - _CONFIDENCE) / 2 / len(by_offset), runs - 1)
    trials = []
    for offset, logprobs in by_offset.items():
        rise = plain - logprobs
        margin = critical * stats.sem([run.mean() for run in np.array_split(rise, runs)])
        change, low, high = np.expm1(rise.mean() + np.array([0, -margin, margin])).tolist()
        trials.append(Trial(offset=offset, perplexity=perplexity(logprobs), change=change, interval=(low, high)))
    return Sweep(tokens=len(plain), plain_perplexity=perplexity(plain), trials=tuple(trials))


def perplexity(logprobs: Logprobs) -> float:
    return float(np.exp(-logprobs.mean()))
