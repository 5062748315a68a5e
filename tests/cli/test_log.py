import json
import socket
import struct
import sys
from pathlib import Path

import pytest

import glot_jax as gj
from glot_jax.tracking import Log
from tests import tiny

PRIVATE = "confidential"


@pytest.fixture
def rows(glot, checkpoint):
    """The options of a short run whose file, texts, labels and prompt all hold a private word."""
    lines = [f"{text} {PRIVATE},{PRIVATE}-{label}" for text, label in zip(*tiny.reviews(116), strict=True)]
    Path(f"{PRIVATE}.csv").write_text("\n".join(["text,label", *lines[:96]]))
    Path(f"{PRIVATE}-test.csv").write_text("\n".join(["text,label", *lines[96:]]))
    weights = json.dumps({f"{PRIVATE}-bad": 2})
    files = ["--model", checkpoint, "--train", f"{PRIVATE}.csv", "--eval", f"{PRIVATE}-test.csv", "--out", "run"]
    return [*files, "--prompt", PRIVATE, "--class-weight", weights, "--max-epochs", 3, "--pooler", "mean", "--json"]


def tensorboard_run(folder):
    """Its settings, and each tag's values by step."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata
    from tensorboard.util.tensor_util import make_ndarray

    events, settings = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload(), {}
    if "hparams" in events.ActivePlugins():
        (content,) = events.PluginTagToContent("hparams").values()
        hparams = metadata.parse_session_start_info_plugin_data(content).hparams
        settings = {name: getattr(value, value.WhichOneof("kind")) for name, value in hparams.items()}
    tags = events.PluginTagToContent("scalars")
    return settings, {
        tag: {own.step: make_ndarray(own.tensor_proto).item() for own in events.Tensors(tag)} for tag in tags
    }


def test_train_sends_its_settings_curves_and_scores_to_tensorboard(glot, rows, checkpoint, tmp_path):
    result = glot("train", *rows, "--log", "tensorboard:logs").json
    (folder,) = Path("logs").iterdir()
    settings, scores = tensorboard_run(folder)
    assert settings.items() >= {"model": Path(checkpoint).name, "pooler": "mean", "training.max_epochs": 3}.items()
    assert scores["final/metrics/accuracy"] == pytest.approx({0: result["metrics"]["accuracy"]})
    _, curves = tensorboard_run(folder / "mean")
    history = gj.load("run").history_
    assert len(history) == 3
    for name in history[0]:
        assert curves[name] == pytest.approx({epoch: own[name] for epoch, own in enumerate(history, 1)})
    sent = b"".join(file.read_bytes() for file in folder.rglob("*tfevents*"))
    assert PRIVATE.encode() not in sent and bytes(tmp_path.parent) not in sent


@pytest.mark.large
def test_compare_gives_each_head_its_curves(glot, rows):
    result = glot("compare", *rows, "--seeds", 2, "--rates", 1, "--log", "tensorboard").json
    (folder,) = Path("glot-logs").iterdir()
    settings, scores = tensorboard_run(folder)
    (entry,) = result["poolers"]
    assert settings["seeds"] == 2 and scores["final/poolers/mean"] == pytest.approx({0: entry["score"]})
    for name, history in zip(["mean", "mean, seed 1"], entry["histories"], strict=True):
        assert list(tensorboard_run(folder / name)[1]["loss"].values()) == pytest.approx(
            [own["loss"] for own in history]
        )


@pytest.fixture
def offline_wandb(monkeypatch, tmp_path):
    """Every address that wandb knows is a socket of the test's own, which nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        settings = {"MODE": "offline", "ERROR_REPORTING": "false"}
        settings |= dict.fromkeys(["BASE_URL", "X_STATS_COREWEAVE_METADATA_BASE_URL"], address)
        settings |= dict.fromkeys(["DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"], str(tmp_path))
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        import wandb

        assert wandb.setup().settings.x_stats_coreweave_metadata_base_url == address
        yield
        wandb.teardown()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def wandb_records(log):
    """A log within one block of LevelDB's format: a header, and then a checksum, a length and a type to each record."""
    from wandb.proto.wandb_internal_pb2 import Record

    start = 7
    while start < len(log):
        _, length, _ = struct.unpack_from("<IHB", log, start)
        yield Record.FromString(log[start + 7 : (start := start + 7 + length)])


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_the_figures_and_nothing_of_the_user_or_the_machine(glot, rows, offline_wandb, tmp_path):
    result = glot("train", *rows, "--log", "wandb:mine").json
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(log := file.read_bytes()))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.display_name, run.host) == ("mine", "run", "glot")
    assert values(run.config.update)["training.max_epochs"] == 3
    epochs = [values(record.history.item) for record in records if record.HasField("history")]
    history = gj.load("run").history_
    assert [(own["epoch"], own["loss/mean"]) for own in epochs] == list(enumerate((own["loss"] for own in history), 1))
    summary = values(item for record in records for item in record.summary.update)
    assert summary["final/metrics/accuracy"] == result["metrics"]["accuracy"]

    kinds = {record.WhichOneof("record_type") for record in records}
    assert kinds <= {"header", "run", "telemetry", "metric", "history", "summary", "exit"}
    assert not list((file.parent / "files").iterdir())
    assert not [word for word in (PRIVATE, str(tmp_path.parent), sys.prefix) if word.encode() in log]


@pytest.mark.parametrize("command", ["train", "compare"])
@pytest.mark.parametrize("service", ["tensorboard", "wandb"])
def test_a_missing_extra_is_refused_before_anything_is_read(glot, monkeypatch, command, service):
    monkeypatch.setitem(sys.modules, service, None)
    outcome = glot(command, "--model", "absent", "--train", "absent.csv", "--out", "run", "--log", service)
    assert outcome == (1, "", f"error: logging needs {service}; run pip install 'glot-jax[{service}]'\n")


def test_an_unknown_service_and_a_folder_that_cannot_be_written_are_named(tmp_path):
    with pytest.raises(gj.GlotError, match=r"tensorboard\[:FOLDER\] or wandb\[:PROJECT\]; got 'logs'"):
        Log("logs")
    (tmp_path / "file").touch()
    log = Log(f"tensorboard:{tmp_path / 'file'}")
    with pytest.raises(gj.GlotError, match="cannot write to"), log.run("name", {}):
        pass
