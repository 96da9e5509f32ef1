# `make chaos` kills 10,000 processes, with a new seed unless given SEED. `make test` kills 160.
KILLS ?= 10000
PLAIN_SUPPORT := $(BUILD)/obj/tests/support/process.o $(BUILD)/obj/tests/support/sharing.o
LINK_PLAIN = mkdir -p $(@D) && $(LINK) -o $@ $^ $(LIBS)

$(BUILD)/tests/chaos/chaos: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/chaos/*.c)) \
                            $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

.PHONY: chaos test-chaos
chaos: $(BUILD)/tests/chaos/chaos
	$< $(KILLS) $(SEED)

test-chaos: $(BUILD)/tests/chaos/chaos
	$< 160 1

TEST_TARGETS += test-chaos
