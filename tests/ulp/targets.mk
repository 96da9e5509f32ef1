# `make ulp` prints the table of docs/accuracy.md. `make ulp ONLY=tanh` does one function.
.PHONY: ulp
ulp: $(BUILD)/tests/ulp/measure
	$< $(ONLY)

$(BUILD)/obj/tests/ulp/measure.o: COMPILE += -O3 -march=native -fno-trapping-math

$(BUILD)/tests/ulp/measure: $(BUILD)/obj/tests/ulp/measure.o $(BUILD)/obj/tests/support/exact.o \
                            $(BUILD)/libtenlane.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBS)

.PHONY: convolution-error
convolution-error: $(BUILD)/obj/tests/ulp/convolution.o $(BUILD)/libtenlane.a
	@$(LINK) -o $(BUILD)/$@ $^ $(LIBS)
	@$(BUILD)/$@
