PYTHON ?= python3
# The newest Python for which every dependency has a wheel.
NEWEST_PYTHON ?= 3.15
# Python compiles the few modules that are used when it first imports them; compiling all of them takes minutes.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = -m pip install --quiet --no-compile --disable-pip-version-check
# As constraints, the lock's pins install nothing that is not needed, such as CUDA for a CPU build of PyTorch.
LOCKED = PIP_CONSTRAINT=requirements.lock PIP_BUILD_CONSTRAINT=requirements.lock
PYTEST = -m pytest -n 2 --dist worksteal
# beartype, which checks the shapes, is an extra too.
WITHOUT_EXTRAS = -p tests.without_extras --jaxtyping-packages=
DEPRECATIONS = error::DeprecationWarning,error::PendingDeprecationWarning,error::FutureWarning
# Orbax's own use of jax, which Python does not show to users.
NOT_OURS = ignore:jax.sharding.SingleDeviceSharding is deprecated:DeprecationWarning
# What a new Python or a new release of a dependency can break: imports, files, numerics, and the main job end to end.
NEWEST_TESTS ?= tests/test_package.py tests/released tests/cli/test_main_job.py tests/tables tests/outputs tests/tasks \
	tests/baselines tests/graphs/test_convolutions.py tests/search/test_estimate.py

.PHONY: demo test test-large test-newest test-floors check docs lock

demo: .venv/installed
	.venv/bin/glot demo

test: .venv-dev/installed
	.venv-dev/bin/python $(PYTEST)

test-large: .venv-dev/installed .venv-clients/installed
	.venv-dev/bin/pytest -m large

# setuptools would put the deleted modules that linger in build/lib into the wheel.
test-newest:
	rm -rf .venv-newest build/lib
	micromamba create --quiet --yes --prefix ./.venv-newest --override-channels --channel conda-forge python=$(NEWEST_PYTHON) pip
	.venv-newest/bin/python $(INSTALL) . pytest pytest-xdist
	PYTHONWARNINGS='$(DEPRECATIONS),$(NOT_OURS)' .venv-newest/bin/python $(PYTEST) $(WITHOUT_EXTRAS) $(NEWEST_TESTS)

test-floors:
	python3.11 -m venv --clear .venv-floors
	.venv-floors/bin/python $(INSTALL) --editable . $$(sed '/^#/d; s/>=/==/' requirements.txt requirements-serve.txt) \
		onnx==1.17 pytest pytest-xdist
	.venv-floors/bin/python $(PYTEST) $(WITHOUT_EXTRAS)

check: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports --no-cache
	.venv-dev/bin/mypy

# Zensical fails on a broken link, but only prints what griffe finds wrong with a docstring.
docs: .venv-dev/installed
	rm -rf build/manual
	mkdir -p build/manual
	cp -R README.md BUILD.md CHANGELOG.md LICENSE docs build/manual
	.venv-dev/bin/zensical build --clean > build/manual.log 2>&1 || (cat build/manual.log; false)
	! grep '^griffe' build/manual.log

lock:
	$(PYTHON) -m venv .venv-lock
	.venv-lock/bin/python $(INSTALL) uv
	.venv-lock/bin/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--quiet --no-annotate --custom-compile-command 'make lock' --output-file requirements.lock

.venv/installed: pyproject.toml requirements.txt requirements.lock
	$(PYTHON) -m venv .venv
	$(LOCKED) .venv/bin/python $(INSTALL) --editable .
	touch $@

.venv-dev/installed: pyproject.toml requirements.txt requirements.lock
	$(PYTHON) -m venv .venv-dev
	$(LOCKED) .venv-dev/bin/python $(INSTALL) --editable '.[dev]'
	touch $@

# The server's clients have requirements of their own, and are tested as they are released.
.venv-clients/installed: tests/runtime/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python $(INSTALL) --upgrade --requirement $<
	touch $@
