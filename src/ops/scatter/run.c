/* Choosing how to run a scatter. In place, each way reads and writes only the elements that the
 * indices name, so processes can update different rows of one shared table concurrently. */
#include "ops/scatter/run.h"

#include "core/parallel.h"
#include "ops/scatter/slices.h"
#include "ops/scatter/slots.h"
#include "ops/scatter/sorted.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <stdlib.h>

enum { TO = TL_SCATTER_TO };

tl_status tl_scatter_result(tl_context *ctx, const tl_tensor *x, tl_tensor **result,
                            tl_scatter_job *job) {
    if (result != NULL && *result != NULL && tl_is_same_view(x, *result)) {
        job->x = NULL;
        job->y = *result;
        return tl_check_destination(ctx, "result", *result, TL_ALL_DTYPES);
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    job->x = x;
    job->y = y;
    return TL_OK;
}

/* Interleaved rows share cache lines, so each thread takes one band of them: a multiple of this. */
enum { BAND_ROWS = 16 };

typedef struct element_job {
    const tl_scatter_rows *rows;
    tl_row_kernel *kernel;
    size_t rows_per_item;
} element_job;

static void scatter_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const element_job *job = argument;
    const tl_iterator *starts = &job->rows->starts;
    const size_t first = begin * job->rows_per_item;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, starts, (int64_t)first);
    tl_rows rows = {.length = job->rows->length};
    size_t left = tl_min_size(end * job->rows_per_item, (size_t)starts->count) - first;
    for (; left > 0; left -= rows.count) {
        rows.count = tl_min_size(left, (size_t)tl_cursor_run(&cursor, starts));
        for (size_t i = 0; i < TL_SCATTER_OPERANDS; i++) {
            rows.operands[i] =
                (tl_row_operand){cursor.data[i], starts->strides[i][0], job->rows->steps[i]};
        }
        job->kernel(&rows, &job->rows->last_index);
        tl_cursor_advance(&cursor, starts, (int64_t)rows.count);
    }
}

/* Applies the job's `combine` to the destination itself. */
static void combine(tl_context *ctx, const tl_scatter_job *job, const tl_scatter_rows *rows) {
    if (tl_has_slices(job, rows)) {
        tl_scatter_slices(ctx, job, rows);
        return;
    }
    const bool interleaved = llabs(rows->starts.strides[TO][0]) < llabs(rows->steps[TO]);
    const size_t band = tl_divide_up((size_t)rows->starts.count, ctx->threads);
    const element_job elements = {
        rows, tl_scatter_kernel_for(ctx->isa, job->combine, job->to.dtype)->elements,
        interleaved ? tl_round_up(band, BAND_ROWS) : 1};
    tl_parallel(ctx, tl_divide_up((size_t)rows->starts.count, elements.rows_per_item),
                3 * (double)elements.rows_per_item * (double)rows->length, scatter_rows, &elements);
}

static void write_identity(tl_context *ctx, tl_scatter_job job) {
    const double identity = tl_identity_of(job.combine);
    double storage;
    tl_copy_run(ctx->isa, 1, &identity, TL_F64, 0, &storage, job.to.dtype, 0);
    const tl_tensor scalar = tl_over(&storage, job.to.dtype, NULL, 0);
    job.source = tl_broadcast_to(&scalar, job.indices.shape, job.indices.rank);
    job.combine = TL_COMBINE_REPLACE;
    tl_scatter_rows rows;
    tl_find_scatter_rows(&job, &rows);
    combine(ctx, &job, &rows);
}

/* Replaces an operand that overlaps `y` by a copy, in which broadcast axes stay broadcast. */
static tl_status move_apart(tl_context *ctx, tl_tensor *operand, const tl_tensor *y) {
    if (tl_may_overlap(operand, y)) {
        const tl_tensor distinct = tl_without_repeats(operand), *copy = &distinct;
        TL_TRY(tl_snapshot(ctx, &copy, operand->dtype, TL_LAYOUT_ANY));
        *operand = tl_broadcast_to(copy, operand->shape, operand->rank);
    }
    return TL_OK;
}

tl_status tl_run_scatter(tl_context *ctx, tl_scatter_job *job) {
    if (tl_count(&job->indices) == 0) {
        tl_copy_initial(ctx, job);
        return TL_OK;
    }
    TL_TRY(move_apart(ctx, &job->indices, job->y));
    TL_TRY(move_apart(ctx, &job->source, job->y));
    tl_scatter_rows rows;
    tl_find_scatter_rows(job, &rows);
    const bool widens_values = tl_is_narrow(job->to.dtype) && job->combine != TL_COMBINE_REPLACE;
    const bool needs_buffers = widens_values || job->averages,
               has_slices = tl_has_slices(job, &rows);
    if (needs_buffers && has_slices && tl_is_worth_sorting(job, &rows)) {
        return tl_scatter_sorted(ctx, job, &rows);
    }
    if (needs_buffers || (job->indices.dtype != TL_I64 && !has_slices)) {
        return tl_scatter_through_slots(ctx, job, &rows);
    }
    tl_copy_initial(ctx, job);
    if (job->excludes_self) {
        write_identity(ctx, *job);
    }
    combine(ctx, job, &rows);
    return TL_OK;
}
