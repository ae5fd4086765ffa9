.PHONY: bench

BOOSTING := catboost==1.2.10 lightgbm==4.7.0
PEER_INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check onnxruntime

$(VENV)/mosec/.peer: benchmarks/targets.mk | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(PEER_INSTALL) mosec==0.9.8 orjson $(BOOSTING)
	touch $@

# MLServer runs on no Python after 3.12.
$(VENV)/mlserver/.peer: benchmarks/targets.mk | $(BIN)/python
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge python=3.12 pip
	$(PEER_INSTALL) mlserver==1.7.1
	touch $@

$(VENV)/.boosting: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt $(BOOSTING)
	touch $@

bench: $(VENV)/.boosting $(VENV)/mosec/.peer $(VENV)/mlserver/.peer
	$(BIN)/python -m benchmarks.serving $(if $(TABLES),--tables $(TABLES)) $(ARGS)

.PHONY: bench-quality bench-scale

bench-quality: $(VENV)/.boosting
	$(BIN)/python -m benchmarks.quality $(TABLES) $(ARGS)

bench-scale: $(VENV)/.dev
	$(BIN)/python -m benchmarks.scale $(ARGS)

.PHONY: bench-swaps bench-python

bench-swaps: $(VENV)/.dev
	$(BIN)/python -m benchmarks.swaps $(ARGS)

bench-python: $(VENV)/.dev
	$(BIN)/python -m benchmarks.python_api $(TABLES) $(ARGS)

.PHONY: bench-breadth bench-gpu bench-gpu-serving

bench-breadth: $(VENV)/.dev
	$(BIN)/python -m benchmarks.breadth $(TABLES) $(ARGS)

bench-gpu: $(VENV)/.dev
	$(INSTALL) '.[gpu]'
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench-gpu-serving: $(VENV)/.dev
	$(INSTALL) '.[gpu]'
	$(BIN)/python -m benchmarks.gpu_serving $(ARGS)

.PHONY: bench-outcomes bench-retraining

bench-outcomes: $(VENV)/.dev
	$(BIN)/python -m benchmarks.outcomes $(ARGS)

bench-retraining: $(VENV)/.dev
	$(BIN)/python -m benchmarks.retraining $(ARGS)
