# Checks of the headers, crates and installed files, used from outside the checkout.
.PHONY: package-setup package-test oracle-interchange

package-setup:
	@tests/scripts/setup.sh --package

package-test:
	@+BUILD=$(BUILD) WARNINGS='$(WARNINGS)' tests/release/package/run.sh $(ONLY)

oracle: $(if $(ONLY),,oracle-interchange)
oracle-interchange: all
	@python=$$(tests/scripts/python.sh) && PYTHONPATH=tests/release/manual TENLANE_BLIS=require \
	    "$$python" -B tests/release/package/pytorch.py $(BUILD)
