# `make faults` makes every allocation and system call of every public function fail in turn.
FAULTS := $(BUILD)/tests/robustness/faults/faults
WRAPPED = $(shell sed -n 's/^WRAP.[^,]*, \([a-z_]*\),.*/\1/p' tests/robustness/faults/inject.c)

$(FAULTS): private TEST_LDFLAGS += $(WRAPPED:%=-Wl,--wrap=%)
$(FAULTS): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/robustness/faults/*.c)) $(SUPPORT) \
           $(BUILD)/libtenlane.a
	@$(LINK_TEST)

.PHONY: faults
faults:
	@tests/robustness/faults/check-cases.sh
	@$(MAKE) -j$(JOBS) $(FAULTS)
	$(FAULTS)
