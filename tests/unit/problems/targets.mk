# The scenarios of plain/ are linked into the suite, and into a program of their own, which the suite
# spawns.
SCENARIOS := $(BUILD)/obj/tests/unit/problems/plain/scenarios.o

$(BUILD)/tests/unit/problems/scenario: $(BUILD)/obj/tests/unit/problems/plain/main.o $(SCENARIOS) \
                                  $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

$(BUILD)/tests/criterion $(BUILD)/tests/unit/problems/problems: $(SCENARIOS) \
                                                           | $(BUILD)/tests/unit/problems/scenario
