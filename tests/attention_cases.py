"""Inputs for attention in packed rows, and its formula written out in PyTorch, in float64."""

from typing import NamedTuple

import jax
import numpy as np

from glot_jax.backbones.attention import ExtraKey
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows


class Case(NamedTuple):
    length: int
    size: int = 32
    causal: bool = True
    window: int | None = None
    cap: float | None = None
    # "hub" is ARACH's: two streams, and a key for each position. "sink" is one key for all.
    extra: str | None = None
    heads: int = 4
    groups: int = 2
    rows: int = 2
    offset_by_head: bool = False

    def __str__(self):
        departures = [f"{name}={value}" for name, value in self._asdict().items() if value != getattr(Case(0), name)]
        return ",".join(departures)

    @property
    def mask(self):
        """Even rows hold three texts and padding; odd rows a long text and a short one."""
        places = np.arange(self.length) / self.length
        packed = np.array([0, 1, 2, -1])[np.digitize(places, [0.1, 0.7, 0.9])]
        full = 3 + (places > 0.95)
        segments = np.array([full if row % 2 else packed for row in range(self.rows)], np.int32)
        return AttentionMask(segments, self.causal, self.window)

    def inputs(self):
        """The queries, keys, values and extra key; and a cotangent for the result."""
        generator = np.random.default_rng(0)

        def draw(*shape):
            return generator.standard_normal((*shape, self.size), np.float32)

        tokens = (2 if self.extra == "hub" else 1, self.rows, self.length)
        query = draw(*tokens, self.heads) * self.size**-0.5
        extra = None
        if self.extra is not None:
            shape = (self.rows, self.length, self.groups) if self.extra == "hub" else (1, 1, self.groups)
            offset = np.linspace(-2, 1, self.heads, dtype=np.float32) if self.offset_by_head else np.float32(-0.5)
            extra = ExtraKey(draw(*shape), draw(*shape), offset)
        # Scaled as the queries are, so that gradients are near 1 at every head size, as the values are.
        cotangent = draw(*tokens, self.heads) * self.size**-0.5
        return (query, draw(*tokens, self.groups), draw(*tokens, self.groups), extra), cotangent

    def attend(self, query, keys, values, extra):
        return attend_in_rows(query, keys, values, self.mask, extra, self.cap)

    def results(self, inputs, cotangent):
        """The attended values, then each input's gradient."""
        attended, pullback = jax.vjp(self.attend, *inputs)
        if self.extra is not None:
            # Under differentiation the plain form stands in for a kernel here.
            attended = self.attend(*inputs)
        return jax.tree.leaves((attended, pullback(cotangent)))

    def expected(self, inputs, cotangent):
        import torch

        leaves, tree = jax.tree.flatten(inputs)
        leaves = [torch.tensor(np.asarray(leaf, np.float64), requires_grad=True) for leaf in leaves]
        with torch.enable_grad():
            attended = self._written_out(*tree.unflatten(leaves))
            gradients = torch.autograd.grad(attended, leaves, torch.tensor(np.asarray(cotangent, np.float64)))
        return [x.detach().numpy() for x in (attended, *gradients)]

    def _written_out(self, query, keys, values, extra):
        import torch

        def for_each_head(x):
            return x.repeat_interleave(self.heads // self.groups, dim=2).expand(self.rows, self.length, -1, -1)

        def capped(logits):
            return logits if self.cap is None else self.cap * torch.tanh(logits / self.cap)

        segments = self.mask.segments
        visible = segments[:, :, None] == segments[:, None]
        behind = np.subtract.outer(np.arange(self.length), np.arange(self.length))
        visible &= np.abs(behind) < (self.window or np.inf)
        if self.causal:
            visible &= behind >= 0
        logits = capped(torch.einsum("srqhd,rkhd->srqhk", query, for_each_head(keys[0])))
        weights = logits.exp() * torch.tensor(visible)[:, :, None]
        sums = torch.einsum("srqhk,rkhd->srqhd", weights, for_each_head(values[0]))
        total = weights.sum(-1, keepdim=True)
        if extra is None:
            return sums / total
        logit = capped((query * for_each_head(extra.key)).sum(-1, keepdim=True))
        on_extra = torch.exp(logit + extra.offset.reshape(-1, 1))
        return (sums + on_extra * for_each_head(extra.value)) / (total + on_extra)


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)
