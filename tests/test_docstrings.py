"""Whatever is public says what it does, what each argument is, and what it returns."""

import inspect
import re

import pytest

import glot_jax as gj

PUBLIC = [getattr(module, name) for module in (gj, gj.arach, gj.graphs, gj.poolers) for name in module.__all__]
# They serve the rest of the library.
INTERNAL = {
    "from_fitted",
    "search",
    "features",
    "layers_needed",
    "row_states",
    "states",
    "on",
    "merged",
    "from_pin",
    "length_limit",
    "text_reader",
    "token_sequences",
    "token_ids",
}
# Users get these from other calls, and never from their constructors.
NOT_CONSTRUCTED = (gj.Backbone, gj.Model, gj.arach.AttentionStrategy, gj.GlotError, gj.GlotWarning)
WITH_METHODS = (
    gj.TextClassifier,
    gj.TextRegressor,
    gj.SpanTagger,
    gj.SentenceEncoder,
    gj.LanguageModel,
    gj.Backbone,
    gj.Model,
)


def callables():
    yield from (value for value in PUBLIC if callable(value))
    for kind in WITH_METHODS:
        for name, member in inspect.getmembers(kind, inspect.isroutine):
            is_ours = str(getattr(member, "__module__", "")).startswith("glot_jax")
            if is_ours and hasattr(member, "__code__") and not name.startswith("_") and name not in INTERNAL:
                yield member


@pytest.mark.parametrize("value", list(dict.fromkeys(callables())), ids=lambda value: value.__qualname__)
def test_a_docstring_explains_each_argument_and_the_result(value):
    text = value.__doc__
    assert text and not text.startswith(f"{value.__name__}(")
    if value in NOT_CONSTRUCTED:
        return
    signature = inspect.signature(value.__init__ if inspect.isclass(value) and not hasattr(value, "_fields") else value)
    explained = set(re.findall(r"^ +\**(\w+): ", text, re.MULTILINE))
    assert signature.parameters.keys() - explained <= {"self", "args", "kwargs"}
    if not inspect.isclass(value) and signature.return_annotation is not None:
        assert "Returns:" in text
