import itertools

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.outputs.buckets import Address
from glot_jax.training.bucket_checkpoints import downloaded_epoch, uploading_epoch
from glot_jax.training.checkpoints import Checkpoints
from tests.buckets import ROOT, cut_off_after, reconnect

FOLDER = Address(f"{ROOT}/run")


def upload(epoch):
    with uploading_epoch(FOLDER, epoch) as folder:
        folder.mkdir()
        for name in "ab":
            (folder / name).write_text(f"epoch {epoch}")


def newest():
    with downloaded_epoch(FOLDER) as folder:
        first, second = (file.read_text() for file in folder.iterdir())
    assert first == second
    return first


def test_an_upload_that_is_cut_off_at_any_step_leaves_a_whole_checkpoint(bucket):
    upload(9)
    before, found = dict(bucket.objects), set()
    for changes in itertools.count():
        bucket.objects = dict(before)
        cut_off_after(bucket, changes)
        try:
            upload(10)
            break
        except gj.GlotError:
            reconnect(bucket)
            found.add(newest())
        upload(11)
        assert newest() == "epoch 11" and len(FOLDER.iterdir()) == 1
    assert found == {"epoch 9", "epoch 10"}


def test_a_failed_download_keeps_the_checkpoint_and_a_damaged_one_is_dropped(bucket):
    def refuse_to_read(request, path):
        if request == "read":
            raise ConnectionError("the line is down")

    checkpoints, arrays = Checkpoints(FOLDER), [np.arange(3.0)]
    checkpoints.save(arrays, [[{"loss": 1.0}]])
    bucket.before = refuse_to_read
    with pytest.raises(gj.GlotError, match="the line is down"):
        checkpoints.restore(arrays)
    reconnect(bucket)
    (restored,), histories = checkpoints.restore(arrays)
    assert restored.tolist() == [0, 1, 2] and histories == [[{"loss": 1.0}]]

    bucket.objects = {name: data[:9] for name, data in bucket.objects.items()}
    with pytest.warns(gj.GlotWarning, match="damaged"):
        assert checkpoints.restore(arrays) is None
    assert not bucket.objects
