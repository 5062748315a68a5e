import jax
import pytest

import glot_jax as gj
from glot_jax import cache, devices, hosts
from glot_jax.devices import default_dtype, one_ahead
from tests.devices.stand_ins import DEVICES, pretend


@pytest.fixture
def shards_for(monkeypatch):
    """On eight devices of 16 GB."""
    monkeypatch.setattr(jax, "local_device_count", lambda: 8)
    monkeypatch.setattr(devices, "device_memory", lambda: 16e9)
    monkeypatch.setattr(devices, "_mesh", lambda devices, shards: shards)
    return devices.backbone_mesh


def test_a_backbone_is_cut_into_as_few_shards_as_fit(shards_for):
    assert [shards_for(gigabytes * 10**9) for gigabytes in (1, 11, 14, 28, 60, 120)] == [1, 1, 2, 4, 8, 8]
    with pytest.raises(gj.GlotError, match=r"take 140.0 GB, and this host's devices have 128.0 GB"):
        shards_for(140 * 10**9)


@pytest.mark.parametrize(("value", "message"), [("3", "must divide"), ("0", "must divide"), ("two", "whole number")])
def test_a_wrong_number_of_shards_is_refused(value, message, shards_for, monkeypatch):
    monkeypatch.setenv("GLOT_SHARDS", value)
    with pytest.raises(gj.GlotError, match=message):
        shards_for(1)


@pytest.mark.parametrize(
    ("address", "count", "number"), [("127.0.0.1:1", "", ""), ("127.0.0.1", "2", "0"), ("127.0.0.1:1", "2", "2")]
)
def test_incomplete_settings_are_refused_before_any_connection(address, count, number, monkeypatch):
    for name, value in {"GLOT_COORDINATOR": address, "GLOT_HOSTS": count, "GLOT_HOST": number}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delattr(jax.distributed, "initialize")
    with pytest.raises(gj.GlotError, match="GLOT_HOST"):
        hosts.join_hosts()


@pytest.mark.parametrize(
    ("tasks", "task", "visible", "expected"),
    [
        pytest.param(2, 0, "0,1,2,3", [0, 1, 2, 3], id="a task on each node"),
        pytest.param(4, 1, "0,1,2,3", [2, 3], id="two on each"),
        pytest.param(8, 3, "", [3], id="one for each GPU"),
        pytest.param(4, 1, "2,3", [0, 1], id="bound by Slurm"),
    ],
)
def test_under_slurm_a_nodes_tasks_share_out_all_its_gpus(tasks, task, visible, expected, monkeypatch):
    slurm = {"SLURM_GPUS_ON_NODE": 4, "SLURM_STEP_NUM_NODES": 2, "SLURM_NTASKS": tasks, "SLURM_LOCALID": task}
    for name, value in (slurm | {"CUDA_VISIBLE_DEVICES": visible, "GLOT_COORDINATOR": "auto"}).items():
        monkeypatch.setenv(name, str(value))
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: asked.update(settings))
    hosts.join_hosts()
    assert asked == {"local_device_ids": expected}


def test_the_other_hosts_hear_of_any_failure_on_the_first(monkeypatch, tmp_path):
    told = []
    monkeypatch.setattr(hosts, "json_from_first_host", told.append)
    with pytest.raises(FileNotFoundError):
        hosts.on_first_host((tmp_path / "absent").read_bytes)
    assert told == ["the first host failed: FileNotFoundError(2, 'No such file or directory')"]


def test_gpu_hosts_keep_no_programs_that_only_the_first_would_find(monkeypatch, request):
    shared = jax.config.values["jax_compilation_cache_dir"]
    request.addfinalizer(lambda: jax.config.update("jax_compilation_cache_dir", shared))
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    cache.keep_compiled_programs()
    assert not jax.config.values["jax_compilation_cache_dir"]


def test_the_next_launch_comes_before_each_result():
    launched = []
    results = one_ahead(launched.append(number) or number for number in range(3))
    assert [(result, len(launched)) for result in results] == [(0, 2), (1, 3), (2, 3)]


@pytest.mark.parametrize("device", DEVICES)
def test_the_default_is_bfloat16_where_it_is_fast_and_no_precision_is_set(device, monkeypatch):
    pretend(device, monkeypatch)
    with jax.default_matmul_precision(None):
        assert default_dtype() == ("float32" if device in ("cpu", "t4", "amd") else "bfloat16")
        with jax.default_device("cpu"):
            assert default_dtype() == "float32"
    with jax.default_matmul_precision("tensorfloat32"):
        assert default_dtype() == "float32"
