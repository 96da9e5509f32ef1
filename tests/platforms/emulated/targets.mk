# The kernel and operation suites on tables that this CPU may lack. docs/internals/builds.md describes
# these targets. ONLY is a pattern for the tests' titles, as in ONLY=conv/.
.PHONY: test-avx512 test-aarch64 test-no-avx
test-avx512 test-aarch64 test-no-avx:
	@MAKE='$(MAKE)' JOBS=$(JOBS) ONLY='$(ONLY)' tests/platforms/emulated/run.sh $(@:test-%=%) $(BUILD)

EMULATED := $(BUILD)/tests/platforms/emulated
STANDIN := $(patsubst %.c,$(BUILD)/obj/standin/%.o,tests/platforms/standin/runner.c \
             tests/unit/kernels/gemm.c $(wildcard tests/unit/tensor/*.c tests/unit/ops/*.c) \
             $(filter-out %/tape.c,$(wildcard tests/unit/train/*.c)))

# As an archive, so that only the helpers that these suites use are linked.
$(EMULATED)/support.a: $(SUPPORT:$(BUILD)/obj/%=$(BUILD)/obj/standin/%)
	@mkdir -p $(@D) && rm -f $@ && $(AR) qcs $@ $^

$(EMULATED)/suites: $(BUILD)/obj/standin/tests/unit/core/runtime.o
$(EMULATED)/avx512 $(EMULATED)/simde: $(BUILD)/obj/tests/platforms/emulated/avx512.o
$(EMULATED)/avx512 $(EMULATED)/simde: TEST_LDFLAGS += -Wl,--wrap=tl_os_detect_cpu,--wrap=tl_blis_family
$(EMULATED)/suites $(EMULATED)/avx512 $(EMULATED)/simde: $(STANDIN) $(EMULATED)/support.a \
                                                         $(BUILD)/libtenlane.a
	@$(LINK_STANDIN)

# These objects come before the library, and so take the place of its own. Clang does a 64-byte
# comparison as two halves, where gcc does it a lane at a time.
$(EMULATED)/simde: $(subst _avx512_,_simde_,$(filter %_avx512_32.o %_avx512_64.o,$(OBJECTS)))

$(EMULATED)/simde: $(BUILD)/obj/src/kernels/qgemm/qgemm.isa_emulated_vnni.o

$(BUILD)/obj/%_emulated_vnni.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (avx2 with emulated VNNI)"
	@clang $(BASE_FLAGS) $(FINAL_FLAGS) $(FLAGS_avx2) -O1 -MMD -MP \
	    -include tests/platforms/emulated/vnni.h -DTL_TARGET=avx2 -DTL_WIDTH=32 -c $< -o $@

define simde_rule
$(BUILD)/obj/%_simde_$(1).o: %.c
	@mkdir -p $$(@D)
	@echo "  CC $$< (avx512 through SIMDe, $(1)-bit)"
	@clang $(BASE_FLAGS) $(FINAL_FLAGS) $(FLAGS_avx2) -O1 -Wno-psabi -MMD -MP \
	    -include tests/platforms/emulated/simde.h -DTL_TARGET=avx512 -DTL_WIDTH=$(1) -c $$< -o $$@
endef
$(foreach width,32 64,$(eval $(call simde_rule,$(width))))
