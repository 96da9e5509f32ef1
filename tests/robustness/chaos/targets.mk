# `make chaos` kills 10,000 processes, with a new seed unless given SEED. `make test` kills 160.
KILLS ?= 10000

$(BUILD)/tests/robustness/chaos/chaos: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/robustness/chaos/*.c)) \
                            $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

.PHONY: chaos test-chaos
chaos: $(BUILD)/tests/robustness/chaos/chaos
	$< $(KILLS) $(SEED)

test-chaos: $(BUILD)/tests/robustness/chaos/chaos
	$< 160 1

TEST_TARGETS += test-chaos
