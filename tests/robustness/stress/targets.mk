# The stress tests. docs/internals/checks.md describes these targets.
FORKS ?= 10000
SOAK_SECONDS ?= 600
RUNS ?= 200
STRESS := $(BUILD)/tests/robustness/stress/stress
STRESS_LINK = target.$(shell rustc -vV | sed -n 's/^host: //p').tenlane

# It links the Makefile's archive, which spares Cargo a second build of the C. Cargo cannot see that
# file change, so the program's source is touched.
$(STRESS): all
	@[ ! $(BUILD)/libtenlane.a -nt $@ ] || touch tests/robustness/stress/src/main.rs
	$(CARGO) build --quiet --locked --manifest-path tests/robustness/stress/Cargo.toml \
	    --config '$(STRESS_LINK).rustc-link-lib=["static:-bundle=tenlane"]' \
	    --config '$(STRESS_LINK).rustc-link-search=["native=$(abspath $(BUILD))"]'
	@install -D "$${CARGO_TARGET_DIR:-build/cargo}/debug/stress" $@

.PHONY: stress stress-forks stress-repeat stress-soak stress-short
stress:
	@$(MAKE) -j1 stress-forks stress-repeat stress-soak

stress-forks: $(STRESS)
	tests/robustness/stress/run.sh $< forks $(FORKS) $(SEED)

stress-soak: $(STRESS)
	tests/robustness/stress/run.sh $< soak $(SOAK_SECONDS) $(SEED)

stress-repeat:
	tests/robustness/stress/repeat.sh $(RUNS) env $(TEST_FFI)

stress-short:
	@$(MAKE) -j1 stress-forks stress-soak FORKS=300 SOAK_SECONDS=3 SEED=1
