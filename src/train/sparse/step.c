/* Optimiser steps for a sparse gradient. A step is prepared as a dense one on the first row of each
 * table, and its kernel then runs on each row that is named, in place. So the window in which
 * another process's change to a row can be lost is as short as in a dense step. */
#include "train/sparse/step.h"

#include "core/options.h"
#include "core/parallel.h"
#include "kernels/prefetch.h"
#include "ops/basic/index.h"
#include "tenlane/sparse.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"
#include "train/sparse/coalesce.h"

enum { PARAMETER, GRADIENT, FIRST_MOMENT, SECOND_MOMENT, MOST_OPERANDS };

/* The elements of a strided or narrow row that are converted at once. */
enum { CHUNK = 256 };

/* The start of a table's row is fetched this many rows ahead. */
enum { PREFETCHED_ROWS = 4, PREFETCHED_BYTES = 512 };

typedef struct row_job {
    const tl_step *step;
    tl_isa isa;
    size_t count;
    tl_iterator row;              /* over the first row of each operand */
    int64_t steps[MOST_OPERANDS]; /* from a row to the next, in bytes */
    bool is_direct;               /* the kernel can take each run of a row as it is */
} row_job;

static void step_through_buffers(const row_job *job, char *const *data, size_t length) {
    const tl_map_job *map = &job->step->job;
    const tl_dtype work = map->operands[PARAMETER].dtype;
    const int64_t size = (int64_t)tl_element_size(work);
    double buffers[MOST_OPERANDS][CHUNK];
    void *operands[MOST_OPERANDS];
    for (size_t start = 0; start < length; start += CHUNK) {
        const size_t count = tl_min_size(CHUNK, length - start);
        for (size_t i = 0; i < map->operand_count; i++) {
            const int64_t stride = job->row.strides[i][0];
            operands[i] = buffers[i];
            tl_copy_run(job->isa, count, data[i] + (int64_t)start * stride,
                        map->operands[i].tensor->dtype, stride, buffers[i], work, size);
        }
        map->kernel(count, operands, map->parameters, 0);
        for (size_t i = 0; i < map->operand_count; i++) {
            const int64_t stride = job->row.strides[i][0];
            if (i != GRADIENT) {
                tl_copy_run(job->isa, count, buffers[i], work, size,
                            data[i] + (int64_t)start * stride, map->operands[i].tensor->dtype,
                            stride);
            }
        }
    }
}

/* In bytes from the first row of an operand. */
static int64_t offset_of_row(const row_job *job, size_t operand, size_t row) {
    return (operand == GRADIENT ? (int64_t)row : job->step->rows[row]) * job->steps[operand];
}

static void prefetch_row(const row_job *job, size_t row) {
    for (size_t i = 0; i < job->row.operand_count; i++) {
        const int64_t bytes =
            tl_min_int(job->row.shape[0] * job->row.strides[i][0], PREFETCHED_BYTES);
        char *start = job->row.data[i] + offset_of_row(job, i, row);
        for (int64_t at = 0; i != GRADIENT && at < bytes; at += TL_CACHE_LINE) {
            tl_prefetch_for_write(start + at);
        }
    }
}

static void step_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const row_job *job = argument;
    const tl_map_job *map = &job->step->job;
    const int64_t run = job->row.shape[0];
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->row, 0);
    for (size_t row = begin; row < end; row++) {
        if (job->is_direct && row + PREFETCHED_ROWS < end) {
            prefetch_row(job, row + PREFETCHED_ROWS);
        }
        for (int64_t done = 0; done < job->row.count; done += run) {
            char *data[MOST_OPERANDS] = {0};
            for (size_t i = 0; i < map->operand_count; i++) {
                data[i] = cursor.data[i] + offset_of_row(job, i, row);
            }
            if (job->is_direct) {
                map->kernel((size_t)run, (void *[]){data[0], data[1], data[2], data[3]},
                            map->parameters, 0);
            } else {
                step_through_buffers(job, data, (size_t)run);
            }
            tl_cursor_advance(&cursor, &job->row, run);
        }
    }
}

static void run_on_rows(tl_context *ctx, tl_step *step) {
    const tl_map_job *map = &step->job;
    row_job job = {step, ctx->isa, (size_t)step->given[GRADIENT]->shape[0], .is_direct = true};
    if (tl_count(step->given[GRADIENT]) == 0) {
        return;
    }
    tl_tensor firsts[MOST_OPERANDS];
    bool overlaps = false;
    for (size_t i = 0; i < map->operand_count; i++) {
        const tl_tensor *x = step->given[i];
        firsts[i] = tl_selected(x, 0, 0);
        job.steps[i] = tl_choices_along(x, 0).stride * (int64_t)tl_element_size(x->dtype);
        for (size_t j = 0; j < i; j++) {
            overlaps |= tl_may_overlap(x, step->given[j]);
        }
    }
    tl_iterator_init(&job.row,
                     (const tl_tensor *[]){&firsts[0], &firsts[1], &firsts[2], &firsts[3]},
                     map->operand_count, TL_ORDER_MEMORY);
    for (size_t i = 0; i < map->operand_count; i++) {
        const tl_dtype work = map->operands[i].dtype;
        job.is_direct &=
            firsts[i].dtype == work && job.row.strides[i][0] == (int64_t)tl_element_size(work);
    }
    /* Tables that may overlap are stepped on one thread, so that the result is still fixed. */
    const double cycles = overlaps ? 0 : 100 + (double)job.row.count * map->element_cycles;
    tl_parallel(ctx, job.count, cycles, step_rows, &job);
}

static void run_adam_on_rows(tl_context *ctx, tl_step *step) {
    /* The kernel adds `eps` to a root that it has corrected, and SparseAdam to one that it has not.
     */
    step->factors.adam.eps *= step->factors.adam.root_scale;
    run_on_rows(ctx, step);
}

/* The operands of a sparse step, in scratch, because the frame keeps the addresses of the views. */
typedef struct sparse_operands {
    const tl_tensor *whole[MOST_OPERANDS];
    tl_tensor first_rows[MOST_OPERANDS];
    const int64_t *rows; /* distinct, valid and private */
} sparse_operands;

static bool is_ascending(const tl_tensor *list) {
    const int64_t *indices = (const int64_t *)list->data;
    bool ascends = true;
    for (int64_t i = 1; i < list->shape[0]; i++) {
        ascends &= indices[i - 1] < indices[i];
    }
    return ascends;
}

static tl_status coalesce_gradient(tl_context *ctx, const tl_tensor *indices,
                                   sparse_operands *operands) {
    tl_tensor list, gradient = *operands->whole[GRADIENT], *distinct = NULL, *sums = NULL;
    TL_TRY(tl_snapshot(ctx, &indices, TL_I64, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_check_indices(ctx, indices, operands->whole[PARAMETER]->shape[0], &list));
    operands->rows = (const int64_t *)list.data;
    if (is_ascending(&list)) {
        return TL_OK;
    }
    TL_TRY(tl_op_coalesce(ctx, &(tl_sparse_term){NULL, &list, &gradient}, &distinct, &sums));
    TL_TRY(tl_keep_result_if(tl_destroy_later(ctx, distinct), &sums));
    operands->rows = (const int64_t *)distinct->data;
    operands->whole[GRADIENT] = sums;
    return tl_destroy_later(ctx, sums);
}

/* `given` has the parameter, the gradient's rows and then the state. */
static tl_status take_operands(tl_context *ctx, const tl_tensor *const *given, size_t count,
                               const tl_tensor *indices, sparse_operands **out) {
    static const char names[][16] = {"parameter", "rows", "first_moment", "second_moment"};
    sparse_operands *operands = tl_scratch(ctx, sizeof *operands);
    TL_TRY(tl_allocated(operands));
    TL_TRY(tl_check_sparse_term(ctx, indices, given[GRADIENT]));
    for (size_t i = 0; i < count; i++) {
        TL_TRY(i != GRADIENT ? tl_check_destination(ctx, names[i], given[i], TL_FLOATS)
                             : tl_check_rank(ctx, "parameter", given[PARAMETER], 1, TL_MAX_RANK));
        tl_tensor expected = *given[PARAMETER];
        expected.shape[0] = i == GRADIENT ? indices->shape[0] : expected.shape[0];
        TL_TRY(tl_check_shape(ctx, names[i], given[i], expected.shape, expected.rank));
        operands->whole[i] = given[i];
    }
    TL_TRY(coalesce_gradient(ctx, indices, operands));
    const tl_tensor **gradient = &operands->whole[GRADIENT];
    for (size_t i = 0; i < count; i++) {
        if (i != GRADIENT && tl_may_overlap(*gradient, given[i])) {
            TL_TRY(tl_snapshot(ctx, gradient, (*gradient)->dtype, TL_LAYOUT_ROW_MAJOR));
        }
    }
    for (size_t i = 0; i < count; i++) {
        operands->first_rows[i] = tl_sliced(operands->whole[i], 0, 0, indices->shape[0] != 0, 1);
    }
    *out = operands;
    return TL_OK;
}

/* Turns a step that was prepared on the first rows into the sparse one. */
static void extend(tl_step *step, const sparse_operands *operands) {
    for (size_t i = 0; i < step->job.operand_count; i++) {
        step->given[i] = operands->whole[i];
        step->job.operands[i].tensor = operands->whole[i];
    }
    step->rows = operands->rows;
    step->run = run_on_rows;
}

static tl_status check_absent(tl_context *ctx, const char *setting, double value) {
    TL_REQUIRE(ctx, value == 0, TL_ERR_ARGUMENT,
               "the gradient is sparse, and %s would change every row: set it to 0 for this "
               "parameter, or use a dense gradient",
               setting);
    return TL_OK;
}

static tl_status prepare_sgd(tl_context *ctx, const void *update, tl_step *step) {
    tl_sgd_update sgd = *(const tl_sgd_update *)update;
    tl_sgd_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, sgd.options, &options, dampening));
    TL_TRY(check_absent(ctx, "momentum", options.momentum));
    TL_TRY(check_absent(ctx, "weight_decay", options.weight_decay));
    sparse_operands *operands;
    TL_TRY(take_operands(ctx, (const tl_tensor *[]){sgd.parameter, sgd.gradient}, 2, sgd.indices,
                         &operands));
    sgd.parameter = &operands->first_rows[PARAMETER];
    sgd.gradient = &operands->first_rows[GRADIENT];
    TL_TRY(tl_prepare_sgd(ctx, &sgd, step));
    extend(step, operands);
    return TL_OK;
}

static tl_status prepare_adam(tl_context *ctx, const void *update, tl_step *step) {
    tl_adam_update adam = *(const tl_adam_update *)update;
    tl_adam_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, adam.options, &options, flags));
    TL_TRY(check_absent(ctx, "weight_decay", options.weight_decay));
    const tl_tensor *given[] = {adam.parameter, adam.gradient, adam.first_moment,
                                adam.second_moment};
    sparse_operands *operands;
    TL_TRY(take_operands(ctx, given, MOST_OPERANDS, adam.indices, &operands));
    adam.parameter = &operands->first_rows[PARAMETER];
    adam.gradient = &operands->first_rows[GRADIENT];
    adam.first_moment = &operands->first_rows[FIRST_MOMENT];
    adam.second_moment = &operands->first_rows[SECOND_MOMENT];
    TL_TRY(tl_prepare_adam(ctx, &adam, step));
    extend(step, operands);
    step->run = run_adam_on_rows;
    return TL_OK;
}

tl_status tl_prepare_any_sgd(tl_context *ctx, const void *update, tl_step *step) {
    const bool is_sparse = ((const tl_sgd_update *)update)->indices != NULL;
    return (is_sparse ? prepare_sgd : tl_prepare_sgd)(ctx, update, step);
}

tl_status tl_prepare_any_adam(tl_context *ctx, const void *update, tl_step *step) {
    const bool is_sparse = ((const tl_adam_update *)update)->indices != NULL;
    return (is_sparse ? prepare_adam : tl_prepare_adam)(ctx, update, step);
}

tl_status tl_sparse_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *indices,
                             const tl_tensor *rows, double learning_rate) {
    const tl_sgd_update update = {parameter, rows, .learning_rate = learning_rate,
                                  .indices = indices};
    return TL_CALL(ctx, "sparse_sgd_step", tl_step_alone(ctx, prepare_sgd, &update));
}

tl_status tl_sparse_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *indices,
                              const tl_tensor *rows, tl_tensor *first_moment,
                              tl_tensor *second_moment, tl_tensor *step, double learning_rate,
                              const tl_adam_options *options) {
    const tl_adam_update update = {parameter, rows,          first_moment, second_moment,
                                   step,      learning_rate, options,      indices};
    return TL_CALL(ctx, "sparse_adam_step", tl_step_alone(ctx, prepare_adam, &update));
}
