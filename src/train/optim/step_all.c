/* Optimiser steps over a set of parameters. Steps that share no memory run in one parallel loop, so
 * that many small tensors keep the threads as busy as a large one. */
#include "train/optim/step_all.h"

#include "core/parallel.h"
#include "tensor/extent.h"
#include "train/sparse/step.h"

#include <string.h>

_Static_assert(offsetof(tl_adam_update, gradient) == offsetof(tl_sgd_update, gradient) &&
                   offsetof(tl_rmsprop_update, gradient) == offsetof(tl_sgd_update, gradient),
               "the gradient is in one place");

static tl_status find_overlap(tl_context *ctx, const tl_step *steps, size_t count, bool *overlaps) {
    tl_use *uses = tl_scratch(ctx, count * TL_MAX_OPERANDS * sizeof *uses);
    TL_TRY(tl_allocated(uses));
    size_t listed = 0;
    for (const tl_step *step = steps; step < steps + count; step++) {
        for (size_t i = 0; i < step->job.operand_count; i++) {
            uses[listed++] = (tl_use){step->given[i], step->job.operands[i].access & TL_WRITE};
        }
    }
    return tl_find_overlap(ctx, uses, listed, overlaps);
}

/* Whether the kernel can take the tensors' own memory, each as one run. */
static bool is_flat(const tl_step *step) {
    tl_tensor dense = *step->given[0];
    tl_set_layout_like(&dense, step->given[0]);
    bool flat = step->run == NULL;
    for (size_t i = 0; flat && i < step->job.operand_count; i++) {
        const tl_map_operand *operand = &step->job.operands[i];
        flat = operand->tensor->dtype == operand->dtype &&
               tl_same_shape_and_strides(operand->tensor, &dense);
    }
    return flat;
}

/* The elements in one item of the parallel loop. */
enum { ITEM_LENGTH = 256 };

/* Step `i` has the items from `ends[i - 1]` up to `ends[i]`. */
typedef struct flat_job {
    const tl_step *steps;
    const size_t *ends;
    size_t count;
} flat_job;

static size_t step_of_item(const flat_job *job, size_t item) {
    size_t low = 0, high = job->count - 1;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (job->ends[middle] <= item) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const flat_job *job = argument;
    while (begin < end) {
        const size_t index = step_of_item(job, begin);
        const tl_map_job *map = &job->steps[index].job;
        const size_t first = (begin - (index > 0 ? job->ends[index - 1] : 0)) * ITEM_LENGTH;
        const size_t items = tl_min_size(end, job->ends[index]) - begin;
        void *operands[TL_MAX_OPERANDS];
        for (size_t i = 0; i < map->operand_count; i++) {
            const tl_tensor *x = map->operands[i].tensor;
            operands[i] = x->data + first * tl_element_size(x->dtype);
        }
        const size_t left = (size_t)tl_count(map->operands[0].tensor) - first;
        map->kernel(tl_min_size(items * ITEM_LENGTH, left), operands, map->parameters,
                    (int64_t)first);
        begin += items;
    }
}

/* Runs steps that share no memory. One that is not flat has a parallel loop of its own. */
static tl_status run_together(tl_context *ctx, tl_step *steps, size_t count) {
    size_t *ends = tl_scratch(ctx, count * sizeof *ends), items = 0;
    TL_TRY(tl_allocated(ends));
    for (size_t i = 0; i < count; i++) {
        tl_step *step = &steps[i];
        if (is_flat(step)) {
            tl_step_begin(ctx, step);
            items += tl_divide_up((size_t)tl_count(step->given[0]), ITEM_LENGTH);
        } else {
            tl_step_run(ctx, step);
        }
        ends[i] = items;
    }
    tl_parallel(ctx, items, ITEM_LENGTH * steps[0].job.element_cycles, run_items,
                &(flat_job){steps, ends, count});
    return TL_OK;
}

/* Puts an entry's index in the message, after the operation's name. */
static tl_status fail_at(tl_context *ctx, tl_status status, size_t index) {
    const char *cause = ctx->error.message + strlen(ctx->frame->operation) + strlen(": ");
    return tl_fail(ctx, status, "updates[%zu]: %s", index, cause);
}

tl_status tl_step_all(tl_context *ctx, tl_prepare_fn *prepare, const void *updates,
                      size_t update_size, size_t count) {
    TL_REQUIRE(ctx, updates != NULL || count == 0, TL_ERR_ARGUMENT, "updates is NULL");
    tl_step *steps = tl_scratch(ctx, tl_size_product(count, sizeof *steps));
    TL_TRY(tl_allocated(steps));
    size_t prepared = 0;
    double cycles = 0;
    for (size_t i = 0; i < count; i++) {
        const char *update = (const char *)updates + i * update_size;
        if (*(const tl_tensor *const *)(update + offsetof(tl_sgd_update, gradient)) != NULL) {
            tl_step *step = &steps[prepared++];
            const tl_status status = prepare(ctx, update, step);
            TL_TRY(status == TL_OK ? TL_OK : fail_at(ctx, status, i));
            cycles += (double)tl_count(step->given[1]) * step->job.element_cycles;
        }
    }
    bool in_order = prepared < 2 || !tl_may_split(ctx, cycles);
    TL_TRY(in_order ? TL_OK : find_overlap(ctx, steps, prepared, &in_order));
    if (!in_order) {
        return run_together(ctx, steps, prepared);
    }
    for (size_t i = 0; i < prepared; i++) {
        tl_step_run(ctx, &steps[i]);
    }
    return TL_OK;
}

tl_status tl_sgd_step_all(tl_context *ctx, const tl_sgd_update *updates, size_t count) {
    return TL_CALL(ctx, "sgd_step_all",
                   tl_step_all(ctx, tl_prepare_any_sgd, updates, sizeof *updates, count));
}

tl_status tl_adam_step_all(tl_context *ctx, const tl_adam_update *updates, size_t count) {
    return TL_CALL(ctx, "adam_step_all",
                   tl_step_all(ctx, tl_prepare_any_adam, updates, sizeof *updates, count));
}
