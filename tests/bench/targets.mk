# `make bench` times Tenlane beside its peers, and `make bench CASE=name` runs only the named rows or
# measurements. tests/bench/main.py lists them. WITH and WITHOUT choose among the peers.
.PHONY: bench
BENCH := $(BUILD)/bench
BENCH_CARGO = $(CARGO) build --quiet --locked --manifest-path tests/bench/Cargo.toml

bench: all
	@python=$$(tests/scripts/python.sh) && \
	    $(MAKE) -j$(JOBS) bench-servers PEERS="$$("$$python" -c 'import sys; print(sys.prefix)')" && \
	    "$$python" tests/bench/main.py --build $(BENCH) $(WITH:%=--with %) \
	        $(WITHOUT:%=--without %) $(BENCH_FLAGS) $(CASE)

.PHONY: bench-servers bench-tenlane
BENCH_IN_C := onnxruntime openvino llama.cpp onednn blis limits
BENCH_WANTED := $(if $(WITH),$(foreach peer,$(WITH),$(firstword $(subst :, ,$(peer)))),%)
BENCH_SERVERS := $(filter-out $(WITHOUT),$(filter limits $(BENCH_WANTED),$(BENCH_IN_C) pipe \
                 linux boost candle iceoryx2 mpich rten))
bench-servers: bench-tenlane $(BENCH_SERVERS:%=$(BENCH)/bin/%) $(BENCH)/bin/participants

# Linking the archive that make has built spares compiling all the C again after a change.
BENCH_LINK = target.$(shell rustc -vV | sed -n 's/^host: //p').tenlane
bench-tenlane: $(BENCH)/archive-seen
	@$(BENCH_CARGO) --release -p bench-tenlane --target-dir $(BENCH)/tenlane \
	    --config '$(BENCH_LINK).rustc-link-lib=["static:-bundle=tenlane"]' \
	    --config '$(BENCH_LINK).rustc-link-search=["native=$(abspath $(BUILD))"]'
	@ln -sf ../tenlane/release/bench-tenlane $(BENCH)/bin/tenlane

# Cargo does not see the archive change, so it is made to link again.
$(BENCH)/archive-seen: $(BUILD)/libtenlane.a
	@mkdir -p $(BENCH)/bin
	@rm -rf $(BENCH)/tenlane/release/.fingerprint/bench-tenlane-*
	@touch $@

# candle chooses its vector code when it is compiled.
$(BENCH)/bin/candle: $(wildcard tests/bench/candle/src/*)
$(BENCH)/bin/rten: $(wildcard tests/bench/rten/src/*)
$(BENCH)/bin/candle $(BENCH)/bin/rten: $(wildcard tests/bench/protocol/src/*)
	@echo "  CARGO $(@F)"
	@RUSTFLAGS='-C target-cpu=native' $(BENCH_CARGO) --release -p bench-$(@F) --target-dir $(BENCH)/$(@F)
	@install -D $(BENCH)/$(@F)/release/bench-$(@F) $@

$(BENCH)/bin/iceoryx2: $(wildcard tests/bench/iceoryx2/src/* tests/bench/protocol/src/*)
	@echo "  CARGO iceoryx2"
	@RUSTFLAGS='-C target-cpu=native' $(BENCH_CARGO) --profile whole-program -p bench-iceoryx2 \
	    --target-dir $(BENCH)/iceoryx2
	@install -D $(BENCH)/iceoryx2/whole-program/bench-iceoryx2 $@

$(BENCH)/bin/mpich: tests/bench/peers/mpich.sh $(BENCH)/bin/mpich-rank
	@install $< $@

$(BENCH)/bin/participants: $(BUILD)/obj/tests/bench/participants.o $(PLAIN_SUPPORT) $(BUILD)/libtenlane.a
	@$(LINK_PLAIN)

$(BENCH)/boost.o: tests/bench/queues/boost.cpp tests/bench/queues/many.h
	@mkdir -p $(@D)
	@headers=$$(tests/scripts/boost.sh) && $(CXX) -O2 -DNDEBUG -idirafter "$$headers" -c -o $@ $<

# The Python package may hold a newer ONNX Runtime than the package with the headers.
ONNXRUNTIME = $(lastword $(wildcard $(PEERS)/lib/python3*/site-packages/onnxruntime/capi/libonnxruntime.so.*))
PEER_LIBS_onnxruntime = $(ONNXRUNTIME) -Wl,-rpath,$(abspath $(BENCH)/bin)
OPENVINO = $(firstword $(wildcard $(PEERS)/lib/python3*/site-packages/openvino))
PEER_LIBS_openvino = -isystem $(OPENVINO)/include $(wildcard $(OPENVINO)/libs/libopenvino_c.so*) \
                     -Wl,-rpath,$(OPENVINO)/libs
LLAMA_CPP := $(abspath build/llama.cpp)
PEER_LIBS_llama.cpp = -isystem $(LLAMA_CPP)/source/include -isystem $(LLAMA_CPP)/source/ggml/include \
                      -L$(LLAMA_CPP)/bin -lllama -Wl,-rpath,$(LLAMA_CPP)/bin
PEER_LIBS_onednn = $(PEERS)/lib/libdnnl.so
PEER_LIBS_blis = $(PEERS)/lib/libblis.so
PEER_LIBS_mpich-rank = $(shell pkg-config --cflags --libs mpich)
PEER_LIBS_linux = -lrt
PEER_LIBS_boost = $(BENCH)/boost.o -lstdc++ -lrt
PEER_LIBS_limits = -O3 -march=native -ffp-contract=fast -fopenmp

$(LLAMA_CPP)/stamp: FORCE
	@tests/scripts/llama-cpp.sh > /dev/null

$(filter-out %.cpp,$(BENCH_IN_C:%=$(BENCH)/bin/%)): $(BENCH)/bin/%: tests/bench/peers/%.c
$(BENCH)/bin/llama.cpp: tests/bench/peers/llama_cpp.c $(LLAMA_CPP)/stamp
$(BENCH)/bin/limits: tests/bench/peers/dot_products.h
$(BENCH)/bin/mpich-rank: tests/bench/peers/mpich.c
$(BENCH)/bin/pipe: tests/bench/queues/pipe.c
$(BENCH)/bin/linux: tests/bench/queues/linux.c
$(BENCH)/bin/boost: $(BENCH)/boost.o
$(BENCH)/bin/linux $(BENCH)/bin/boost: tests/bench/queues/many.c tests/bench/queues/many.h
$(addprefix $(BENCH)/bin/,$(BENCH_IN_C) pipe linux boost mpich-rank): \
    tests/bench/server.c tests/bench/server.h | $(BUILD)/libtenlane.a
	@mkdir -p $(@D)
	@echo "  CC $(@F) server"
	@$(if $(filter onnxruntime,$(@F)),ln -sf $(ONNXRUNTIME) $(@D)/libonnxruntime.so.1)
	@$(CC) -std=c11 -D_GNU_SOURCE -Iinclude -idirafter $(PEERS)/include $(WARNINGS) -O2 -o $@ \
	    $(filter %.c,$^) $(BUILD)/libtenlane.a $(PEER_LIBS_$(@F)) $(LIBS) \
	    -Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,$(PEERS)/lib
