# `make oracle` compares every operation and its gradient with PyTorch. ONLY picks families, operations
# or cases, as in ONLY='norms sort:17 softmax.grad'. `make oracle-record` rewrites what
# tests/unit/ops/pytorch.c replays, for the families that ONLY touches.
.PHONY: oracle oracle-files oracle-record
ORACLE = python=$$(tests/scripts/python.sh) && "$$python" tests/reference/oracle/main.py --build $(BUILD)

$(BUILD)/tests/oracle-inside.so: $(BUILD)/obj/tests/reference/oracle/inside.o
	@mkdir -p $(@D)
	@$(LINK) -shared -o $@ $<

oracle: all $(BUILD)/tests/oracle-inside.so $(if $(ONLY),,oracle-files)
	@$(ORACLE) $(if $(CASES),--cases $(CASES)) $(ONLY)

oracle-files: all
	@python=$$(tests/scripts/python.sh) && "$$python" tests/reference/oracle/files.py $(BUILD)/libtenlane.so

oracle-record:
	@$(ORACLE) --record tests/reference/data $(ONLY)
