"""Runs calls.py in the clients' own environment."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.runtime.serving import CHECKOUT

PYTHON = CHECKOUT / ".venv-clients/bin/python"
KEY = "sesame"


def ask_with_each_client(encoder, ranker, query, texts, home):
    """Each call's answer, by its name. The clients get none of the user's variables, which may hold keys."""
    if not PYTHON.exists():
        pytest.skip("`make test-large` installs the clients")
    job = json.dumps({"encoder": encoder, "ranker": ranker, "key": KEY, "query": query, "texts": texts})
    command = [PYTHON, "-I", Path(__file__).with_name("calls.py")]
    return json.loads(subprocess.check_output(command, input=job, text=True, cwd=home, env={"HOME": str(home)}))
