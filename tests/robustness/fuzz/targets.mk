# libFuzzer on the library, as docs/internals/checks.md describes. `make fuzz` gives each target, or each that
# ONLY names, SECONDS_EACH of CPU time. `make fuzz-short` runs each a fixed number of times.
SECONDS_EACH ?= 600
ALL_FUZZ_TARGETS := safetensors index gguf npy cgroup dlpack segment api onnx graph program
FUZZ_TARGETS := $(or $(ONLY),$(ALL_FUZZ_TARGETS))
FUZZ_OBJECTS = $(patsubst %,$(BUILD)/obj/tests/robustness/fuzz/%.o,$(1))
FUZZ_SCRIPT := $(patsubst tests/robustness/fuzz/%.c,%,$(wildcard tests/robustness/fuzz/script/*.c))
FUZZERS := $(patsubst %,$(BUILD)/tests/robustness/fuzz/%,$(ALL_FUZZ_TARGETS))

# The targets' own arithmetic is not under test, and checking it would double their build.
$(BUILD)/obj/tests/robustness/fuzz/%.o: COMPILE += -fno-sanitize=undefined

$(BUILD)/tests/robustness/fuzz/safetensors $(BUILD)/tests/robustness/fuzz/index \
    $(BUILD)/tests/robustness/fuzz/gguf: $(call FUZZ_OBJECTS,checkpoint)
ONNX_WRITER := $(patsubst %,$(BUILD)/obj/tests/support/%.o,protobuf onnx_text onnx_samples)
$(BUILD)/tests/robustness/fuzz/seeds: $(BUILD)/obj/tests/support/gguf.o $(ONNX_WRITER)
$(patsubst %,$(BUILD)/tests/robustness/fuzz/%,onnx graph program): $(call FUZZ_OBJECTS,choices models) $(ONNX_WRITER)
$(BUILD)/tests/robustness/fuzz/dlpack: $(call FUZZ_OBJECTS,choices)
$(BUILD)/tests/robustness/fuzz/segment $(BUILD)/tests/robustness/fuzz/api: $(call FUZZ_OBJECTS,choices $(FUZZ_SCRIPT))
$(BUILD)/tests/robustness/fuzz/segment $(BUILD)/tests/robustness/fuzz/api: \
    LIBS += -Wl,--wrap=tl_os_shared_map,--wrap=tl_os_shared_unmap
$(FUZZERS): LIBS += -fsanitize=fuzzer
$(FUZZERS) $(BUILD)/tests/robustness/fuzz/seeds: $(BUILD)/%: $(BUILD)/obj/%.o \
                                      $(call FUZZ_OBJECTS,fuzz digest) $(BUILD)/libtenlane.a
	@mkdir -p $(@D) && $(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

.PHONY: check-fuzz-calls fuzzers fuzz fuzz-short
TEST_TARGETS += check-fuzz-calls
check-fuzz-calls:
	@tests/robustness/fuzz/check-calls.sh

fuzzers:
	@+$(ASAN_MAKE) $(patsubst %,$(ASAN)/tests/robustness/fuzz/%,seeds $(FUZZ_TARGETS))

fuzz: fuzzers
	@tests/robustness/fuzz/run.sh $(ASAN)/tests/robustness/fuzz $(BUILD)/fuzz $(SECONDS_EACH) $(FUZZ_TARGETS)

fuzz-short: fuzzers
	@tests/robustness/fuzz/run.sh $(ASAN)/tests/robustness/fuzz $(BUILD)/fuzz short $(FUZZ_TARGETS)
