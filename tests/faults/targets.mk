# `make faults` makes every allocation and system call of every public function fail in turn.
FAULTS := $(BUILD)/tests/faults/faults
WRAPPED = $(shell sed -n 's/^WRAP.[^,]*, \([a-z_]*\),.*/\1/p' tests/faults/inject.c)

$(FAULTS): private TEST_LDFLAGS += $(WRAPPED:%=-Wl,--wrap=%)
$(FAULTS): $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/faults/*.c)) $(SUPPORT) \
           $(BUILD)/libtenlane.a
	@$(LINK_TEST)

.PHONY: faults
faults:
	@tests/faults/check-cases.sh
	@$(MAKE) -j$(JOBS) $(FAULTS)
	$(FAULTS)
