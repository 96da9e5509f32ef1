# `make onnx-conformance SUITE=FOLDER` runs ONNX's node tests, and `make onnx-oracle` compares random
# nodes with ONNX Runtime. ONLY picks tests or families, as in ONLY='Conv Resize:17'.
.PHONY: onnx-conformance onnx-oracle
CONFORMANCE := $(BUILD)/tests/reference/onnx/conformance

$(CONFORMANCE): $(BUILD)/obj/tests/reference/onnx/conformance.o $(BUILD)/obj/tests/support/protobuf.o \
                $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

onnx-conformance: export SUITE := $(SUITE)
onnx-conformance:
	@$(MAKE) -j$(JOBS) $(CONFORMANCE)
	@$(CONFORMANCE) "$$SUITE" $(ONLY)

onnx-oracle:
	@$(MAKE) -j$(JOBS) $(BUILD)/libtenlane.so
	@python=$$(tests/scripts/python.sh) && PYTHONPATH=tests/reference/oracle "$$python" \
	    tests/reference/onnx/differential.py $(BUILD)/libtenlane.so $(if $(CASES),--cases $(CASES)) $(ONLY)
