# Each target does its own set-up, in .venv.
PYTHON ?= python3
# pip compiles nothing ahead, which saves minutes; Python must keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
# A command to run the tests under, such as one that cuts off the network.
WRAPPER ?=
TESTS ?=

.PHONY: demo test lint setup

demo: .venv/demo-ready
	$(BIN)/freshsweep run configs/digits.yaml

test: setup
	$(WRAPPER) $(BIN)/python -m pytest -n 2 --dist loadfile $(TESTS)

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/dev-ready .venv/model-ready
	tests/install-programs.sh

.venv/demo-ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements.txt -e .
	$(BIN)/python -c "import ray, freshsweep.workers.forked.template"
	touch $@

.venv/dev-ready: .venv/demo-ready requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

.venv/model-ready: .venv/dev-ready tests/examples/fetch_model.py
	$(BIN)/python tests/examples/fetch_model.py
	touch $@
