/* The tape's handle: creating and destroying it, watching tensors and taking their gradients. */
#include "train/tape.h"

#include "tenlane/sparse.h"
#include "train/rules.h"
#include "train/sparse/gradient.h"

static tl_status record(tl_context *ctx, const tl_tape_entry *entry) {
    return tl_record_node(ctx, entry, tl_rule_named(entry->rule));
}

static tl_status create(tl_context *ctx, tl_tape **out) {
    tl_tape *tape = tl_object_allocate(ctx, sizeof *tape);
    TL_TRY(tl_allocated(tape));
    atomic_init(&tape->tracker.references, 1);
    atomic_init(&tape->tracker.recorder, ctx);
    tape->tracker.record = record;
    tape->owner = ctx;
    /* A step frees all its activations at once, and the next step needs as many again. */
    tl_lift_default_cache_limit(ctx);
    *out = tape;
    return TL_OK;
}

tl_status tl_check_tape(tl_context *ctx, const tl_tape *tape) {
    TL_REQUIRE_POINTER(ctx, tape);
    TL_REQUIRE(ctx, tape->owner == ctx, TL_ERR_ARGUMENT, "the tape belongs to another context");
    TL_REQUIRE(ctx, !tape->running, TL_ERR_ARGUMENT, "the tape's backward pass is running");
    return TL_OK;
}

static tl_status check_idle(tl_context *ctx, const tl_tape *tape) {
    TL_TRY(tl_check_tape(ctx, tape));
    TL_REQUIRE(ctx, tape->loss == NULL, TL_ERR_ARGUMENT,
               "the tape's backward pass failed, and must be called again first");
    return TL_OK;
}

static tl_status watch(tl_context *ctx, tl_tape *tape, const tl_tensor *x, tl_tensor **out) {
    TL_TRY(check_idle(ctx, tape));
    TL_TRY(tl_check_recording(ctx, tape));
    TL_TRY(tl_check_input(ctx, "x", x, TL_TRAINABLE));
    TL_REQUIRE(ctx, !tl_is_recording(ctx) || (x->tracker == &tape->tracker && x->variable->watched),
               TL_ERR_ARGUMENT, "x is already tracked: detach it first");
    TL_TRY(tl_confirm_leases(ctx));
    return tl_watch(ctx, tape, x, out);
}

static bool is_fit_to_give(const tl_variable *variable) {
    tl_tensor dense = variable->value;
    tl_set_layout_like(&dense, &variable->value);
    return tl_owns_gradient(variable->gradient) &&
           tl_same_shape_and_strides(variable->gradient, &dense);
}

/* Does all that can fail in taking a gradient. It is then dense, or one sparse term, or absent. */
static tl_status settle(tl_context *ctx, tl_variable *variable, bool may_be_sparse) {
    if (variable->sparse != NULL) {
        const bool stays_sparse = may_be_sparse && variable->gradient == NULL;
        TL_TRY((stays_sparse ? tl_coalesce_gradient : tl_densify_gradient)(ctx, variable));
    }
    const bool is_fit = variable->gradient == NULL || is_fit_to_give(variable);
    return is_fit ? TL_OK : tl_renew_gradient(ctx, variable);
}

/* `indices` is NULL to make every gradient dense. */
static tl_status gradients(tl_context *ctx, tl_tape *tape, const tl_tensor *const *tensors,
                           size_t count, tl_tensor **indices, tl_tensor **out) {
    TL_TRY(check_idle(ctx, tape));
    if (count != 0) {
        TL_REQUIRE_POINTER(ctx, tensors);
        TL_REQUIRE_POINTER(ctx, out);
    }
    for (size_t i = 0; i < count; i++) {
        TL_REQUIRE(ctx, tensors[i] != NULL, TL_ERR_ARGUMENT, "tensors[%zu] is NULL", i);
        tl_variable *variable = tl_find_watched(tape, tensors[i]);
        TL_TRY(variable != NULL ? settle(ctx, variable, indices != NULL) : TL_OK);
    }
    for (size_t i = 0; i < count; i++) {
        tl_variable *variable = tl_find_watched(tape, tensors[i]);
        if (variable != NULL && indices != NULL && variable->sparse != NULL) {
            indices[i] = variable->sparse->indices;
            out[i] = variable->sparse->rows;
            tl_release(variable->sparse);
            variable->sparse = NULL;
        } else if (variable != NULL) {
            out[i] = variable->gradient;
            variable->gradient = NULL;
        }
    }
    return TL_OK;
}

tl_status tl_tape_create(tl_context *ctx, tl_tape **out) {
    return TL_CALL_OUT(ctx, "tape_create", out, create(ctx, out));
}

void tl_tape_destroy(tl_tape *tape) {
    if (tape != NULL) {
        tl_set_recorder(tape, NULL);
        tl_free_nodes(tape);
        tl_count_destroyed(tape, TL_LIVE_OBJECTS);
        tl_tracker_release(&tape->tracker);
    }
}

tl_status tl_tape_watch(tl_context *ctx, tl_tape *tape, const tl_tensor *x, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "watch", out, watch(ctx, tape, x, out));
}

static void clear(tl_tensor **handles, size_t count) {
    for (size_t i = 0; handles != NULL && i < count; i++) {
        handles[i] = NULL;
    }
}

tl_status tl_tape_gradients(tl_context *ctx, tl_tape *tape, const tl_tensor *const *tensors,
                            size_t count, tl_tensor **out) {
    clear(out, count);
    return TL_CALL(ctx, "gradients", gradients(ctx, tape, tensors, count, NULL, out));
}

tl_status tl_tape_sparse_gradients(tl_context *ctx, tl_tape *tape, const tl_tensor *const *tensors,
                                   size_t count, tl_tensor **indices, tl_tensor **out) {
    clear(indices, count);
    clear(out, count);
    return TL_CALL(ctx, "gradients",
                   indices != NULL || count == 0
                       ? gradients(ctx, tape, tensors, count, indices, out)
                       : tl_fail(ctx, TL_ERR_ARGUMENT, "indices is NULL"));
}
