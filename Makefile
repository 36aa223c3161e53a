# `make run` and `make test` each do all their own set-up. Pass options as: make run ARGS="--profile smoke"
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin
# Trust the system's certificates, as pip does, so that a company's package mirror works.
export UV_SYSTEM_CERTS ?= 1

.PHONY: run test test-slow lint install java

run: install java
	$(BIN)/ratchet run $(ARGS)

test: install java
	$(BIN)/pytest -m "not slow" $(ARGS)

# Real servers, installs outside the checkout, and the official ALFWorld engine.
test-slow: EXTRAS = --extra alfworld
test-slow: install java
	UV=$(abspath $(UV)) $(BIN)/pytest -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(UV)
	@test -x $(BIN)/ratchet || echo "Installing into .venv: about 6 GB, once."
	$(UV) sync --frozen --inexact --quiet $(EXTRAS)

.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || (python3 -m venv .tools && .tools/bin/pip install --quiet uv)

java:
	@infra/install-java.sh
