PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-argocd lint generate bench faults soak pins

.venv/ready: requirements/dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	touch $@

demo: .venv/ready
	$(BIN)/deletionguard demo

test: .venv/ready
	$(BIN)/pytest -n 3 $(ARGS)

# See docs/argocd.md for what it needs. The namespace has no network, so run `make test` once before.
test-argocd: .venv/ready
	DELETIONGUARD_ARGOCD=$(abspath $(or $(ARGOCD),$(error name the binary: ARGOCD=/path/to/argocd))) \
	  unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/install/test_argocd.py $(ARGS)'

# Both take minutes: see docs/faults.md. The soak reads SEED and DELETIONS.
faults: .venv/ready
	DELETIONGUARD_LONG=1 $(BIN)/pytest -qs tests/faults/test_kills.py -m long $(ARGS)

soak: .venv/ready
	DELETIONGUARD_LONG=1 DELETIONGUARD_PATIENCE=180 $(BIN)/pytest -qs tests/faults/test_soak.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks $(ARGS)
	$(BIN)/python benchmarks/plan.py

generate: .venv/ready
	$(BIN)/python -m deletionguard.install

# Needs uv.
pins:
	uv pip compile -q pyproject.toml $(PIN_FLAGS) -o requirements/runtime.txt
	uv pip compile -q pyproject.toml $(PIN_FLAGS) --all-extras -o requirements/dev.txt
PIN_FLAGS := --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
