# The model checker. docs/internals/checks.md describes these targets.
MODEL_CHECK = python3 tests/robustness/models/check.py $(BUILD)/spin --jobs $(JOBS) $(ONLY)

.PHONY: model-check model-check-short
model-check:
	@$(MODEL_CHECK)

model-check-short:
	@$(MODEL_CHECK) --short
