# The scenarios of plain/ are linked into the suite, and into a program of their own, which the suite
# spawns. The two variables are from tests/chaos/targets.mk.
SCENARIOS := $(BUILD)/obj/tests/problems/plain/scenarios.o

$(BUILD)/tests/problems/scenario: $(BUILD)/obj/tests/problems/plain/main.o $(SCENARIOS) \
                                  $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

$(BUILD)/tests/criterion $(BUILD)/tests/problems/problems: $(SCENARIOS) \
                                                           | $(BUILD)/tests/problems/scenario
