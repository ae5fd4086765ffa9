.PHONY: bench

bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.serving $(ARGS)
