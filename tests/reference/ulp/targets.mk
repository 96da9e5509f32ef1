# `make ulp` prints the table of docs/accuracy.md. `make ulp ONLY=tanh` does one function.
.PHONY: ulp
ulp: $(BUILD)/tests/reference/ulp/measure
	$< $(ONLY)

$(BUILD)/obj/tests/reference/ulp/measure.o: COMPILE += -O3 -march=native -fno-trapping-math

$(BUILD)/tests/reference/ulp/measure: $(BUILD)/obj/tests/reference/ulp/measure.o $(BUILD)/obj/tests/support/exact.o \
                            $(BUILD)/libtenlane.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBS)

.PHONY: convolution-error
convolution-error: $(BUILD)/obj/tests/reference/ulp/convolution.o $(BUILD)/libtenlane.a
	@$(LINK) -o $(BUILD)/$@ $^ $(LIBS)
	@$(BUILD)/$@
