# `make oracle-graph` compares the `graph` example with its PyTorch twin. GRAPH has its arguments.
.PHONY: oracle-graph

oracle-graph:
	@python=$$(tests/scripts/python.sh) && "$$python" -B tests/reference/graph/main.py \
	    $(CARGO) run --quiet $(EXAMPLE) -- graph $(GRAPH)
