# Installing, and checking the bindings and packages as outsiders use them: see docs/building.md.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
VERSION := $(shell sed -n 's/^.define TL_VERSION_[A-Z]* //p' include/tenlane/base.h | paste -sd .)
SONAME := libtenlane.so.$(firstword $(subst ., ,$(VERSION)))

.PHONY: install package-setup package-test oracle-interchange

$(BUILD)/libtenlane.so: private override LDFLAGS += -Wl,-soname,$(SONAME)
$(BUILD)/libtenlane.so: tests/release/package/targets.mk

libraries: $(BUILD)/$(SONAME)
$(BUILD)/$(SONAME): $(BUILD)/libtenlane.so
	@ln -sf libtenlane.so $@

# Paths go through the environment, where the shell does not read them as code.
install: export PREFIX := $(PREFIX)
install: export LIBDIR := $(LIBDIR)
install: all
	@src/scripts/install.sh $(BUILD) $(VERSION) $(SONAME) $(LIBS)

package-setup:
	@tests/scripts/setup.sh --package

package-test:
	@+BUILD=$(BUILD) WARNINGS='$(WARNINGS)' tests/release/package/run.sh $(ONLY)

oracle: $(if $(ONLY),,oracle-interchange)
oracle-interchange: all
	@python=$$(tests/scripts/python.sh) && "$$python" tests/release/package/pytorch.py $(BUILD) \
	    env TENLANE_BLIS=require $(CARGO) run --quiet $(FFI) --all-features --example share_with_python
