# For test programs that run without Criterion.
PLAIN_SUPPORT := $(BUILD)/obj/tests/support/process.o $(BUILD)/obj/tests/support/sharing.o
LINK_PLAIN = mkdir -p $(@D) && $(LINK) -o $@ $^ $(LIBS)
