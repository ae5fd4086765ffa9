.PHONY: check-image

# Builds and runs the CPU image. For others: make check-image ARGS="cpu train gpu"
check-image:
	$(PYTHON) deploy/check_image.py $(ARGS)
