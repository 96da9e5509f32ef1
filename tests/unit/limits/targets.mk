# `make test-growth` counts the work that bundles of 1,000 and 100,000 tensors take. The objects that
# count their basic blocks come before the library, and so take the place of its own.
GROWTH := $(BUILD)/tests/unit/limits/growth
COUNTING := $(patsubst %.c,$(BUILD)/obj/counting/%.o,src/tensor/bundle.c \
              $(wildcard src/core/*.c src/io/*.c src/shm/segment/*.c))

$(BUILD)/obj/counting/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (counting)"
	@$(COMPILE) -O1 -g0 -fsanitize-coverage=trace-pc -c $< -o $@

$(GROWTH): $(BUILD)/obj/tests/unit/limits/growth/main.o $(COUNTING) $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

# The same for loading models of 500 and 10,000 nodes.
MODEL_GROWTH := $(BUILD)/tests/unit/limits/model_growth
MODEL_COUNTING := $(patsubst %.c,$(BUILD)/obj/counting/%.o,src/core/string_map.c src/onnx/model.c \
                    $(wildcard src/graph/*.c src/graph/passes/*.c src/runner/program/*.c))

$(MODEL_GROWTH): $(BUILD)/obj/tests/unit/limits/model_growth/main.o $(MODEL_COUNTING) \
                 $(BUILD)/obj/tests/support/protobuf.o $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

.PHONY: test-growth
TEST_TARGETS += test-growth
test-growth: $(GROWTH) $(MODEL_GROWTH)
	$(MODEL_GROWTH)
	@rm -rf $<-files && mkdir $<-files
	$< $<-files
	@rm -r $<-files

# `make test-resident` compares resident memory with the runtime's peak, and with a checkpoint's size.
RESIDENT := $(BUILD)/tests/unit/limits/resident
PACKING := $(BUILD)/tests/unit/limits/packing

$(RESIDENT) $(PACKING): $(BUILD)/%: $(BUILD)/obj/%/main.o $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

.PHONY: test-resident
TEST_TARGETS += test-resident
test-resident: $(RESIDENT) $(PACKING)
	$< 10000 16000000 40000
	$< 10000 1000000 4000
	$(PACKING) $(<D) private
	$(PACKING) $(<D) shared
