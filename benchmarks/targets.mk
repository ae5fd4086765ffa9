.PHONY: bench

bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.serving $(ARGS)

.PHONY: bench-quality bench-scale

bench-quality: $(VENV)/.dev
	$(BIN)/python -m benchmarks.quality $(TABLES) $(ARGS)

bench-scale: $(VENV)/.dev
	$(BIN)/python -m benchmarks.scale $(ARGS)
