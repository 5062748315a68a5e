"""Saved models at an address, on the stand-in."""

import itertools
import json

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.outputs.buckets import Address
from glot_jax.saving.model_folder import read_folder, write_folder
from tests import tiny
from tests.buckets import ROOT, cut_off_after, reconnect

RUN = f"{ROOT}/run"


@pytest.fixture
def save(classifier, bucket, tmp_path):
    """Saves a model that is known by a number."""
    classifier.save(tmp_path / "local")
    description = read_folder(tmp_path / "local")[0]

    def save(number, overwrite=False):
        write_folder(Address(RUN), description | {"random_state": number}, {"weights": np.full(9, number)}, overwrite)

    return save


def saved_number():
    description, arrays = read_folder(Address(RUN))
    assert (arrays["weights"] == description["random_state"]).all()
    return description["random_state"]


def test_a_bucket_holds_what_a_folder_would(classifier, bucket, tmp_path):
    classifier.save(RUN)
    classifier.save("local")
    assert bucket.objects == {f"bucket/run/{file.name}": file.read_bytes() for file in (tmp_path / "local").iterdir()}
    texts = tiny.reviews(4)[0]
    np.testing.assert_array_equal(gj.load(RUN).predict_proba(texts), classifier.predict_proba(texts))

    (weights,) = (name for name in bucket.objects if "head-" in name)
    bucket.objects[weights] = bucket.objects[weights][:-1]
    bucket.objects["bucket/export/config.json"] = b"{}"
    for name, cause in {"run": "is damaged", "none": "no such folder", "export": "copied to a disk"}.items():
        with pytest.raises(gj.GlotError, match=f"{ROOT}/{name} .*{cause}"):
            gj.load(f"{ROOT}/{name}")


def test_only_what_was_saved_there_is_replaced_without_overwrite(save, bucket, monkeypatch, tmp_path):
    bucket.objects["bucket/run/notes.txt"] = b"mine"
    with pytest.raises(gj.GlotError, match=r"it holds notes\.txt and no saved model"):
        save(0, overwrite=True)
    del bucket.objects["bucket/run/notes.txt"]
    save(0)
    own = {"bucket/run/README.md": b"my card", "bucket/run/notes[1].txt": b"mine"}
    bucket.objects |= own
    save(1)
    assert saved_number() == 1 and len(bucket.objects) == 4

    monkeypatch.setenv("GLOT_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(gj.GlotError, match="pass --overwrite"):
        save(2)
    save(3, overwrite=True)
    edited = json.loads(bucket.objects["bucket/run/model.json"]) | {"note": "mine"}
    bucket.objects["bucket/run/model.json"] = json.dumps(edited).encode()
    with pytest.raises(gj.GlotError, match="pass --overwrite"):
        save(4)
    assert saved_number() == 3 and bucket.objects.items() >= own.items()


@pytest.mark.parametrize("new", [0, 1], ids=["the same model", "another"])
def test_a_save_that_is_cut_off_at_any_step_leaves_a_whole_model(save, bucket, new):
    save(0)
    before, found = dict(bucket.objects), []
    for changes in itertools.count():
        bucket.objects = dict(before)
        cut_off_after(bucket, changes)
        try:
            save(new, overwrite=True)
            break
        except gj.GlotError:
            reconnect(bucket)
            found.append(saved_number())
    assert found == sorted(found) and (found[0], found[-1]) == (0, new)


def test_a_save_amid_a_read_or_another_save_leaves_a_whole_model(save, bucket):
    def save_before(kind, part, number):
        def before(request, path):
            if request == kind and part in path:
                reconnect(bucket)
                save(number, overwrite=True)

        bucket.before = before

    save(0)
    save_before("list", "head-", 1)
    assert saved_number() == 1
    save_before("copy", "model.json", 2)
    save(3)
    assert saved_number() == 3
    save_before("copy", "README.md", 4)
    save(5)
    assert saved_number() == 4
