"""Simulated devices and real processes give one device's results."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests import tiny
from tests.devices import workload

SCRIPT = tiny.WITHOUT_TORCH + "import runpy; runpy.run_module('tests.devices.workload', run_name='__main__')"


@pytest.fixture(scope="module")
def expected(backbone, llama, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOT_CACHE", str(folder := tmp_path_factory.mktemp("alone")))
        return workload.run(backbone, llama, folder)


@pytest.fixture
def start(backbone, llama, tmp_path):
    started = []

    def start(fatal_epoch=0, **variables):
        command = [sys.executable, "-c", SCRIPT, backbone.name, llama.name, tmp_path, str(fatal_epoch)]
        settings = os.environ | {"JAX_PLATFORMS": "cpu"} | {name: str(value) for name, value in variables.items()}
        started.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], env=settings))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def two_hosts():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        shared = {"GLOT_COORDINATOR": f"127.0.0.1:{unused.getsockname()[1]}", "GLOT_HOSTS": "2", "JAX_PLATFORMS": "cpu"}
    return [shared | {"GLOT_HOST": host} for host in "01"]


def assert_same(found, expected):
    for name in ("probabilities", "adapted", "losses", "sweep", "logprobs"):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-4, err_msg=name)
    assert found["generated"].tolist() == expected["generated"]


def test_four_devices_with_the_backbone_in_two_shards(start, expected, tmp_path):
    assert start(JAX_NUM_CPU_DEVICES=4, GLOT_SHARDS=2).wait(600) == 0
    assert_same(found := np.load(tmp_path / "host-0.npz"), expected)
    assert (found["devices"], found["share_of_weights"]) == (4, 0.5)


def test_two_hosts_share_the_work_and_resume_when_one_was_killed(start, expected, tmp_path, store):
    def start_both(*fatal_epochs):
        return [start(epoch, **settings) for epoch, settings in zip(fatal_epochs, two_hosts(), strict=True)]

    killed, survivor = start_both(3, 0)
    assert killed.wait(600) == -signal.SIGKILL
    survivor.kill()
    for stored in store.glob("states-*/*/*.bin"):
        stored.unlink()
    assert [process.wait(600) for process in start_both(0, 0)] == [0, 0]
    hosts = [np.load(tmp_path / f"host-{host}.npz") for host in range(2)]
    for found in hosts:
        assert_same(found, expected)
        assert found["epochs"][:2].tolist() == [3, 1]  # The last of the fit, and the first of the comparison.
    shares = [found["tokens_extracted"] / expected["tokens_extracted"] for found in hosts]
    assert sum(shares) == pytest.approx(1) and min(shares) > 0.3


def test_two_hosts_print_one_result_and_nothing_else():
    script = """
from glot_jax.cli.runtime import prepare_process
from glot_jax.hosts import wait_for_hosts
prepare_process(), prepare_process(), wait_for_hosts(), print("[1]")
"""
    start = partial(subprocess.Popen, [sys.executable, "-c", script], stdout=subprocess.PIPE)
    first, second = [start(env=os.environ | settings) for settings in two_hosts()]
    assert [host.communicate(timeout=600)[0] for host in (first, second)] == [b"[1]\n", b""]
