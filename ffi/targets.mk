# The Rust crates. docs/internals/builds.md describes these targets.
FFI := --locked --manifest-path ffi/Cargo.toml
TEST_FFI = TENLANE_BLIS=require $(CARGO) test $(FFI) --all-features
BINDINGS := ffi/tenlane-sys/src/bindings.rs

.PHONY: bindings check-rust test-rust test-same-bits soundness
TEST_TARGETS += check-rust test-rust test-same-bits soundness

$(BUILD)/bindings.rs: FORCE
	@mkdir -p $(@D)
	@$(CARGO) run --quiet $(FFI) -p tenlane-generate -- include/tenlane.h > $@

bindings: $(BUILD)/bindings.rs
	cmp -s $< $(BINDINGS) || cp $< $(BINDINGS)

check-rust: $(BUILD)/bindings.rs
	@ffi/check.sh $<
	RUSTDOCFLAGS=-Dwarnings TENLANE_BLIS=require $(CARGO) doc --quiet $(FFI) --all-features --no-deps

test-rust:
	$(TEST_FFI)

soundness:
	$(TEST_FFI) --quiet --test refused
	TENLANE_BLIS=require ffi/refused.sh $(CARGO) rustc $(FFI) --all-features
	$(TEST_FFI) --quiet --test api soundness::

test-same-bits:
	ffi/same-bits.sh 50 env $(TEST_FFI)
