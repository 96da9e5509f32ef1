# The tenlane-shm command, which plain `make` builds and the suite in this folder runs.
$(BUILD)/tenlane-shm: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard src/tool/*.c)) $(BUILD)/libtenlane.a
	@$(LINK) -Wl,--gc-sections -o $@ $^ $(LIBS)

libraries: $(BUILD)/tenlane-shm
$(BUILD)/tests/criterion $(BUILD)/tests/unit/tool/command: | $(BUILD)/tenlane-shm
