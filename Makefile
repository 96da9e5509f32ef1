# `make` builds the two libraries and the two commands, and `make install` installs them.
# Neither needs more than include/, src/ and the licences. README.md lists the other targets, which
# come from the targets.mk files of tests/, ffi/ and rust-example/.

BUILD ?= build
CFLAGS ?= -O2 -g
CARGO ?= cargo
MAKEFLAGS += --no-builtin-rules --no-print-directory
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

VERSION := $(shell sed -n 's/^.define TL_VERSION_[A-Z]* //p' include/tenlane/base.h | paste -sd .)
SONAME := libtenlane.so.$(firstword $(subst ., ,$(VERSION)))

# The target triple, as in x86_64-linux-gnu. clang takes its target as a flag.
MACHINE := $(shell $(CC) $(CFLAGS) $(CPPFLAGS) -dumpmachine)
MACHINE_ARCH := $(firstword $(subst -, ,$(MACHINE)))

include src/scripts/flags.txt
BASE_FLAGS += $(BASE_FLAGS_$(MACHINE_ARCH))
TARGETS := portable $(ISAS_$(MACHINE_ARCH))
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
            -Wformat=2 -Wwrite-strings $(WERROR)
# -Ofast also lets the compiler invent stores, which race with other threads and processes.
NOT_OFAST = $(if $(filter -Ofast,$(lastword $(filter -O%,$(CC) $(CFLAGS) $(CPPFLAGS)))),-O3)
COMPILE = $(CC) $(BASE_FLAGS) $(TUNING) $(WARNINGS) $(CFLAGS) $(CPPFLAGS) $(NOT_OFAST) \
          $(FINAL_FLAGS) -MMD -MP
# These link crtfastmath.o, whose constructor has the whole process flush subnormal numbers to zero.
FLUSHING_FLAGS := -Ofast -ffast-math -funsafe-math-optimizations -ffp-model=% -mdaz-ftz
LINK = $(filter-out $(FLUSHING_FLAGS),$(CC) $(CFLAGS) $(LDFLAGS)) -fno-lto
LIBS := -pthread -lm

# Of the folders of src/os/, the build takes posix/ and the one that the target triple names.
SYSTEM := $(strip $(foreach folder,$(notdir $(wildcard src/os/*)),$(findstring $(folder),$(MACHINE))))
ifeq ($(SYSTEM),)
$(if $(MACHINE),$(error src/os/ has no folder for $(MACHINE)))
endif
ALL_SOURCES := $(sort $(shell find src -name '*.c' ! -path 'src/os/*/*') \
                      $(wildcard src/os/posix/*.c src/os/$(SYSTEM)/*.c))
BY_ISA := $(filter %.isa.c,$(ALL_SOURCES))
BY_WIDTH := $(filter %.width.c,$(ALL_SOURCES))
SOURCES := $(filter-out src/tool/% $(BY_ISA) $(BY_WIDTH),$(ALL_SOURCES))
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach target,$(TARGETS), \
           $(patsubst %.c,$(BUILD)/obj/%_$(target)_32.o,$(BY_ISA) $(BY_WIDTH)) \
           $(BY_WIDTH:%.c=$(BUILD)/obj/%_$(target)_64.o))

# TENLANE_BLIS=require fails where there is no BLIS, and TENLANE_BLIS=off does not look.
ifneq ($(filter-out require off,$(TENLANE_BLIS)),)
$(error TENLANE_BLIS is "$(TENLANE_BLIS)", but must be `require`, `off` or unset)
endif
TAKE_BLIS = BLIS_DIR='$(BLIS_DIR)' src/scripts/blis.sh $(1) $(CC) $(CFLAGS) $(CPPFLAGS)
BLIS_FLAGS := $(if $(filter off,$(TENLANE_BLIS)),,$(shell $(call TAKE_BLIS,--find) 2>/dev/null))
ifneq ($(BLIS_FLAGS)$(filter require,$(TENLANE_BLIS)),)
OBJECTS += $(BUILD)/obj/blis_kernels.o
endif

COMMANDS := $(BUILD)/tenlane-shm $(BUILD)/tenlane-model

.PHONY: all libraries install clean FORCE
all:
	@$(MAKE) -j$(JOBS) libraries

libraries: $(BUILD)/libtenlane.a $(BUILD)/libtenlane.so $(BUILD)/$(SONAME) $(COMMANDS) \
           $(if $(BLIS_FLAGS),$(BUILD)/LICENSE.BLIS)

# Paths go through the environment, where the shell does not read them as code.
install: export PREFIX := $(PREFIX)
install: export LIBDIR := $(LIBDIR)
install: all
	@src/scripts/install.sh $(BUILD) $(VERSION) $(SONAME) $(LIBS)

$(BUILD)/LICENSE.BLIS: docs/LICENSE.BLIS
	@mkdir -p $(@D)
	@cp $< $@

# An archive knows its members by file name alone, so `q` appends where `r` would replace.
$(BUILD)/libtenlane.a: $(OBJECTS)
	@rm -f $@
	@$(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/exports.map: $(wildcard include/tenlane/*.h) src/scripts/exports.sh
	@mkdir -p $(@D)
	@src/scripts/exports.sh $(filter %.h,$^) > $@

# LDFLAGS=-static is for programs. Here it would fail, or bring in a second C library.
$(BUILD)/libtenlane.so: $(BUILD)/libtenlane.a $(BUILD)/exports.map
	$(filter-out -static -static-pie,$(LINK)) -shared -o $@ -Wl,-soname,$(SONAME) \
	    -Wl,--version-script=$(BUILD)/exports.map -Wl,--whole-archive $< -Wl,--no-whole-archive $(LIBS)

$(BUILD)/$(SONAME): $(BUILD)/libtenlane.so
	@ln -sf libtenlane.so $@

TOOL_OBJECTS = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard src/tool/$(1)*.c))
$(BUILD)/tenlane-shm: $(call TOOL_OBJECTS)
$(BUILD)/tenlane-model: $(call TOOL_OBJECTS,model/) $(filter-out %/main.o,$(call TOOL_OBJECTS))
$(COMMANDS): $(BUILD)/libtenlane.a
	@$(LINK) -Wl,--gc-sections -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBS)

$(OBJECTS): src/scripts/flags.txt

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(COMPILE) -c $< -o $@

# This file changes when the choice of BLIS does, so that a build follows an installation.
$(BUILD)/obj/blis_choice: FORCE
	@mkdir -p $(@D)
	@echo '$(BLIS_FLAGS)' | cmp -s - $@ || echo '$(BLIS_FLAGS)' > $@

$(BUILD)/obj/blis_kernels.o: $(BUILD)/obj/blis_choice src/scripts/blis.sh
	@$(call TAKE_BLIS,$(@D)) > /dev/null

$(BUILD)/obj/src/kernels/gemm/blis.o: COMPILE += $(BLIS_FLAGS) $(BLIS_GLUE_FLAGS)
$(BUILD)/obj/src/kernels/gemm/blis.o: $(BUILD)/obj/blis_choice $(filter %/blis_kernels.o,$(OBJECTS))

define kernel_rule
$(BUILD)/obj/%_$(1)_$(2).o: %.c
	@mkdir -p $$(@D)
	@echo "  CC $$< ($(1), $(2)-bit)"
	@$$(COMPILE) $$(KERNEL_FLAGS) $(FLAGS_$(1)) -DTL_TARGET=$(1) -DTL_WIDTH=$(2) -c $$< -o $$@
endef
$(foreach target,$(TARGETS),$(foreach width,32 64,$(eval $(call kernel_rule,$(target),$(width)))))

include $(wildcard tests/targets.mk ffi/targets.mk rust-example/targets.mk)

# The flags that only gcc takes. A targets.mk may change the compiler, so this comes after them.
GCC_FLAGS := $(GCC_FLAGS_$(MACHINE_ARCH))
TUNING := $(shell $(CC) $(GCC_FLAGS) -E - </dev/null >/dev/null 2>&1 && echo $(GCC_FLAGS))

# For scripts that need the flags above.
print-%:
	@echo '$($*)'

clean:
	rm -rf $(BUILD)

.DELETE_ON_ERROR:
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
