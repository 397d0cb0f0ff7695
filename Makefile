# Every target does its own set-up. All that it needs is Python 3.11 or later, and make.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
IMAGE ?= makeway:0.2.0
KIND_NODE_IMAGE ?= kindest/node:v1.34.3

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# The tests start makeway hundreds of times, and without bytecode each start compiles it.
# GOGC lets the control planes trade memory for time.
PYTEST := PYTHONDONTWRITEBYTECODE= GOGC=300 $(BIN)/pytest -n $(WORKERS) --dist worksteal

.PHONY: help setup demo test lint format docs manifests differential bench image push release \
	e2e-image e2e-kind lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-13s %s\n", $$1, $$2}' Makefile

setup: $(INSTALLED) ## Install makeway and its tools into .venv, at the locked versions

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"makeway needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check \
		--constraint requirements.lock --editable '.[sandbox,dev]'
	touch $@

demo: setup ## Watch a preemption and a move on a real local control plane
	$(BIN)/makeway demo

test: lint ## Run the linters, then every test
	$(PYTEST) $(ARGS)

lint: setup ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: setup ## Write docs/fields.md from the CRDs
	$(BIN)/python -m tests.packaging.field_reference

manifests: setup ## Write manifests/, and the chart's flags, CRDs and alerts, from their sources
	$(BIN)/python -m hack.manifests

differential: setup ## Compare 5,000 random predictions with the real scheduler
	MAKEWAY_DIFFERENTIAL_CASES=5000 $(BIN)/pytest --timeout 0 tests/differential $(ARGS)

bench: setup ## Measure makeway beside the stock scheduler
	$(BIN)/python -m benchmarks $(ARGS)

image: ## Build the operator's image (needs Docker)
	docker build --tag $(IMAGE) .

push: image ## Build the image, and push it as IMAGE (needs Docker)
	docker push $(IMAGE)

release: setup ## Write the wheel, the chart and one-file manifests that name IMAGE into dist/
	$(BIN)/python -m hack.release $(IMAGE) dist

e2e-image: setup ## Build the image with buildah, and run the in-cluster test on it (needs root)
	PYTHON=$(BIN)/python bash hack/e2e-image.sh $(ARGS)

e2e-kind: setup image ## Run the end-to-end tests against the image on kind (needs Docker)
	PYTHON=$(BIN)/python IMAGE=$(IMAGE) KIND_NODE_IMAGE=$(KIND_NODE_IMAGE) \
		bash tests/kind/run.sh $(ARGS)

lock: setup ## Update requirements.lock; ARGS=--upgrade takes the newest releases
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--custom-compile-command 'make lock' --output-file requirements.lock pyproject.toml $(ARGS)
