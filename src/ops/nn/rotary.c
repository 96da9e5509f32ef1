/* Rotary position embedding (RoPE). rotary_tables.c makes its sines and cosines. */
#include "kernels/nn/rotary.h"
#include "kernels/movement/index.h"
#include "ops/basic/index.h"
#include "ops/nn/few_rows.h"
#include "tape/record.h"
#include "tenlane/attention.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <string.h>

static const double ELEMENT_CYCLES = 0.5;

/* Sets `*count` to the number of pairs that are rotated. */
static tl_status check_inputs(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                              const tl_tensor *sines, tl_rotary_pairs pairs, int64_t *count) {
    TL_REQUIRE(ctx, pairs <= TL_ROTARY_INTERLEAVED, TL_ERR_ARGUMENT, "unknown pairs: %" PRIu32,
               pairs);
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "cosines", cosines, x));
    TL_TRY(tl_check_matching(ctx, "sines", sines, x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "cosines", cosines, 1, TL_MAX_RANK));
    *count = cosines->shape[cosines->rank - 1];
    TL_REQUIRE(ctx, 2 * *count <= x->shape[x->rank - 1], TL_ERR_SHAPE,
               "cosines has shape %s, with more pairs than x has: %s", tl_shape_of(cosines).text,
               tl_shape_of(x).text);
    return TL_OK;
}

typedef struct rotation_job {
    tl_isa isa;
    tl_dtype work;
    tl_rotation *rotate;
    size_t pairs;
    const tl_tensor *cosines, *sines; /* the tables in which rotate_rows_at looks up */
} rotation_job;

static rotation_job job_for(const tl_context *ctx, const tl_tensor *x, tl_rotary_pairs pairs,
                            const tl_tensor *cosines, const tl_tensor *sines) {
    const tl_dtype work = tl_compute_dtype(x->dtype);
    const tl_rotary_kernels *kernels = tl_rotary_kernels_for(ctx->isa, work);
    return (rotation_job){ctx->isa,
                          work,
                          pairs == TL_ROTARY_HALVES ? kernels->halves : kernels->interleaved,
                          (size_t)cosines->shape[cosines->rank - 1],
                          cosines,
                          sines};
}

static tl_status result_like(tl_context *ctx, const tl_tensor *x, tl_tensor **result,
                             tl_tensor **y) {
    return tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, x->shape, x->rank, x, .in_place = true}, y);
}

/* The operands of the row kernels. */
enum { RESULT, INPUT, COSINES, SINES, POSITION = COSINES };

/* Rotates the pairs of one row, and copies the features after them. */
static void rotate_row(const rotation_job *job, const tl_rows *rows, size_t row,
                       const void *cosines, const void *sines) {
    const char *x = tl_row(rows, INPUT, row);
    char *y = tl_row(rows, RESULT, row);
    job->rotate(job->pairs, x, cosines, sines, y);
    if (2 * job->pairs < rows->length) {
        const size_t size = tl_element_size(job->work), rotated = 2 * job->pairs * size;
        memmove(y + rotated, x + rotated, rows->length * size - rotated);
    }
}

static void rotate_rows(const tl_rows *rows, const void *job) {
    for (size_t row = 0; row < rows->count; row++) {
        rotate_row(job, rows, row, tl_row(rows, COSINES, row), tl_row(rows, SINES, row));
    }
}

static tl_status rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                        const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    int64_t shape[TL_MAX_RANK], count;
    TL_TRY(check_inputs(ctx, x, cosines, sines, pairs, &count));
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank - 1] = count;
    TL_TRY(tl_check_broadcasts_to(ctx, "cosines", cosines, shape, x->rank));
    TL_TRY(tl_check_broadcasts_to(ctx, "sines", sines, shape, x->rank));
    tl_tensor *y;
    TL_TRY(result_like(ctx, x, result, &y));

    const rotation_job job = job_for(ctx, x, pairs, cosines, sines);
    const tl_tensor all_cosines = tl_broadcast_to(cosines, shape, x->rank);
    const tl_tensor all_sines = tl_broadcast_to(sines, shape, x->rank);
    return tl_for_few_rows(ctx, &(tl_row_job){.kernel = rotate_rows,
                                              .parameters = &job,
                                              .element_cycles = ELEMENT_CYCLES,
                                              .axes = tl_only_axis(x->rank - 1),
                                              .operands = {{y, job.work, TL_WRITE},
                                                           {x, job.work, TL_READ},
                                                           {&all_cosines, job.work, TL_READ},
                                                           {&all_sines, job.work, TL_READ}}});
}

static bool is_read_in_place(const rotation_job *job, const tl_tensor *table) {
    return table->dtype == job->work && table->strides[1] == 1;
}

/* One row of a table as contiguous elements of the work dtype: in place, or else in the scratch,
 * which has a row for each of the two tables. */
static const void *table_row(const rotation_job *job, const tl_tensor *table, int64_t position,
                             char *scratch, size_t scratch_row) {
    const int64_t size = (int64_t)tl_element_size(table->dtype);
    const char *row = table->data + position * table->strides[0] * size;
    if (is_read_in_place(job, table)) {
        return row;
    }
    const size_t work_size = tl_element_size(job->work);
    char *buffer = scratch + scratch_row * job->pairs * work_size;
    tl_copy_run(job->isa, job->pairs, row, table->dtype, table->strides[1] * size, buffer,
                job->work, (int64_t)work_size);
    return buffer;
}

/* The heads of a token are often consecutive rows, which then share one lookup. */
static void rotate_rows_at(const tl_rows *rows, const void *parameters) {
    const rotation_job *job = parameters;
    const void *cosines = NULL, *sines = NULL;
    for (size_t row = 0; row < rows->count; row++) {
        if (job->pairs != 0 && (row == 0 || rows->operands[POSITION].stride != 0)) {
            int64_t position =
                tl_index_at(tl_row(rows, POSITION, row), (uint64_t)job->cosines->shape[0] - 1);
            cosines = table_row(job, job->cosines, position, rows->scratch, 0);
            sines = table_row(job, job->sines, position, rows->scratch, 1);
        }
        rotate_row(job, rows, row, cosines, sines);
    }
}

/* Sets `*checked` to one position for each row of `x`, with a last axis of size 1. */
static tl_status check_positions(tl_context *ctx, const tl_tensor *positions, const tl_tensor *x,
                                 int64_t table_rows, tl_tensor *checked) {
    const size_t last = x->rank - 1;
    TL_TRY(tl_check_input(ctx, "positions", positions, TL_INTEGERS));
    /* Otherwise [B, L] would pass for [H, L] whenever there are as many sequences as heads. */
    TL_REQUIRE(ctx, positions->rank <= 1 || positions->rank >= last, TL_ERR_SHAPE,
               "positions has shape %s, but needs one axis, or all but the last of x: %s",
               tl_shape_of(positions).text, tl_shape_of(x).text);
    TL_TRY(tl_check_broadcasts_to(ctx, "positions", positions, x->shape, last));
    TL_TRY(tl_check_indices(ctx, positions, table_rows, checked));
    *checked = tl_broadcast_to(checked, x->shape, last);
    *checked = tl_unsqueezed(checked, last);
    return TL_OK;
}

static tl_status rotary_at(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                           const tl_tensor *sines, const tl_tensor *positions,
                           tl_rotary_pairs pairs, tl_tensor **result) {
    int64_t count;
    tl_tensor indices;
    tl_tensor *y;
    TL_TRY(check_inputs(ctx, x, cosines, sines, pairs, &count));
    TL_TRY(tl_check_rank(ctx, "cosines", cosines, 2, 2));
    TL_TRY(tl_check_shape(ctx, "sines", sines, cosines->shape, 2));
    TL_TRY(check_positions(ctx, positions, x, cosines->shape[0], &indices));
    TL_TRY(result_like(ctx, x, result, &y));

    const rotation_job job = job_for(ctx, x, pairs, cosines, sines);
    const bool in_place = is_read_in_place(&job, cosines) && is_read_in_place(&job, sines);
    return tl_for_few_rows(
        ctx,
        &(tl_row_job){.kernel = rotate_rows_at,
                      .parameters = &job,
                      .element_cycles = ELEMENT_CYCLES,
                      .scratch_bytes = in_place ? 0 : 2 * job.pairs * tl_element_size(job.work),
                      .axes = tl_only_axis(x->rank - 1),
                      .operands = {{y, job.work, TL_WRITE},
                                   {x, job.work, TL_READ},
                                   {&indices, TL_I64, TL_READ}}});
}

tl_status tl_rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                    const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result) {
    return TL_RECORDED(ctx, "rotary", rotary(ctx, x, cosines, sines, pairs, result), TL_RULE_ROTARY,
                       TL_INPUTS(x, cosines, sines, NULL), TL_RESULTS(result),
                       TL_ATTRIBUTES(pairs));
}

tl_status tl_rotary_at(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                       const tl_tensor *sines, const tl_tensor *positions, tl_rotary_pairs pairs,
                       tl_tensor **result) {
    return TL_RECORDED(ctx, "rotary_at",
                       rotary_at(ctx, x, cosines, sines, positions, pairs, result), TL_RULE_ROTARY,
                       TL_INPUTS(x, cosines, sines, positions), TL_RESULTS(result),
                       TL_ATTRIBUTES(pairs));
}
