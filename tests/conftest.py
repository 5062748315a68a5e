import os
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jax
import pytest

import glot_jax as gj
from glot_jax.devices import make_room_to_compile
from glot_jax.search import splits
from glot_jax.training import stopping
from tests import buckets, tiny

# Tiny models spend their time compiling. XLA reads this at first use, and the tests' child processes inherit it.
# A newer XLA ends the process on the flag of the emitters.
_OLD_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _OLD_EMITTERS)
jax.config.update("jax_numpy_rank_promotion", "raise")
# The parity tests' tolerances are for float32, which accelerators do not use for products unless asked.
jax.config.update("jax_default_matmul_precision", "highest")
_USUAL_FOLDS = splits._FOLDS


@pytest.fixture(scope="session", autouse=True)
def _session_store(tmp_path_factory):
    """No test touches the user's store."""
    os.environ["GLOT_CACHE"] = str(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Many tests trace equal programs anew. The workers and their child processes share what any has compiled."""
    of_run = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        of_run = of_run.parent
    compiled = os.environ.get("TEST_COMPILATION_CACHE") or of_run / "compiled"
    settings = {"jax_compilation_cache_dir": str(compiled), "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="module", autouse=True)
def _room_to_compile():
    """Sooner than a fit would, so that no test loses its programs while it counts compilations."""
    make_room_to_compile(most_mappings=30_000)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOT_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The empty stand-in at `buckets.ROOT`. No address may end up as a local folder."""
    monkeypatch.chdir(tmp_path)
    yield buckets.empty_bucket()
    assert not list(tmp_path.glob("*:"))


@pytest.fixture
def short_default_budget(monkeypatch):
    """The tiny rows are so easy that the held-out loss would fall for thousands of steps."""
    monkeypatch.setattr(stopping, "_DEFAULT_EPOCHS", 10)
    monkeypatch.setattr(stopping, "_DEFAULT_STEPS", 1)


@pytest.fixture(scope="module")
def two_folds():
    """For tests of what surrounds the search. Each fold costs as much as a fit with one split."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "_FOLDS", 2)
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.save_checkpoint(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def backbone(checkpoint):
    return gj.Backbone.from_pretrained(checkpoint)


@pytest.fixture(scope="session")
def sentence_encoder(checkpoint, tmp_path_factory):
    """The folder of a checkpoint whose vectors can match class names."""
    return tiny.add_mean_recipe(shutil.copytree(checkpoint, tmp_path_factory.mktemp("encoder"), dirs_exist_ok=True))


@pytest.fixture(scope="session")
def classifier(backbone):
    """Fitted and shared: tests must not change it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "_FOLDS", _USUAL_FOLDS)  # Whichever module asks for it first.
        return gj.TextClassifier(backbone, training=gj.Training(max_epochs=20)).fit(*tiny.reviews(96))


@pytest.fixture(scope="session")
def tagger(backbone):
    """Likewise. Its windows are short, so that a text can be longer than one."""
    pooler = gj.poolers.ContextConfig(hidden_width=32, dropout=0.0)
    training = gj.Training(max_epochs=15, learning_rate=5e-3, held_out=0.1)
    return gj.SpanTagger(backbone, pooler, training=training, max_length=24).fit(*tiny.marked(200, longest=12))


@pytest.fixture(scope="session")
def decoder_of(tmp_path_factory):
    """A family's tiny decoder, saved when it is first asked for."""
    return cache(lambda family: gj.Backbone.from_pretrained(tiny.save_decoder(tmp_path_factory.mktemp(family), family)))


@pytest.fixture(params=tiny.DECODERS)
def decoder(request, decoder_of):
    return decoder_of(request.param)


@pytest.fixture(scope="session")
def llama(decoder_of):
    return decoder_of("llama")


@pytest.fixture
def reference():
    def find(name):
        file = Path(__file__).parents[2] / "shared" / "reference" / name
        if not file.exists():
            pytest.skip(f"the reference output {name} is not part of the repository, and is absent")
        return file

    return find


@pytest.fixture
def compilations():
    """A context that yields the names of the functions compiled within it."""

    @contextmanager
    def record():
        names = []

        def listen(event, duration, **details):
            if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
                names.append(details["fun_name"].removeprefix("jit(").removesuffix(")"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return record
