# `make run` and `make test` each do all their own set-up. Pass options as: make run ARGS="--profile smoke"
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin
WITH_VENV := PATH="$$PWD/$(BIN):$$PATH"
# Trust the system's certificates, as pip does, so that a company's package mirror works.
export UV_SYSTEM_CERTS ?= 1
PYTEST := $(BIN)/pytest --durations 15
SLOW_EXTRAS := --extra bench --extra cluster --extra datasets --extra lm-eval --extra reasoning-gym --extra s3 --extra postgres

.PHONY: run repro study study-page services test test-slow fetch-slow compile-tests lint install java

run: install java
	$(BIN)/ratchet run $(ARGS)

# DVC's stages call `ratchet` by name.
repro: install java
	$(BIN)/ratchet data sample --missing
	$(WITH_VENV) DVC_NO_ANALYTICS=1 dvc repro $(ARGS)

# Hours. It runs only what study/results lacks, so to reproduce it all give ARGS="--results DIR".
study: install java
	$(BIN)/python -m study run $(ARGS)

study-page: install
	$(BIN)/python -m study page $(ARGS)

# Postgres, S3, MLflow, Prefect and a worker, without Docker, until Ctrl-C.
services: EXTRAS = --extra s3 --extra postgres
services: install java
	@infra/install-services.sh postgres seaweedfs
	@$(WITH_VENV) infra/start-local.sh

test: install java
	$(PYTEST) --numprocesses 2 -m "not slow" $(ARGS)

# Real servers, installs outside the checkout, and the official ALFWorld engine. They wait a lot, hence three at once.
test-slow: EXTRAS = $(SLOW_EXTRAS)
test-slow: install java
	@infra/install-services.sh
	UV=$(abspath $(UV)) $(PYTEST) --numprocesses 3 -m slow $(ARGS)

# Downloads and builds what test-slow installs. It leaves .venv as it is, so `make test` still runs without the extras.
fetch-slow: $(UV)
	@infra/install-services.sh
	UV_PROJECT_ENVIRONMENT=.tools/fetched $(UV) sync --frozen --quiet --no-install-project --no-compile-bytecode $(SLOW_EXTRAS)
	rm -rf .tools/fetched

# Leaves the bytecode of what the tests import, which each of their processes would otherwise compile at the same time.
compile-tests: install
	$(BIN)/pytest --collect-only -qq >/dev/null || echo "The tests cannot be collected. make test will say why."

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(UV)
	@test -x $(BIN)/ratchet || echo "Installing into .venv: about 6 GB, once."
	$(UV) sync --frozen --inexact --quiet $(EXTRAS) $(SYNC_FLAGS)

.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || (python3 -m venv .tools && .tools/bin/pip install --quiet uv)

java:
	@infra/install-java.sh
