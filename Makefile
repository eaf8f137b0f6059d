PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup quickstart test test-slow lint cluster speed pins

setup: .venv/installed

.venv/installed: pyproject.toml pins.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint pins.txt --editable '.[dev]'
	touch $@

quickstart: setup
	$(BIN)/vsx sweep sweeps/quickstart.yaml

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile $(ARGS)

test-slow: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A head on this machine that takes `ray job submit`. Ctrl-C stops it.
cluster: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m vsx_ray.cluster.head $(ARGS)

speed: setup
	$(BIN)/python -m tests.speed.compare $(ARGS)

# Records the versions in .venv, after they have passed the tests.
pins:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > pins.txt
