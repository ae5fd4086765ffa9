PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: serve test lint examples

serve: $(VENV)/.serve
	$(BIN)/denserve serve $(ARGS)

# Three processes keep two cores busy, since many tests wait for a server.
test: $(VENV)/.dev $(VENV)/kserve/.ready
	KSERVE_PYTHON=$(abspath $(VENV))/kserve/bin/python $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

examples: $(VENV)/.dev
	$(BIN)/python examples/make.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,s3,tracing,dev]'
	touch $@ $(VENV)/.serve

# KServe's client, for the tests. It pins older libraries than ours, so it gets an environment of its own.
# It claims no Python after 3.13, and works on 3.14.
$(VENV)/kserve/.ready: | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --ignore-requires-python kserve==0.21.0
	touch $@

include benchmarks/targets.mk tests/targets.mk
