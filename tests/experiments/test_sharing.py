"""Independent processes share out a paper's cells, in a folder or in a bucket. Threads stand in for most of them."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import fsspec
import jax
import pytest
from filelock import FileLock

from experiments import files, locks, records, scoring
from experiments.benchmarks import timing
from experiments.pages.plots import plot
from experiments.pages.results import table
from experiments.paper import Experiment, Paper, sizes
from glot_jax.outputs.buckets import as_place
from tests import buckets

CELLS = {(task, f"{variant}, seed {seed}") for task in "xy" for variant in "ab" for seed in range(2)}


class BucketWithLeases(buckets.Bucket):
    """Like real ones, it dates its files, and creates one only if there is none of that name."""

    protocol = "leases"
    one_request = threading.RLock()

    def ls(self, path, **options):
        with self.one_request:
            return super().ls(path, **options)

    def cp_file(self, source, target, **options):
        with self.one_request:
            super().cp_file(source, target, **options)

    def _rm(self, path):
        with self.one_request:
            super()._rm(path)

    def cat_file(self, path, **_):
        with self.one_request:
            return self.objects[self.info(path)["name"]]

    def pipe_file(self, path, value, **_):
        with self.one_request:
            self.before("write", path)
            self.objects[path], self.dates[path] = value, datetime.now(UTC)

    def put_file(self, source, target, **options):
        with self.one_request:
            super().put_file(source, target, **options)

    def modified(self, path):
        with self.one_request:
            return self.dates[self.info(path)["name"]]

    def _open(self, path, mode="rb", **options):
        if mode != "xb":
            return super()._open(path, mode, **options)
        with self.one_request:
            if path in self.objects:
                raise FileExistsError(path)
            self.pipe_file(path, b"")
        return open(os.devnull, "wb")  # noqa: PTH123


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # fsspec keeps an instance for each thread, so the files belong to the class.
    for name in ("objects", "dates"):
        monkeypatch.setattr(BucketWithLeases, name, {}, raising=False)
    fsspec.register_implementation("leases", BucketWithLeases, clobber=True)
    yield as_place("leases://bucket/results")
    assert not list(tmp_path.glob("*:"))


@pytest.fixture(params=["folder", "bucket"])
def out(request, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_SECONDS_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(locks, "_SECONDS_BETWEEN_TRIES", 0.005)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    return tmp_path / "results" if request.param == "folder" else request.getfixturevalue("shelf")


def command(compute, out):
    """Of a paper of eight cells. `compute` is given a cell's task and name."""

    def run(setup, task):
        def cell(settings, seed):
            compute(task, scoring.cell_name(settings["name"], seed))
            return {"score": 0.5}

        variants = {name: {"name": name} for name in "ab"}
        scoring.fill(setup.record_for(None, f"scores/{task}", None), variants, setup.seeds, cell, ["score"])

    def section(results):
        for runs in results.by_model("scores").values():
            yield table("model", {task: run.column("score") for task, run in runs.items()})

    paper = Paper("Test", [Experiment("only", "Scores", run, section, None, sizes(["model"], "xy", seeds=2), [])])
    app = paper.command()
    return lambda: app(["--out", str(out), "--no-memory-check"], standalone_mode=False)


def check_complete(out):
    saved = {stem[0]: json.loads(text) for stem, text in files.json_files(out / "scores")}
    assert {(task, cell) for task in saved for cell in saved[task]["cells"]} == CELLS
    assert (out / "test.md").read_bytes().decode().count("50.0 ± 0.0") == 4


def test_processes_work_at_once_and_run_each_cell_once(out):
    ran, all_at_work = [], threading.Barrier(3, timeout=30)

    def compute(*cell):
        ran.append(cell)
        if len(ran) <= all_at_work.parties:
            all_at_work.wait()

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(command(compute, out)) for _ in range(3)]
    assert not any(run.result() for run in runs) and sorted(ran) == sorted(CELLS)
    check_complete(out)


def test_a_cell_is_taken_over_from_a_process_that_is_interrupted(out):
    ran, has_started, others_are_done = [], threading.Event(), threading.Event()

    def interrupted(*cell):
        has_started.set()
        others_are_done.wait(30)
        raise KeyboardInterrupt

    def compute(*cell):
        ran.append(cell)
        if len(ran) == len(CELLS) - 1:
            others_are_done.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(command(interrupted, out))
        has_started.wait(30)
        assert not command(compute, out)()
    assert sorted(ran) == sorted(CELLS) and ran[-1] == ("x", "a, seed 0")
    check_complete(out)


def test_a_killed_process_loses_its_lock_at_once(tmp_path):
    script = "import filelock, sys; (lock := filelock.FileLock(sys.argv[1])).acquire(); print(flush=True); input()"
    arguments = [sys.executable, "-c", script, tmp_path / ".locks" / "cell"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with locks.try_lock(tmp_path, "cell") as is_ours:
            assert not is_ours
        holder.send_signal(signal.SIGKILL)
    with locks.try_lock(tmp_path, "cell") as is_ours:
        assert is_ours


def test_a_lease_lasts_while_it_is_renewed_and_lapses_once_it_is_not(shelf, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    with locks.locked(shelf, "cell"):
        time.sleep(0.7)
        assert locks._take_lease(shelf / ".locks" / "cell") is None
    assert locks._take_lease(shelf / ".locks" / "cell")  # Nothing renews or releases it, as after a kill.
    started = time.monotonic()
    with locks.locked(shelf, "cell"):
        assert time.monotonic() - started > 0.4
    assert len((shelf / ".locks" / "cell").iterdir()) == 1


def test_in_a_bucket_other_results_are_moved_aside_and_back_and_plots_are_kept(shelf):
    def run(data, score):
        return records.Record(shelf, "scores/x", {}, data, None).cell("mean", lambda: score)

    assert [run("first", 1), run("second", 2), run("first", 3)] == [1, 2, 1]
    plot(shelf / "plot.png", {"title": {"curve": {1: [2]}}}, "x", "y")
    assert (shelf / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "value"), [("process_count", 2), ("default_backend", "tpu")])
def test_no_child_is_started_where_it_could_not_have_the_devices(name, value, monkeypatch):
    monkeypatch.setattr(jax, name, lambda: value)
    assert timing.in_own_process(os.getpid) == os.getpid()


def test_a_child_joins_no_hosts_and_ends_with_its_parent(tmp_path):
    work = f"import filelock, os, time; (lock := filelock.FileLock({str(tmp_path / 'alive')!r})).acquire(); "
    work += "print(repr(os.environ['GLOT_COORDINATOR']), flush=True); time.sleep(60)"
    script = "import sys; from experiments.processes import in_child; in_child(exec, sys.argv[1], {})"
    variables = os.environ | {"GLOT_COORDINATOR": "auto"}
    with subprocess.Popen(
        [sys.executable, "-c", script, work], stdout=subprocess.PIPE, env=variables, cwd=files.CHECKOUT
    ) as parent:
        assert parent.stdout.readline().strip() == b"''"
        parent.kill()
    with FileLock(tmp_path / "alive", timeout=20):
        pass
