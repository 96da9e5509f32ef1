# `make sanitize` and `make coverage`: see docs/checks.md. ONLY is a pattern for the tests' titles.
# A recipe that starts with `+$(ASAN_MAKE)` makes targets in $(ASAN), where AddressSanitizer and
# UndefinedBehaviorSanitizer watch, lines are counted and libFuzzer can steer.
ASAN := $(BUILD)/asan
ASAN_MAKE = $(MAKE) -j$(JOBS) BUILD=$(ASAN) SANITIZER=address TENLANE_BLIS=require
TSAN := $(BUILD)/tsan
TSAN_MAKE = $(MAKE) -j$(JOBS) BUILD=$(TSAN) SANITIZER=thread TENLANE_BLIS=require PLAIN=$(BUILD)

# ThreadSanitizer sees no access wider than 16 bytes, so these kernels come from the plain build.
WIDE_KERNELS := $(foreach target,avx2 avx512,$(filter %_$(target)_32.o %_$(target)_64.o,$(OBJECTS)))

.PHONY: sanitize sanitize-address sanitize-thread asan-library
sanitize: sanitize-address sanitize-thread

asan-library:
	@+$(ASAN_MAKE) $(ASAN)/libtenlane.a

sanitize-address:
	@+$(ASAN_MAKE) $(ASAN)/tests/sanitized
	@JOBS=$(JOBS) ONLY='$(ONLY)' tests/sanitize/run.sh address $(ASAN)

sanitize-thread:
	@$(if $(WIDE_KERNELS),$(MAKE) -s -j$(JOBS) $(WIDE_KERNELS))
	@+$(TSAN_MAKE) $(TSAN)/tests/sanitized
	@JOBS=$(JOBS) ONLY='$(ONLY)' tests/sanitize/run.sh thread $(TSAN)

ifdef SANITIZER
override CC := clang
override CFLAGS := -O1 -gline-tables-only -fno-omit-frame-pointer
# Inlined and unrolled with the checks in them, some kernels take minutes to compile.
KERNEL_FLAGS := -Dalways_inline=noinline '-D_Pragma(text)=' -Wno-builtin-macro-redefined

$(BUILD)/obj/standin/%.o: COMPILE += -Wno-gnu-zero-variadic-macro-arguments
$(BUILD)/tests/sanitized: $(patsubst %.c,$(BUILD)/obj/standin/%.o,tests/standin/runner.c \
                            tests/sanitize/planted.c tests/problems/plain/scenarios.c $(SUITES)) \
                          $(SUPPORT:$(BUILD)/obj/%=$(BUILD)/obj/standin/%) $(BUILD)/libtenlane.a \
                          | $(BUILD)/tenlane-shm $(BUILD)/tests/problems/scenario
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
$(BUILD)/tests/sanitized: $(BUILD)/obj/standin/tests/sanitize/fork.o
endif

ifeq ($(SANITIZER),thread)
override CFLAGS += -fsanitize=thread
$(WIDE_KERNELS): $(BUILD)/%: $(PLAIN)/%
	@mkdir -p $(@D) && cp $< $@
endif
