import signal
import subprocess
import sys

from glot_jax.outputs.drafts import draft_folder
from glot_jax.outputs.files import write_whole

# Parquet's writer keeps a folder of parts beside its file.
DIES = """
import os, pathlib, signal, sys
from glot_jax.outputs.files import replacing

with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    draft.with_name("parts").mkdir()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    assert subprocess.run([sys.executable, "-c", DIES, tmp_path / "first.csv"]).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir())
    write_whole(tmp_path / "second.csv", b"whole")
    assert [path.name for path in tmp_path.iterdir()] == ["second.csv"]


def test_a_draft_in_use_and_a_users_own_file_stay(tmp_path):
    (tmp_path / ".draft-of-my-letter").write_text("mine")
    with draft_folder(tmp_path) as drafts:
        (drafts / "draft").write_text("half")
        write_whole(tmp_path / "other.csv", b"whole")
        assert (drafts / "draft").read_text() == "half"
    assert sorted(path.name for path in tmp_path.iterdir()) == [".draft-of-my-letter", "other.csv"]
