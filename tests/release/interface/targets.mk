# The released interface. docs/internals/releasing.md describes these targets.
INTERFACE = CC='$(CC)' CARGO='$(CARGO)' python3 -B tests/release/interface/main.py
INTERFACE_SUITES := $(BUILD)/tests/release/interface/sizes $(BUILD)/tests/release/interface/stored

.PHONY: check-interface check-example-interface interface interface-record
TEST_TARGETS += check-interface

# `make test` runs the two suites with all the others.
check-interface: all
	@$(INTERFACE) check $(BUILD) c rust commands

# Not in `make test`, because the example's features take minutes to build.
test-example-inputs: check-example-interface
check-example-interface:
	@$(INTERFACE) check $(BUILD) example

interface: check-interface check-example-interface $(INTERFACE_SUITES)
	@set -e; for suite in $(INTERFACE_SUITES); do $$suite; done

interface-record: all $(BUILD)/store-samples
	@$(INTERFACE) record $(BUILD)

$(BUILD)/store-samples: $(BUILD)/obj/tests/release/interface/store/main.o $(BUILD)/libtenlane.a
	@$(LINK) -o $@ $^ $(LIBS)
