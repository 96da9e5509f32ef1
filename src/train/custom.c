/* Operations whose backward function is the user's. */
#include "tenlane/tape.h"

#include "core/options.h"
#include "tape/record.h"
#include "tape/rule.h"

typedef struct custom {
    tl_backward_fn backward;
    tl_release_fn release;
    void *user;
    bool recorded;
} custom;

/* The arrays that the user's function gets, in one block that starts with `saved`. */
typedef struct arguments {
    const tl_tensor **saved, **result_gradients;
    tl_tensor **gradients;
    bool *wanted;
} arguments;

static tl_status gather_arguments(tl_context *ctx, const tl_node *node, arguments *given) {
    size_t inputs = tl_input_count(node);
    size_t pointers = tl_kept_count(node) + tl_output_count(node) + inputs;
    given->saved = (const tl_tensor **)tl_allocate(ctx, pointers * sizeof(tl_tensor *) + inputs);
    TL_TRY(tl_allocated((void *)given->saved));
    given->result_gradients = given->saved + tl_kept_count(node);
    given->gradients = (tl_tensor **)(given->result_gradients + tl_output_count(node));
    given->wanted = (bool *)(given->gradients + inputs);
    for (size_t i = 0; i < tl_kept_count(node); i++) {
        given->saved[i] = tl_kept(node, i);
    }
    for (size_t i = 0; i < tl_output_count(node); i++) {
        given->result_gradients[i] = tl_gradient(node, i);
    }
    for (size_t i = 0; i < inputs; i++) {
        given->gradients[i] = NULL;
        given->wanted[i] = tl_wants(node, i);
    }
    return TL_OK;
}

/* The message of the function's last call says why it failed, if that call did. */
static tl_status explain(tl_context *ctx, tl_status status) {
    TL_REQUIRE(ctx, ctx->error.message[0] != '\0', status, "it returned %s",
               tl_status_name(status));
    return tl_fail(ctx, status, "%s", ctx->error.message);
}

static tl_status custom_backward(tl_context *ctx, tl_node *node) {
    const custom *self = tl_attributes(node);
    arguments given = {.saved = NULL};
    tl_status status = TL_CALL(ctx, "tape", gather_arguments(ctx, node, &given));
    if (given.saved == NULL) {
        return status;
    }
    status = self->backward(self->user, ctx, given.saved, given.result_gradients, given.wanted,
                            given.gradients);
    for (size_t i = 0; i < tl_input_count(node); i++) {
        *tl_input_gradient(node, i) = given.gradients[i];
    }
    tl_release((void *)given.saved);
    return status == TL_OK ? TL_OK : TL_CALL(ctx, "the user's function", explain(ctx, status));
}

static void release_custom(const tl_node *node) {
    const custom *self = tl_attributes(node);
    if (self->release != NULL) {
        self->release(self->user);
    }
}

const tl_rule tl_custom_rule = {.backward = custom_backward, .release = release_custom};

static void destroy_on_failure(tl_context *ctx, tl_status status, void *out, void *unused) {
    (void)ctx, (void)unused;
    tl_keep_result_if(status, (tl_tensor **)out);
}

/* A result in memory that the library does not own is copied, since the tape could not pin it. */
static tl_status take_result(tl_context *ctx, const tl_tensor *y, tl_tensor **out) {
    TL_REQUIRE(ctx, y != NULL, TL_ERR_ARGUMENT, "a result is NULL");
    TL_TRY(tl_check_dtype(ctx, "a result", y->dtype, TL_TRAINABLE));
    TL_TRY(tl_check_lease(ctx, "a result", y));
    TL_TRY(y->storage->is_foreign ? tl_duplicate(ctx, y, y->dtype, TL_LAYOUT_ANY, out)
                                  : tl_tensor_handle(ctx, y, out));
    (*out)->read_only = true;
    return tl_defer(ctx, destroy_on_failure, (void *)out, NULL);
}

static tl_status attach(tl_context *ctx, const tl_tensor *const *inputs, size_t input_count,
                        const tl_tensor *const *results, size_t result_count,
                        const tl_custom_options *options, custom *self, tl_tensor **out) {
    tl_custom_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, user));
    TL_REQUIRE(ctx, input_count != 0 && result_count != 0, TL_ERR_ARGUMENT,
               "there must be an input and a result");
    TL_REQUIRE_POINTER(ctx, inputs);
    TL_REQUIRE_POINTER(ctx, results);
    TL_REQUIRE_POINTER(ctx, out);
    TL_REQUIRE(ctx, self->backward != NULL, TL_ERR_ARGUMENT, "backward is NULL");
    for (size_t i = 0; i < input_count; i++) {
        TL_TRY(tl_check_any_input(ctx, "an input", inputs[i]));
    }
    for (size_t i = 0; i < settings.saved_count; i++) {
        TL_REQUIRE(ctx, settings.saved != NULL && settings.saved[i] != NULL, TL_ERR_ARGUMENT,
                   "saved[%zu] is NULL", i);
        TL_TRY(tl_keep(ctx, settings.saved[i]));
    }
    for (size_t i = 0; i < result_count; i++) {
        TL_TRY(take_result(ctx, results[i], &out[i]));
    }
    *self = (custom){self->backward, settings.release, settings.user, tl_is_recording(ctx)};
    return TL_OK;
}

tl_status tl_tape_custom(tl_context *ctx, const tl_tensor *const *inputs, size_t input_count,
                         const tl_tensor *const *results, size_t result_count,
                         tl_backward_fn backward, const tl_custom_options *options,
                         tl_tensor **out) {
    for (size_t i = 0; out != NULL && i < result_count; i++) {
        out[i] = NULL;
    }
    custom self = {.backward = backward};
    TL_TRY(TL_RECORDED(ctx, "custom",
                       attach(ctx, inputs, input_count, results, result_count, options, &self, out),
                       TL_RULE_CUSTOM, .inputs = inputs, .input_count = input_count,
                       .result_array = out, .result_count = result_count, TL_ATTRIBUTES(self)));
    if (!self.recorded && self.release != NULL) {
        self.release(self.user);
    }
    return TL_OK;
}
