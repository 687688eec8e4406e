PYTHON ?= python3
BIN := .venv/bin
# With this set, every daemon that a test or benchmark starts would compile its sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint image bench vm

demo: .venv/.lab
	$(BIN)/fogwalk demo

# Most tests wait for daemons, so more of them run at once than there are cores.
JOBS ?= 4
test: .venv/.dev
	$(BIN)/pytest -n $(JOBS) --dist loadgroup -m 'not alone'
	$(BIN)/pytest -m alone

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# BASE=debian makes the base image here, for a host that reaches no registry.
image: .venv/.lab
	FOGWALK_BASE=$(BASE) $(BIN)/python -m fogwalk_emulator.testbed.image

# BENCH=links runs one benchmark, and ARGS=upload one part of it.
BENCH ?= $(patsubst tests/benchmarks/bench_%.py,%,$(wildcard tests/benchmarks/bench_*.py))
bench: .venv/.dev $(if $(filter peers services,$(BENCH)),.venv/.peers)
	@missed=0; for name in $(BENCH); do \
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/bench_$$name.py $(ARGS) || missed=1; \
	done; exit $$missed

# The documented Pi set-up, on real systemd, polkit and NetworkManager with simulated radios.
vm: | $(BIN)/pip
	$(BIN)/python tests/vm/host.py build/vm

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fogwalk needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.lab: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[lab]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[lab,cluster,rl,dev]'
	@touch $@ .venv/.lab

.venv/.peers: .venv/.dev
	$(BIN)/pip install -q 'pip>=25.1'
	$(BIN)/pip install -q --group peers
	@touch $@
