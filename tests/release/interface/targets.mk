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

# Release 1.0.0, built from Git, against this tree. It takes a minute or two, and is not in CI.
OLD_RELEASE := $(BUILD)/release-1.0.0
OLD_LIBRARY := $(OLD_RELEASE)/build/libtenlane.a

.PHONY: test-old-release
test-old-release: $(OLD_RELEASE)/against $(OLD_RELEASE)/peer $(OLD_RELEASE)/store
	@OLD_RELEASE='$(abspath $(OLD_RELEASE))' $< --jobs $(JOBS)

$(OLD_LIBRARY):
	@mkdir -p $(OLD_RELEASE)
	@git archive 18a64dd Makefile include src | tar -x -C $(OLD_RELEASE)
	@$(MAKE) -s -C $(OLD_RELEASE) -j$(JOBS) BUILD=build TENLANE_BLIS=off CFLAGS=-O0 \
	    KERNEL_FLAGS= FLAGS_portable= build/libtenlane.a > /dev/null

$(OLD_RELEASE)/peer: tests/release/interface/old/peer.c tests/support/any_kind.c $(OLD_LIBRARY)
$(OLD_RELEASE)/store: tests/release/interface/store/main.c $(OLD_LIBRARY)
$(OLD_RELEASE)/peer $(OLD_RELEASE)/store:
	@$(CC) -I$(OLD_RELEASE)/include -Itests -o $@ $^ $(LIBS)

$(OLD_RELEASE)/against: $(BUILD)/obj/tests/release/interface/old/against.o $(SUPPORT) \
                        $(BUILD)/libtenlane.a
	@$(LINK_TEST)
