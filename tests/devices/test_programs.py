import sys
from functools import partial

import jax
import pytest

import glot_jax as gj
from glot_jax.devices import make_room_to_compile
from tests import tiny


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory mappings is Linux's")
def test_a_fit_drops_compiled_programs_only_near_the_limit(backbone, compilations, monkeypatch):
    @jax.jit
    def double(number):
        return 2 * number

    def compiled_after_a_fit():
        gj.TextClassifier(backbone, pooler="mean", training=gj.Training(max_epochs=1)).fit(*tiny.reviews(32))
        with compilations() as compiled:
            double(1)
        return compiled

    double(1)
    assert compiled_after_a_fit() == []
    monkeypatch.setattr("glot_jax.training.loop.make_room_to_compile", partial(make_room_to_compile, 0))
    assert compiled_after_a_fit() == ["double"]
