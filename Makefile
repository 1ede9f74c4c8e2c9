# Each target does its own set-up, in .venv. Naming another PYTHON builds .venv anew.
BIN := .venv/bin
PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
# pip compiles nothing ahead, which saves minutes; Python must keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE
# A command to run the tests under, such as one that cuts off the network.
WRAPPER ?=
TESTS ?=
CLUSTER_TESTS := tests/network tests/runs/test_cluster.py

.PHONY: demo test test-network lint setup test-versions setup-versions test-oldest test-newest

demo: .venv/demo-ready
	$(BIN)/freshsweep run configs/digits.yaml

# Many tests wait for a process, so three at once keep two cores busy.
test: setup
	$(WRAPPER) $(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder \
		$(CLUSTER_TESTS:%=--ignore %) $(TESTS)

# Clusters, most with nodes that each have a network and a disk of their own. That takes root.
test-network: setup
	tests/install-programs.sh network
	$(WRAPPER) $(BIN)/python -m pytest $(or $(TESTS),$(CLUSTER_TESTS))

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/dev-ready .venv/model-ready
	tests/install-programs.sh

IDENTIFY := -c "import sys; print(sys.base_prefix, sys.version)" 2>/dev/null
ifneq ($(shell $(PYTHON) $(IDENTIFY)),$(shell $(BIN)/python $(IDENTIFY)))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"freshsweep needs Python 3.11 or newer; name one with: make PYTHON=python3.13")'
	$(PYTHON) -m venv --clear .venv

.venv/demo-ready: .venv/pyvenv.cfg requirements.txt pyproject.toml
	$(BIN)/pip install --quiet --no-compile -r requirements.txt -e .
	$(BIN)/python -c "import ray, freshsweep.workers.forked.template"
	touch $@

.venv/dev-ready: .venv/demo-ready requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

.venv/model-ready: .venv/dev-ready tests/examples/fetch_model.py
	$(BIN)/python tests/examples/fetch_model.py
	touch $@

# The oldest and the newest combination, both read from pyproject.toml. See docs/versions.md.
PYTHONS := $(shell sed -nE 's/.*Python :: (3\.[0-9]+).*/\1/p' pyproject.toml)
RANGES := $(shell sed -nE 's/^(    |examples = \[)"([a-z0-9-]+>=[^"]+)".*/\2/p' pyproject.toml)
BOUNDS := $(shell printf '%s\n' $(RANGES:%='%') | sed 's/>=/==/; s/,.*//')
CONDA_oldest := python=$(firstword $(PYTHONS)) pytorch-cpu$(patsubst torch%,%,$(filter torch=%,$(BOUNDS)))
CONDA_newest := python=$(lastword $(PYTHONS)) pytorch-cpu
PIP_oldest := $(BOUNDS)
PIP_newest := --upgrade $(patsubst %,'%',$(filter-out torch>%,$(RANGES)))
TEST_TOOLS := $(shell grep -E '^pytest(-timeout)?==' requirements-dev.txt)

SHORT_SET := tests/audit/test_audit.py \
	tests/audit/test_raw.py \
	tests/system/test_torch_switches.py \
	tests/workers/forked/test_exiting.py \
	tests/workers/preloading/test_learning.py \
	tests/trials/pools/test_warm_pools.py \
	tests/storage/test_optuna_contract.py \
	tests/storage/test_storage.py::test_a_study_of_format_1_opens_whole \
	tests/storage/test_storage.py::test_a_study_of_format_1_resumes_and_changes_are_said \
	'tests/runs/test_commands.py::test_a_command_has_the_outcomes_and_records_of_a_function[forked]' \
	tests/runs/test_command_line.py::test_digits_learns_in_one_worker_and_ray_listens_on_loopback_only
SEEDED_oldest := tests/support/seeded_on_optuna_4.py
SEEDED_newest := tests/runs/test_optimize.py::test_a_seeded_study_gets_exactly_optunas_trials

test-versions: setup-versions
	$(MAKE) -j2 --keep-going --output-sync test-oldest test-newest

test-oldest test-newest: test-%: .venv-%/ready
	.venv-$*/bin/python -m pip list | grep -iE '^(torch|optuna|ray) '
	PYTHONPATH="$(CURDIR)" $(WRAPPER) .venv-$*/bin/python -m pytest $(SEEDED_$*) $(SHORT_SET)

# One after the other, since they share micromamba's cache.
setup-versions:
	$(MAKE) -j1 .venv-oldest/ready .venv-newest/ready

.venv-%/ready: pyproject.toml requirements-dev.txt
	@command -v micromamba >/dev/null || { echo "make test-versions needs micromamba on PATH, to" \
		"fetch other Pythons and CPU builds of torch from conda-forge." \
		"See https://mamba.readthedocs.io for how to install it." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --no-pyc --prefix "$(CURDIR)/$(@D)" --override-channels \
		--channel conda-forge $(CONDA_$*) pip
	$(@D)/bin/python -m pip install --quiet --no-compile --root-user-action ignore \
		$(PIP_$*) $(TEST_TOOLS)
	touch $@
