# The README and docs/: their examples, links and names. docs/internals/checks.md describes it.
.PHONY: check-manual
TEST_TARGETS += check-manual

check-manual: all
	@CC='$(CC)' WARNINGS='$(WARNINGS)' python3 -B tests/release/manual/main.py $(BUILD)
