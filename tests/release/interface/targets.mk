# The record of the released interface: see docs/compatibility.md.
INTERFACE = CC='$(CC)' CARGO='$(CARGO)' python3 -B tests/release/interface/main.py $(BUILD)
INTERFACE_SUITES := $(BUILD)/tests/release/interface/sizes $(BUILD)/tests/release/interface/stored

.PHONY: check-interface interface interface-record
TEST_TARGETS += check-interface

# `make test` runs the two suites with all the others.
check-interface: all
	@$(INTERFACE)

interface: check-interface $(INTERFACE_SUITES)
	@set -e; for suite in $(INTERFACE_SUITES); do $$suite; done

interface-record: all $(BUILD)/store-samples
	@$(INTERFACE) --record

$(BUILD)/store-samples: $(BUILD)/obj/tests/release/interface/store/main.o $(BUILD)/libtenlane.a
	@$(LINK) -o $@ $^ $(LIBS)
