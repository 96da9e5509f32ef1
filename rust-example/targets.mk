# The example program. docs/examples.md and docs/internals/numerics.md describe these targets.
EXAMPLE := --release --locked --manifest-path rust-example/Cargo.toml
SILERO := build/models/silero_vad

.PHONY: demo example silero-vad test-example test-example-inputs test-resume models onnx-models
TEST_TARGETS += test-example

demo:
	$(CARGO) run $(EXAMPLE) -- demo

test-example:
	$(CARGO) test $(EXAMPLE)

# Kills `train` KILLS times, at moments that SEED picks.
test-resume:
	$(CARGO) test $(EXAMPLE) --test train -- --ignored --nocapture

# Unoptimised, because the download client's crates take minutes to build.
test-example-inputs:
	$(CARGO) test $(filter-out --release,$(EXAMPLE)) --features full --test inputs
	$(CARGO) test $(filter-out --release,$(EXAMPLE)) --features full --doc Recipes

# Copied, because the next build without the features replaces Cargo's own file.
example:
	$(CARGO) build $(EXAMPLE) --features full
	install -D "$${CARGO_TARGET_DIR:-build/cargo}/release/rust-example" build/rust-example

silero-vad: $(SILERO)

$(SILERO):
	python3 -m pip install --quiet --no-deps --no-compile --target $(@D) silero-vad==6.3

onnx-models: $(SILERO)
	@$(MAKE) -j$(JOBS) $(BUILD)/tenlane-model
	"$$(tests/scripts/python.sh)" tests/reference/models/exports.py build/models
	"$$(tests/scripts/python.sh)" tests/reference/models/agreement.py $(BUILD)/tenlane-model build/models

models: $(SILERO) onnx-models
	"$$(tests/scripts/python.sh)" tests/reference/models/originals.py build/models
	tests/scripts/gguf.sh
	"$$(tests/scripts/python.sh)" tests/reference/models/llama.py build/models "$$(tests/scripts/llama-cpp.sh)"
	$(CARGO) test $(EXAMPLE) --features full --no-fail-fast -- --include-ignored --nocapture
	"$$(tests/scripts/python.sh)" tests/reference/models/tiny.py "$${CARGO_TARGET_DIR:-build/cargo}/tmp/tiny"

PERPLEXITY_TEXT ?= /usr/share/common-licenses/GPL-3
PERPLEXITY_TYPES := q8_0 q5_k_m q4_k_m q4_0

.PHONY: perplexity
perplexity:
	tests/scripts/gguf.sh smollm2 HuggingFaceTB/SmolLM2-135M-Instruct $(PERPLEXITY_TYPES)
	$(CARGO) build $(EXAMPLE) --example perplexity
	python3 tests/reference/models/perplexity.py "$$(tests/scripts/llama-cpp.sh)/bin/llama-perplexity" \
	    "$${CARGO_TARGET_DIR:-build/cargo}/release/examples/perplexity" $(PERPLEXITY_TEXT) \
	    $(patsubst %,build/models/smollm2-%.gguf,f16 $(PERPLEXITY_TYPES))
