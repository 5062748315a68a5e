PYTHON ?= python3
# Python compiles the few modules that are used when it first imports them; compiling all of them takes minutes.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = -m pip install --quiet --no-compile --disable-pip-version-check --editable

.PHONY: demo test test-large check docs

demo: .venv/installed
	.venv/bin/glot demo

test: .venv-dev/installed
	.venv-dev/bin/pytest -n 2 --dist worksteal

test-large: .venv-dev/installed
	.venv-dev/bin/pytest -m large

check: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache
	.venv-dev/bin/mypy

docs: .venv-dev/installed
	rm -rf build/manual
	mkdir -p build/manual
	cp -R README.md BUILD.md LICENSE docs build/manual
	.venv-dev/bin/mkdocs build

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) .
	touch $@

.venv-dev/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/python $(INSTALL) '.[dev]'
	touch $@
