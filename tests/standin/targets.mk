# Compiling and linking suites against the stand-in for Criterion.
LINK_STANDIN = mkdir -p $(@D) && $(CC) $(CFLAGS) $(LDFLAGS) $(TEST_LDFLAGS) -o $@ \
               $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

$(BUILD)/obj/standin/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $< (stand-in)"
	@$(COMPILE) -Itests -Itests/standin -c $< -o $@
