# Compiling and linking suites against the stand-in for Criterion.
LINK_STANDIN = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) $(TEST_LDFLAGS) -o $@ \
               $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

$(BUILD)/obj/standin/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (stand-in)"
	@$(COMPILE) -Itests -Itests/standin -c $< -o $@

# Every suite in one program, for a C library that Criterion is not built for.
$(BUILD)/tests/standin/suites: $(patsubst %.c,$(BUILD)/obj/standin/%.o,tests/standin/runner.c \
                                 tests/problems/plain/scenarios.c $(SUITES) $(wildcard tests/support/*.c)) \
                               $(BUILD)/libtenlane.a | $(BUILD)/tenlane-shm $(BUILD)/tests/problems/scenario
	@$(LINK_STANDIN)
