# Compiling and linking suites with the minimal test runner in place of Criterion.
LINK_STANDIN = mkdir -p $(@D) && $(LINK) $(TEST_LDFLAGS) -o $@ \
               $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

# An assertion needs no message, which -Wpedantic objects to.
$(BUILD)/obj/standin/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (minimal runner)"
	@$(COMPILE) -Wno-pedantic -Itests -Itests/platforms/standin -c $< -o $@

# Every suite in one program, for a C library that Criterion is not built for.
$(BUILD)/tests/platforms/standin/suites: $(patsubst %.c,$(BUILD)/obj/standin/%.o,tests/platforms/standin/runner.c \
                                 tests/unit/problems/plain/scenarios.c $(SUITES) $(wildcard tests/support/*.c)) \
                               $(BUILD)/libtenlane.a | $(COMMANDS) $(BUILD)/tests/unit/problems/scenario
	@$(LINK_STANDIN)

# The two long checks of other builds: see docs/internals/builds.md. ONLY is a pattern for the tests' titles.
ALL_SUITES := tests/platforms/standin/suites
RUN_STANDIN = JOBS=$(JOBS) ONLY='$(ONLY)' tests/platforms/standin/run.sh
HOSTILE_FLAGS := -Ofast -ffast-math -ffinite-math-only -funsafe-math-optimizations -ffp-contract=fast \
                 -flto=auto

.PHONY: test-musl test-flags test-flags-gcc test-flags-clang
test-musl:
	@$(MAKE) -j$(JOBS) BUILD=$(BUILD)/musl CC=musl-gcc LDFLAGS=-static $(BUILD)/musl/$(ALL_SUITES)
	@$(RUN_STANDIN) "with musl" $(BUILD)/musl/$(ALL_SUITES)

test-flags: test-flags-gcc test-flags-clang
test-flags-gcc test-flags-clang: test-flags-%:
	@$(MAKE) -j$(JOBS) BUILD=$(BUILD)/flags-$* CC=$* CFLAGS='$(HOSTILE_FLAGS)' \
	    libraries $(BUILD)/flags-$*/$(ALL_SUITES)
	@$(RUN_STANDIN) "with $* $(HOSTILE_FLAGS)" $(BUILD)/flags-$*/$(ALL_SUITES)
