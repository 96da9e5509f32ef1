# The kill tests. docs/internals/checks.md describes these targets.
KILLS ?= 10000
CHAOS := $(BUILD)/tests/robustness/chaos/chaos

$(CHAOS): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/robustness/chaos/*.c) tests/support/mounts.c \
                                          tests/support/ragged.c) \
          $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

.PHONY: chaos chaos-overlayfs test-chaos
chaos: $(CHAOS)
	$< tmpfs $(KILLS) $(JOBS) $(or $(SEED),random) $(ONLY)

chaos-overlayfs: $(CHAOS)
	$< overlayfs $(KILLS) $(JOBS) $(or $(SEED),random) $(ONLY)

test-chaos: $(CHAOS)
	$< tmpfs 360 $(JOBS) 1

TEST_TARGETS += test-chaos
