# `make` builds the two libraries. README.md lists the other targets. A folder of tests/ adds its
# own in a targets.mk.

BUILD ?= build
CFLAGS ?= -O2 -g
CARGO ?= cargo
MAKEFLAGS += --no-builtin-rules --no-print-directory
JOBS ?= $(shell nproc)

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
            -Wformat=2 -Wwrite-strings
BASE_FLAGS := -D_GNU_SOURCE -Iinclude -Isrc -fPIC -fno-semantic-interposition \
              -ffunction-sections -fdata-sections -pthread
# These follow the user's flags, and so overrule them. Results need IEEE 754 arithmetic (see
# src/kernels/ieee754.h), and an archive that any linker can read needs machine code.
FINAL_FLAGS := -std=c11 -ffp-contract=off -fno-fast-math -fno-math-errno -fno-lto
# -Ofast also lets the compiler invent stores, which race with other threads and processes.
NOT_OFAST = $(if $(filter -Ofast,$(lastword $(filter -O%,$(CC) $(CFLAGS) $(CPPFLAGS)))),-O3)
COMPILE = $(CC) $(BASE_FLAGS) $(TUNING) $(WARNINGS) $(CFLAGS) $(CPPFLAGS) $(NOT_OFAST) \
          $(FINAL_FLAGS) -MMD -MP
# These link crtfastmath.o, whose constructor has the whole process flush subnormal numbers to zero.
FLUSHING_FLAGS := -Ofast -ffast-math -funsafe-math-optimizations -ffp-model=% -mdaz-ftz
LINK = $(filter-out $(FLUSHING_FLAGS),$(CC) $(CFLAGS) $(LDFLAGS)) -fno-lto
LIBS := -pthread -lm

# clang takes its target as a flag.
MACHINE := $(shell $(CC) $(CFLAGS) $(CPPFLAGS) -dumpmachine)
ifneq ($(filter aarch64-%,$(MACHINE)),)
TARGETS := portable neon
# Outlined atomics would bring in a global and a constructor from the compiler's library.
BASE_FLAGS += -mno-outline-atomics
else
TARGETS := portable avx2 avx512
endif
# Few CPUs need the portable kernels, but every program builds and carries them.
FLAGS_portable := -O2
FLAGS_avx2 := -mavx2 -mfma -mf16c
FLAGS_avx512 := -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
KERNEL_FLAGS := -O3 -fno-trapping-math

ALL_SOURCES := $(sort $(shell find src -name '*.c'))
BY_ISA := $(filter %.isa.c,$(ALL_SOURCES))
BY_WIDTH := $(filter %.width.c,$(ALL_SOURCES))
SOURCES := $(filter-out src/tool/% $(BY_ISA) $(BY_WIDTH),$(ALL_SOURCES))
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach target,$(TARGETS), \
           $(patsubst %.c,$(BUILD)/obj/%_$(target)_32.o,$(BY_ISA) $(BY_WIDTH)) \
           $(BY_WIDTH:%.c=$(BUILD)/obj/%_$(target)_64.o))

# TENLANE_BLIS=require fails where there is no BLIS, and TENLANE_BLIS=off does not look.
ifneq ($(filter-out require off,$(TENLANE_BLIS)),)
$(error TENLANE_BLIS is "$(TENLANE_BLIS)", but must be `require`, `off` or unset)
endif
TAKE_BLIS = BLIS_DIR='$(BLIS_DIR)' src/scripts/blis.sh $(1) $(CC) $(CFLAGS) $(CPPFLAGS)
BLIS_FLAGS := $(if $(filter off,$(TENLANE_BLIS)),,$(shell $(call TAKE_BLIS,--find) 2>/dev/null))
ifneq ($(BLIS_FLAGS)$(filter require,$(TENLANE_BLIS)),)
OBJECTS += $(BUILD)/obj/blis_kernels.o
endif

.PHONY: all libraries setup test test-c check-archive lint format clean FORCE
all:
	@$(MAKE) -j$(JOBS) libraries

libraries: $(BUILD)/libtenlane.a $(BUILD)/libtenlane.so $(if $(BLIS_FLAGS),$(BUILD)/LICENSE.BLIS)

$(BUILD)/LICENSE.BLIS: docs/LICENSE.BLIS
	@mkdir -p $(@D)
	@cp $< $@

# An archive knows its members by file name alone, so `q` appends where `r` would replace.
$(BUILD)/libtenlane.a: $(OBJECTS)
	@rm -f $@
	@$(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/exports.map: $(wildcard include/tenlane/*.h) src/scripts/exports.sh
	@mkdir -p $(@D)
	@src/scripts/exports.sh $(filter %.h,$^) > $@

# LDFLAGS=-static is for programs. Here it would fail, or bring in a second C library.
$(BUILD)/libtenlane.so: $(BUILD)/libtenlane.a $(BUILD)/exports.map
	$(filter-out -static -static-pie,$(LINK)) -shared -o $@ -Wl,--version-script=$(BUILD)/exports.map \
	    -Wl,--whole-archive $< -Wl,--no-whole-archive $(LIBS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(COMPILE) -c $< -o $@

# This file changes when the choice of BLIS does, so that a build follows an installation.
$(BUILD)/obj/blis_choice: FORCE
	@mkdir -p $(@D)
	@echo '$(BLIS_FLAGS)' | cmp -s - $@ || echo '$(BLIS_FLAGS)' > $@

$(BUILD)/obj/blis_kernels.o: $(BUILD)/obj/blis_choice src/scripts/blis.sh
	@$(call TAKE_BLIS,$(@D)) > /dev/null

# Unoptimised, gcc emits blis.h's unused static functions, which call the rest of BLIS.
$(BUILD)/obj/src/kernels/gemm/blis.o: COMPILE += $(BLIS_FLAGS) -O2
$(BUILD)/obj/src/kernels/gemm/blis.o: $(BUILD)/obj/blis_choice $(filter %/blis_kernels.o,$(OBJECTS))

define kernel_rule
$(BUILD)/obj/%_$(1)_$(2).o: %.c
	@mkdir -p $$(@D)
	@echo "  CC $$< ($(1), $(2)-bit)"
	@$$(COMPILE) $$(KERNEL_FLAGS) $(FLAGS_$(1)) -DTL_TARGET=$(1) -DTL_WIDTH=$(2) -c $$< -o $$@
endef
$(foreach target,$(TARGETS),$(foreach width,32 64,$(eval $(call kernel_rule,$(target),$(width)))))

# The Criterion suites: all in one program, or one file alone as in `make build/tests/unit/ops/matmul`.
SUITES := $(wildcard tests/unit/*/*.c tests/release/interface/*.c)
SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/support/*.c))
LINK_TEST = mkdir -p $(@D) && $(LINK) $(TEST_LDFLAGS) -o $@ \
            $(filter %.o,$^) $(BUILD)/libtenlane.a -lcriterion $(LIBS)

$(BUILD)/obj/tests/%.o: BASE_FLAGS += -Itests

$(BUILD)/tests/criterion: $(SUITES:%.c=$(BUILD)/obj/%.o) $(SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_TEST)

$(SUITES:%.c=$(BUILD)/%): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_TEST)

# What a targets.mk can add to: the programs that the suites run, and the parts of `make test`.
TEST_PROGRAMS := $(BUILD)/tests/criterion
TEST_TARGETS := check-archive test-c
include $(wildcard tests/support/targets.mk tests/bench/targets.mk tests/*/*/targets.mk \
                   ffi/targets.mk rust-example/targets.mk)

# On x86, gcc would clear a small struct with `rep stos`, which costs a tenth of a small call.
# Those files may change the compiler, so this comes after them.
TUNING := $(shell $(CC) -mstringop-strategy=libcall -E - </dev/null >/dev/null 2>&1 && \
                  echo -mstringop-strategy=libcall)

setup:
	@tests/scripts/setup.sh

test:
	@set -e; for target in $(TEST_TARGETS); do $(MAKE) TENLANE_BLIS=require $$target; done

test-c:
	@$(MAKE) -j$(JOBS) $(TEST_PROGRAMS)
	$(BUILD)/tests/criterion

check-archive: all
	tests/scripts/check-archive.sh $(BUILD)/libtenlane.a

lint:
	@tests/scripts/lint.sh

format:
	@tests/scripts/lint.sh --fix

# For scripts that need the flags above.
print-%:
	@echo '$($*)'

clean:
	rm -rf $(BUILD)

.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
