# Builds under sanitizers. A recipe that starts with `+$(ASAN_MAKE)` makes targets in $(ASAN), where
# AddressSanitizer and UndefinedBehaviorSanitizer watch, lines are counted and libFuzzer can steer.
ASAN := $(BUILD)/asan
ASAN_MAKE = $(MAKE) -j$(JOBS) BUILD=$(ASAN) SANITIZER=address TENLANE_BLIS=require

ifdef SANITIZER
override CC := clang
override CFLAGS := -O1 -gline-tables-only -fno-omit-frame-pointer
# With the checks in them, the unrolled kernels take minutes each to optimise.
KERNEL_FLAGS := -O0
endif

ifeq ($(SANITIZER),address)
override CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all
# Counts are kept only where LLVM_PROFILE_FILE says.
LINE_COUNTS := -fprofile-instr-generate=/dev/null -fcoverage-mapping \
               -mllvm -runtime-counter-relocation
override LDFLAGS += -fprofile-instr-generate=/dev/null
$(BUILD)/obj/src/%.o: COMPILE += $(LINE_COUNTS)
$(filter-out $(BUILD)/obj/src/kernels/%,$(OBJECTS)): COMPILE += -fsanitize=fuzzer-no-link
endif

.PHONY: asan-library
asan-library:
	@+$(ASAN_MAKE) $(ASAN)/libtenlane.a
