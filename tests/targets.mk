# The Criterion suites, `make test` and the linters. Each longer check has its own targets.mk.
.PHONY: setup test test-c check-archive lint format

# All suites are in one program. `make build/tests/unit/ops/matmul` builds one file alone.
SUITES := $(wildcard tests/unit/*/*.c tests/release/interface/*.c)
SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/support/*.c))
LINK_TEST = mkdir -p $(@D) && $(LINK) $(TEST_LDFLAGS) -o $@ \
            $(filter %.o,$^) $(BUILD)/libtenlane.a -lcriterion $(LIBS)

$(BUILD)/obj/tests/%.o: BASE_FLAGS += -Itests

$(BUILD)/tests/criterion: $(SUITES:%.c=$(BUILD)/obj/%.o) $(SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_TEST)

$(SUITES:%.c=$(BUILD)/%): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_TEST)

$(BUILD)/tests/criterion $(filter $(BUILD)/tests/unit/tool/%,$(SUITES:%.c=$(BUILD)/%)): | $(COMMANDS)

# The parts of `make test`. Other targets.mk files add to them.
TEST_TARGETS := check-archive test-c
include $(wildcard tests/support/targets.mk tests/bench/targets.mk tests/*/*/targets.mk)

setup:
	@tests/scripts/setup.sh

test:
	@set -e; for target in $(TEST_TARGETS); do $(MAKE) TENLANE_BLIS=require $$target; done

test-c:
	@$(MAKE) -j$(JOBS) $(BUILD)/tests/criterion
	$(BUILD)/tests/criterion

check-archive: all
	tests/scripts/check-archive.sh $(BUILD)/libtenlane.a

lint:
	@tests/scripts/lint.sh

format:
	@tests/scripts/lint.sh --fix
