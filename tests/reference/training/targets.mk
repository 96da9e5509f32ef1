# `make oracle-training` compares whole runs of training, and each module's state, with PyTorch's.
.PHONY: oracle-training

oracle: $(if $(ONLY),,oracle-training)
oracle-training:
	@python=$$(tests/scripts/python.sh) && "$$python" -B tests/reference/training/main.py \
	    env $(TEST_FFI) --quiet --test runs -- --ignored
