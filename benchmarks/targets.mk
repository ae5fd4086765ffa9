.PHONY: bench

bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.serving $(ARGS)

.PHONY: bench-quality bench-scale

bench-quality: $(VENV)/.dev
	$(BIN)/python -m benchmarks.quality $(TABLES) $(ARGS)

bench-scale: $(VENV)/.dev
	$(BIN)/python -m benchmarks.scale $(ARGS)

.PHONY: bench-swaps stress fuzz

bench-swaps: $(VENV)/.dev
	$(BIN)/python -m benchmarks.swaps $(ARGS)

stress: $(VENV)/.dev
	$(BIN)/python -m benchmarks.stress $(ARGS)

fuzz: $(VENV)/.dev
	$(INSTALL) '.[fuzz]'
	$(BIN)/python -m benchmarks.fuzz $(ARGS)
