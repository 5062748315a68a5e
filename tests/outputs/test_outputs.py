import pytest

import glot_jax as gj
from glot_jax.outputs.files import Output


def write(file, text, kind="table", overwrite=False):
    with Output(file, kind, overwrite).writing() as draft:
        draft.write_text(text)


def test_only_an_unchanged_output_of_the_same_kind_is_replaced(tmp_path):
    write(file := tmp_path / "out.csv", "first")
    write(file, "second")
    with pytest.raises(gj.GlotError, match="not an unchanged picture"):
        write(file, "third", "picture")
    with pytest.raises(gj.GlotError, match="is the input"):
        Output(file, "table").check(str(tmp_path / "." / "out.csv"))
    assert file.read_text() == "second"
    file.write_text("edited")
    with pytest.raises(gj.GlotError, match=r"--overwrite.*overwrite=True"):
        write(file, "third")
    assert file.read_text() == "edited"
    write(file, "third", overwrite=True)
    assert file.read_text() == "third"


def test_a_file_that_is_saved_during_the_work_is_kept(tmp_path):
    with pytest.raises(gj.GlotError), Output(file := tmp_path / "out.csv", "table").writing() as draft:
        draft.write_text("ours")
        file.write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_an_empty_file_and_a_link_are_written_through(tmp_path):
    (target := tmp_path / "target").touch()
    (link := tmp_path / "link").symlink_to(target)
    write(link, "ours")
    assert link.is_symlink() and target.read_text() == "ours"


def test_a_cache_that_cannot_be_written_costs_only_the_receipt(tmp_path, store):
    store.write_text("not a folder")
    write(file := tmp_path / "out.csv", "first")
    with pytest.raises(gj.GlotError, match="--overwrite"):
        write(file, "second")
    assert file.read_text() == "first"
