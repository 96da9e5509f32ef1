# The Rust crates' part of the build.
FFI_CARGO = cd ffi && TENLANE_BLIS=require $(CARGO)
BINDINGS := ffi/tenlane-sys/src/bindings.rs
GENERATE = $(CARGO) run --quiet --locked --manifest-path ffi/Cargo.toml -p tenlane-generate -- \
           include/tenlane.h

.PHONY: bindings
bindings:
	@mkdir -p $(BUILD)
	$(GENERATE) > $(BUILD)/bindings.rs
	@cmp -s $(BUILD)/bindings.rs $(BINDINGS) || cp $(BUILD)/bindings.rs $(BINDINGS)
