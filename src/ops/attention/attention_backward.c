/* The gradient of tl_attention: its tensors and their shapes. flash_backward.c computes it. */
#include "ops/attention/attention.h"
#include "ops/attention/flash_attention.h"
#include "ops/attention/flash_backward.h"
#include "tape/rule.h"
#include "tensor/copy.h"

enum { QUERY, KEY, VALUE, MASK, INPUTS };

static tl_flash_attention_job job_of(const tl_node *node) {
    const tl_attention_attributes *attributes = tl_attributes(node);
    const tl_tensor *y = tl_output(node, 0), *mask = tl_input(node, MASK);
    tl_flash_attention_job job = {
        .query = tl_with_rank(tl_input(node, QUERY), y->rank),
        .key = tl_with_rank(tl_input(node, KEY), y->rank),
        .value = tl_with_rank(tl_input(node, VALUE), y->rank),
        .y = *y,
        .statistics = *tl_kept(node, 0),
        .scale = attributes->scale,
        .dropout = attributes->dropout.threshold != 0 ? &attributes->dropout : NULL,
        .window = attributes->window,
        .sequences = &attributes->sequence,
        .sequence_count = 1};
    if (mask != NULL) {
        tl_tensor scores = *y;
        scores.shape[y->rank - 1] = (int64_t)attributes->sequence.keys;
        job.mask = tl_broadcast_to(mask, scores.shape, scores.rank);
    }
    return job;
}

static tl_status zero_gradient(tl_context *ctx, tl_node *node, size_t input, tl_tensor **zeros) {
    const tl_tensor *x = tl_input(node, input);
    TL_TRY(tl_result(ctx, tl_input_gradient(node, input),
                     &(tl_result_spec){.dtype = x->dtype, .shape = x->shape, .rank = x->rank},
                     zeros));
    tl_fill_elements(ctx, 0, *zeros);
    return TL_OK;
}

/* For the query, key or value. The query's has the result's leading axes, and the tape adds up
 * those along which it was broadcast. */
static tl_status new_gradient(tl_context *ctx, tl_node *node, size_t input, tl_tensor **gradient) {
    const tl_tensor *y = tl_output(node, 0);
    const size_t rank = y->rank;
    const tl_tensor x = tl_with_rank(tl_input(node, input), rank);
    tl_tensor shaped = input == QUERY ? *y : x;
    shaped.shape[rank - 1] = x.shape[rank - 1];
    tl_result_spec spec = {.dtype = y->dtype, .shape = shaped.shape, .rank = rank};
    /* The gradient of heads that were split from a projection then needs no copy to be joined. */
    tl_set_layout_like(&shaped, &x);
    spec.like = tl_has_shape(&x, shaped.shape, rank) && shaped.strides[rank - 1] == 1 ? &x : NULL;
    return tl_result(ctx, tl_input_gradient(node, input), &spec, gradient);
}

static tl_status differentiate(tl_context *ctx, tl_node *node) {
    const tl_flash_attention_job job = job_of(node);
    const size_t keys = job.sequences->keys;
    const bool is_empty = tl_count(&job.y) == 0 || keys == 0;
    tl_attention_plan plan;
    tl_flash_attention_describe(ctx, &job, &plan);
    tl_tensor *made[INPUTS] = {NULL};
    for (size_t input = 0; input < INPUTS; input++) {
        if (tl_wants(node, input)) {
            TL_TRY(is_empty || input == MASK ? zero_gradient(ctx, node, input, &made[input])
                                             : new_gradient(ctx, node, input, &made[input]));
        }
    }
    if (is_empty) {
        return TL_OK;
    }
    tl_attention_gradients gradients = {tl_gradient(node, 0), made[QUERY], made[KEY], made[VALUE],
                                        NULL};
    tl_tensor mask;
    if (made[MASK] != NULL) {
        /* Adding the same number to all of a query's scores changes nothing. */
        mask = tl_with_rank(made[MASK], job.y.rank);
        gradients.mask = (size_t)mask.shape[mask.rank - 1] == keys ? &mask : NULL;
    }
    return tl_flash_backward(ctx, &plan, &gradients);
}

static tl_status attention_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "attention_backward", differentiate(ctx, node));
}

const tl_rule tl_attention_rule = {.backward = attention_backward,
                                   .saves = TL_ALL_INPUTS | TL_OUTPUT(0)};
