# `make sanitize` and `make coverage`: see docs/internals/checks.md. ONLY is a pattern for the tests' titles.
# A recipe that starts with `+$(ASAN_MAKE)` makes targets in $(ASAN), where AddressSanitizer and
# UndefinedBehaviorSanitizer are on, with line coverage and the instrumentation that guides libFuzzer.
ASAN := $(BUILD)/asan
ASAN_MAKE = $(MAKE) -j$(JOBS) BUILD=$(ASAN) SANITIZER=address TENLANE_BLIS=require
TSAN := $(BUILD)/tsan
TSAN_MAKE = $(MAKE) -j$(JOBS) BUILD=$(TSAN) SANITIZER=thread TENLANE_BLIS=require PLAIN=$(BUILD)

# ThreadSanitizer sees no access wider than 16 bytes, so these kernels come from the plain build.
WIDE_KERNELS := $(foreach target,avx2 avx512,$(filter %_$(target)_32.o %_$(target)_64.o,$(OBJECTS)))

LEAST_COVERAGE := 90
SANITIZE = JOBS=$(JOBS) ONLY='$(ONLY)' tests/robustness/sanitize/run.sh

.PHONY: sanitize sanitize-short coverage asan-programs tsan-programs \
        sanitize-address sanitize-thread sanitize-address-short sanitize-thread-short
sanitize: sanitize-address sanitize-thread
sanitize-short: sanitize-address-short sanitize-thread-short

asan-programs:
	@+$(ASAN_MAKE) $(ASAN)/tests/sanitized $(ASAN)/tests/sanitized-faults

tsan-programs:
	@$(if $(WIDE_KERNELS),$(MAKE) -s -j$(JOBS) $(WIDE_KERNELS))
	@+$(TSAN_MAKE) SUITES='$(TSAN_SUITES)' $(TSAN)/tests/sanitized

# The short run has the suites in which threads share state. The operations' threads share none.
TSAN_SUITES = $(SUITES)
sanitize-thread-short: TSAN_SUITES = $(wildcard $(patsubst %,tests/unit/%/*.c,core problems shm))

sanitize-address sanitize-address-short: asan-programs
	@$(SANITIZE) $(ASAN) $(subst -, ,$(@:sanitize-%=%))

sanitize-thread sanitize-thread-short: tsan-programs
	@$(SANITIZE) $(TSAN) $(subst -, ,$(@:sanitize-%=%))

# On another architecture, this source is empty.
EMPTY_SOURCES := $(if $(filter aarch64,$(MACHINE_ARCH)),,src/os/linux/arm_features.c)

coverage: sanitize-address-short
	@tests/robustness/sanitize/coverage.sh $(ASAN) $(LEAST_COVERAGE) \
	    $(filter-out $(EMPTY_SOURCES),$(SOURCES)) $(wildcard src/tool/*.c src/tool/*/*.c)

ifdef SANITIZER
override CC := $(or $(shell tests/robustness/sanitize/compiler.sh),$(error There is no compiler to sanitize with))
override CFLAGS := -O1 -gline-tables-only -fno-omit-frame-pointer
# Inlined and unrolled with the checks in them, some kernels take minutes to compile.
KERNEL_FLAGS := -Dalways_inline=noinline '-D_Pragma(text)=' -Wno-builtin-macro-redefined

SANITIZED_OBJECTS = $(patsubst %.c,$(BUILD)/obj/standin/%.o,tests/platforms/standin/runner.c $(1) \
                      $(wildcard tests/support/*.c))
$(BUILD)/tests/sanitized: $(call SANITIZED_OBJECTS,tests/robustness/sanitize/planted.c \
                            tests/unit/problems/plain/scenarios.c $(SUITES)) \
                          | $(COMMANDS) $(BUILD)/tests/unit/problems/scenario
$(BUILD)/obj/tests/robustness/sanitize/fork.o: COMPILE += -fno-sanitize=all
$(BUILD)/tests/sanitized: $(BUILD)/obj/tests/robustness/sanitize/fork.o
$(BUILD)/tests/sanitized: private TEST_LDFLAGS += -Wl,--wrap=fork,--wrap=free,--wrap=pthread_create
$(BUILD)/tests/sanitized-faults: $(call SANITIZED_OBJECTS,$(wildcard tests/robustness/faults/*.c))
$(BUILD)/tests/sanitized-faults: private TEST_LDFLAGS += $(WRAPPED:%=-Wl,--wrap=%)
$(BUILD)/tests/sanitized $(BUILD)/tests/sanitized-faults: $(BUILD)/libtenlane.a
	@$(LINK_STANDIN)
endif

ifeq ($(SANITIZER),address)
override CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all
# Counts are kept only where LLVM_PROFILE_FILE says. They go straight to that file, so a child that
# is killed keeps its own. A static function is known by its object's name, to tell tables apart.
override LDFLAGS += -fprofile-instr-generate=/dev/null
$(BUILD)/obj/src/%.o: COMPILE += -fprofile-instr-generate=/dev/null -fcoverage-mapping \
    -mllvm -runtime-counter-relocation -Xclang -main-file-name -Xclang $(@:$(BUILD)/obj/%=%)
$(filter-out $(BUILD)/obj/src/kernels/%,$(OBJECTS)): COMPILE += -fsanitize=fuzzer-no-link
endif

ifeq ($(SANITIZER),thread)
override CFLAGS += -fsanitize=thread
$(WIDE_KERNELS): $(BUILD)/%: $(PLAIN)/%
	@mkdir -p $(@D) && cp $< $@
endif
