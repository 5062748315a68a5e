from pathlib import Path

import fsspec
import pytest
from fsspec.registry import known_implementations

import glot_jax as gj
from glot_jax.outputs.buckets import Address, as_place, is_address, staged
from tests.buckets import ROOT, cut_off_after, reconnect


def test_an_address_is_known_even_once_it_has_been_a_path():
    assert as_place(f"{ROOT}/run/") == as_place(Path(f"{ROOT}/run")) == Address(f"{ROOT}/run")
    assert as_place("file:///data/run") == as_place(Path("file:///data/run")) == Path("/data/run")
    assert is_address(f"simplecache::{ROOT}")
    assert not any(map(is_address, ["run", "C:/run", "hf:owner/name", "runs/12:/a", "./standin://a", None]))


def test_a_folder_goes_up_and_comes_down_and_only_changes_are_sent(bucket, store):
    with staged(Address(f"{ROOT}/run")) as stage:
        (stage.folder / "deep").mkdir()
        (stage.folder / "deep/a").write_text("a")
        (stage.folder / "b").write_text("b")
        stage.upload()
    assert bucket.objects == {"bucket/run/deep/a": b"a", "bucket/run/b": b"b"}

    bucket.objects |= {"bucket/run/.draft-0": b"", "bucket/run2/c": b"c"}
    with staged(Address(f"{ROOT}/run")) as stage:
        stage.download()
        assert sorted(path.name for path in stage.folder.rglob("*")) == ["a", "b", "deep"]
        bucket.objects["bucket/run/b"] = b"another's"
        (stage.folder / "deep/a").write_text("new")
        stage.upload()
    assert (bucket.objects["bucket/run/deep/a"], bucket.objects["bucket/run/b"]) == (b"new", b"another's")
    assert not list((store / "staging").iterdir())


@pytest.mark.parametrize("changes", [0, 1])
def test_an_interrupted_upload_leaves_the_earlier_file(bucket, changes):
    bucket.objects["bucket/file"] = b"earlier"
    Path("file").write_text("later")
    cut_off_after(bucket, changes)
    with pytest.raises(gj.GlotError, match=f"cannot write to {ROOT}/file: the line is down"):
        Address(f"{ROOT}/file").upload(Path("file"))
    reconnect(bucket)
    assert Address(f"{ROOT}/file").read_bytes() == b"earlier"
    assert Address(ROOT).files_within() == ["file"]


def test_a_failed_request_is_not_taken_for_a_missing_file(bucket):
    def refuse(request, path):
        raise PermissionError("forbidden")

    assert not Address(f"{ROOT}/file").exists()
    bucket.before = refuse
    with pytest.raises(gj.GlotError, match="forbidden"):
        Address(f"{ROOT}/file").exists()


def test_a_missing_driver_protocol_or_bucket_is_named(bucket, monkeypatch):
    monkeypatch.setitem(known_implementations, "absent", {"class": "absentfs.System", "err": "Please install absentfs"})
    assert "unheard" not in fsspec.available_protocols()
    causes = {
        "absent://bucket/run": "driver is missing: Please install absentfs",
        "unheard://bucket/run": "Protocol not known: unheard",
        "standin://other/run": "check that the bucket exists",
        "standin://": "names no bucket",
        f"{ROOT}/run[1]": "an address cannot hold",
    }
    for address, cause in causes.items():
        with pytest.raises(gj.GlotError, match=cause):
            as_place(address).check_writable()
    with pytest.raises(gj.GlotError, match="standin://BUCKET/NAME"):
        Address("standin://out.csv").parent.check_writable()
    Address(f"{ROOT}/run").check_writable()
    assert not bucket.objects
