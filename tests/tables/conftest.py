import pytest

import glot_jax as gj


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return gj.read_examples(tmp_path / name, **options)

    return write_and_read
