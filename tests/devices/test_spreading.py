"""Simulated devices and real processes give one device's results."""

import os
import re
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

    def start(job="run", last_epoch=0, **variables):
        command = [sys.executable, "-c", SCRIPT, job, backbone.name, llama.name, tmp_path, str(last_epoch)]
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
    for name in ("probabilities", "adapted", "adapter", "losses", "sweep", "logprobs"):
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-4, err_msg=name)
    assert found["generated"].tolist() == expected["generated"]


def hosts_apart(folder):
    """Each has four devices, the backbone in two shards, and a store of its own."""
    own = {"JAX_NUM_CPU_DEVICES": 4, "GLOT_SHARDS": 2}
    return [host | own | {"GLOT_CACHE": folder / f"store-{host['GLOT_HOST']}"} for host in two_hosts()]


def assert_extraction_was_shared(hosts, expected):
    shares = [found["tokens_extracted"] / expected["tokens_extracted"] for found in hosts]
    assert sum(shares) == pytest.approx(1) and min(shares) > 0.3


def test_two_hosts_that_share_no_store_stop_when_preempted_and_resume(start, expected, tmp_path):
    preempted = [start(last_epoch=3, **host) for host in hosts_apart(tmp_path)]
    assert [process.wait(600) for process in preempted] == [-signal.SIGTERM] * 2
    resumed = [start(**host) for host in hosts_apart(tmp_path)]
    assert [process.wait(600) for process in resumed] == [0, 0]
    hosts = [np.load(tmp_path / f"host-{host}.npz") for host in range(2)]
    for found in hosts:
        assert_same(found, expected)
        assert found["epochs"][:2].tolist() == [3, 1]  # The last of the first fit, and the first of the next.
        assert (found["frozen_share"], found["trained_share"]) == (1 / 2, 1 / 4)
    assert_extraction_was_shared(hosts, expected)


@pytest.mark.large
def test_copies_of_weights_are_divided_among_all_hosts_devices(start, backbone, llama, tmp_path):
    alone = workload.run_copies(backbone, llama, tmp_path / "alone")
    for last_epoch, status in ((2, -signal.SIGTERM), (0, 0)):
        processes = [start("run_copies", last_epoch, **host) for host in hosts_apart(tmp_path)]
        assert [process.wait(600) for process in processes] == [status] * 2
    found = np.load(tmp_path / "host-1.npz")
    for name in ("full", "top", "live"):
        np.testing.assert_allclose(found[name], alone[name], rtol=0, atol=1e-4, err_msg=name)
    assert (found["trained_share"], found["tokens_stored"]) == (1 / 8, 0)


@pytest.mark.large
def test_one_host_with_four_devices(start, expected, tmp_path):
    assert start(JAX_NUM_CPU_DEVICES=4, GLOT_SHARDS=2).wait(600) == 0
    assert_same(np.load(tmp_path / "host-0.npz"), expected)


@pytest.mark.large
def test_two_hosts_that_share_a_store(start, expected, tmp_path):
    assert [process.wait(600) for process in [start(**host) for host in two_hosts()]] == [0, 0]
    hosts = [np.load(tmp_path / f"host-{host}.npz") for host in range(2)]
    for found in hosts:
        assert_same(found, expected)
    assert_extraction_was_shared(hosts, expected)


@pytest.mark.large
def test_a_host_may_come_late_to_the_first_shared_step():
    script = """
import time
from glot_jax.hosts import is_first_host, join_hosts, json_from_first_host
join_hosts()
time.sleep(40 if is_first_host() else 0)
assert json_from_first_host(is_first_host())
"""
    hosts = [subprocess.Popen([sys.executable, "-c", script], env=os.environ | settings) for settings in two_hosts()]
    assert [host.wait(600) for host in hosts] == [0, 0]


def test_two_hosts_print_one_result_and_nothing_else():
    script = """
from glot_jax.cli.runtime import prepare_process
from glot_jax.hosts import wait_for_hosts
prepare_process(), prepare_process(), wait_for_hosts(), print("[1]")
"""
    start = partial(subprocess.Popen, [sys.executable, "-c", script], stdout=subprocess.PIPE)
    first, second = [start(env=os.environ | settings) for settings in two_hosts()]
    assert [host.communicate(timeout=600)[0] for host in (first, second)] == [b"[1]\n", b""]


def test_hosts_that_were_given_different_things_refuse_and_one_that_fails_leaves(backbone, llama):
    command = [sys.executable, "-m", "tests.devices.disagreeing", backbone.name, llama.name]
    start = partial(subprocess.Popen, command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)
    first, second = [start(env=os.environ | settings) for settings in two_hosts()]
    try:
        # Without its own deadline, it would wait for the first until JAX aborts it.
        printed = second.communicate(timeout=600)[0]
    finally:
        first.kill()
        second.kill()
    assert second.returncode == 1
    assert "order: accepted" in printed
    refused = re.findall(r"(.+): hosts 0 and 1 differ in their (\w+)", printed)
    assert dict(refused) == {
        "labels": "rows",
        "count": "rows",
        "backbone": "backbone",
        "rate": "settings",
        "adapt": "settings",
        "seeds": "settings",
        "reported": "rows",
        "passage": "texts",
        "plug-in": "backbone",
    }


@pytest.mark.large
@pytest.mark.parametrize(("run", "gigabytes"), [("lora", 16), ("full", 80)])
def test_adapting_at_the_papers_sizes_fits_eight_devices(run, gigabytes):
    settings = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    command = [sys.executable, "-m", "tests.devices.real_sizes", run]
    assert 2 < float(subprocess.check_output(command, cwd=Path(__file__).parents[2], env=settings)) < gigabytes
