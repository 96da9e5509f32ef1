/* Running any model that loads. */
#include "robustness/fuzz/models.h"

#include "support/onnx_text.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

enum { MOST_PORTS = 16, MEMORY_LIMIT = 3 << 20, PATIENCE_US = 20000 };

static tl_cancellation *_Atomic impatience;

static void cancel(int signal_number) {
    (void)signal_number;
    // NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is async-signal-safe
    tl_cancellation_cancel(impatience);
}

tl_context *open_model_context(tl_isa isa, uint32_t threads, uint8_t junk) {
    tl_context *ctx = open_context((context_settings){isa, 0, threads, MEMORY_LIMIT, junk});
    tl_cancellation *made;
    REQUIRE_OK(ctx, tl_cancellation_create(ctx, &made));
    REQUIRE_OK(ctx, tl_context_set_cancellation(ctx, made));
    impatience = made;
    REQUIRE(signal(SIGPROF, cancel) != SIG_ERR);
    REQUIRE(setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = PATIENCE_US}, NULL) ==
            0);
    return ctx;
}

void close_model_context(tl_context *ctx) {
    REQUIRE(setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL) == 0);
    tl_cancellation *made = impatience;
    impatience = NULL;
    tl_cancellation_destroy(made);
    close_context(ctx);
}

static tl_status traced(const tl_context *ctx, tl_status status) {
    if (getenv("TRACE") != NULL) { // NOLINT(concurrency-mt-unsafe): nothing sets it
        fprintf(stderr, "%s %s\n", tl_status_name(status), last_call(ctx));
    }
    return checked(ctx, status);
}

tl_model *load_text(tl_context *ctx, const char *text, uint64_t flags) {
    message file = onnx_from_text(text, NULL);
    tl_model *model = UNSET;
    tl_model_options options = {.size = sizeof options, .flags = flags};
    check_out(traced(ctx, tl_model_load_bytes(ctx, file.data, file.size, &options, &model)),
              &model);
    free(file.data);
    return model;
}

bool ran_out(tl_status status) {
    return status == TL_ERR_MEMORY || status == TL_ERR_LIMIT || status == TL_ERR_CANCELLED;
}

static void check_port(const tl_model_port *port) {
    REQUIRE(is_utf8(port->name) && port->rank <= TL_MAX_RANK && port->dtype <= TL_BOOL);
    for (size_t axis = 0; axis < port->rank; axis++) {
        REQUIRE(port->shape[axis] >= -1);
        REQUIRE(port->dimensions[axis] == NULL || is_utf8(port->dimensions[axis]));
    }
}

static void check_description(const tl_model *model) {
    const char *key;
    for (size_t i = 0; (key = tl_model_metadata_key(model, i)) != NULL; i++) {
        REQUIRE(is_utf8(key) && is_utf8(tl_model_metadata(model, key)));
    }
    for (size_t i = 0; tl_model_operator_at(model, i) != NULL; i++) {
        REQUIRE(is_utf8(tl_model_operator_at(model, i)->name));
    }
    for (size_t i = 0; i < tl_model_input_count(model); i++) {
        check_port(tl_model_input_at(model, i));
    }
    for (size_t i = 0; i < tl_model_output_count(model); i++) {
        check_port(tl_model_output_at(model, i));
    }
}

static tl_status make_input(tl_context *ctx, const tl_model_port *port, tl_model_input *input) {
    int64_t shape[TL_MAX_RANK];
    for (size_t axis = 0; axis < port->rank; axis++) {
        shape[axis] = port->shape[axis] >= 0 ? port->shape[axis] : 2;
    }
    tl_dtype dtype = port->dtype != 0 ? port->dtype : TL_F32;
    tl_tensor *x;
    tl_status status = tl_tensor_zeros(ctx, dtype, shape, port->rank, &x);
    if (status == TL_OK) {
        status = dtype <= TL_BF16   ? tl_random_uniform(ctx, -1, 1, x)
                 : dtype == TL_BOOL ? tl_random_bernoulli(ctx, 0.5, x)
                                    : tl_random_integer(ctx, 0, 3, x);
    }
    input->tensor = x;
    if (status == TL_OK && port->flags & TL_PORT_SEQUENCE) {
        tl_sequence *twice = UNSET;
        status = tl_sequence_create(ctx, (const tl_tensor *[]){x, x}, 2, &twice);
        checked_out(ctx, status, &twice);
        tl_tensor_destroy(x);
        *input = (tl_model_input){.sequence = twice};
    }
    return status;
}

static void add_output(outcome *all, const tl_tensor *y) {
    all->shapes = digest_bytes(all->shapes + tl_tensor_dtype(y), tl_tensor_shape(y),
                               tl_tensor_rank(y) * sizeof(int64_t));
    all->values = digest_bytes(all->values, &(uint64_t){digest_tensor(y)}, sizeof(uint64_t));
}

static uint64_t digest_inputs(const tl_model_input *inputs) {
    uint64_t digest = 0;
    for (size_t i = 0; i < MOST_PORTS; i++) {
        digest = digest * 31 + (inputs[i].tensor != NULL ? digest_tensor(inputs[i].tensor) : 0);
    }
    return digest;
}

outcome try_model(tl_context *ctx, const tl_model *model) {
    check_description(model);
    size_t input_count = tl_model_input_count(model), output_count = tl_model_output_count(model);
    tl_model_input inputs[MOST_PORTS] = {0};
    tl_model_output outputs[MOST_PORTS] = {0};
    outcome all = {.status = input_count > MOST_PORTS || output_count > MOST_PORTS
                                 ? TL_ERR_LIMIT
                                 : tl_context_seed(ctx, 1, 0)};
    for (size_t i = 0; all.status == TL_OK && i < input_count; i++) {
        all.status = make_input(ctx, tl_model_input_at(model, i), &inputs[i]);
    }
    if (all.status == TL_OK) {
        uint64_t before = digest_inputs(inputs);
        all.status =
            traced(ctx, tl_model_run(ctx, model, inputs, input_count, outputs, output_count));
        REQUIRE(digest_inputs(inputs) == before);
    }
    for (size_t i = 0; i < MOST_PORTS; i++) {
        REQUIRE(all.status == TL_OK || (outputs[i].tensor == NULL && outputs[i].sequence == NULL));
        if (outputs[i].tensor != NULL) {
            REQUIRE(tl_tensor_is_contiguous(outputs[i].tensor));
            add_output(&all, outputs[i].tensor);
        }
        for (size_t item = 0; item < tl_sequence_count(outputs[i].sequence); item++) {
            add_output(&all, tl_sequence_at(outputs[i].sequence, item));
        }
        tl_tensor_destroy(outputs[i].tensor);
        tl_sequence_destroy(outputs[i].sequence);
        tl_tensor_destroy((tl_tensor *)inputs[i].tensor);
        tl_sequence_destroy((tl_sequence *)inputs[i].sequence);
    }
    return all;
}
