/* Reading a tensor in pieces, and running a kernel on runs. */
#include "ops/select/traverse.h"

#include "core/parallel.h"
#include "kernels/pointwise/validate.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"

void tl_piece_reader_init(tl_piece_reader *reader, tl_isa isa, const tl_tensor *x, tl_dtype dtype) {
    reader->isa = isa;
    reader->from = x->dtype;
    reader->to = dtype;
    tl_iterator_init(&reader->iterator, &x, 1, TL_ORDER_LOGICAL);
}

/* The next elements from the cursor, at most `most`: whole runs that are evenly spaced, or else
 * part of one. */
static void next_runs(const tl_iterator *iterator, const tl_cursor *cursor, size_t most,
                      tl_rows *runs) {
    runs->length = tl_min_size(most, (size_t)tl_cursor_run(cursor, iterator));
    runs->count = 1;
    if (iterator->rank > 1 && cursor->index[0] == 0) {
        runs->count =
            tl_min_size(most / runs->length, (size_t)(iterator->shape[1] - cursor->index[1]));
    }
    for (size_t i = 0; i < iterator->operand_count; i++) {
        const int64_t *strides = iterator->strides[i];
        runs->operands[i] =
            (tl_row_operand){cursor->data[i], runs->count > 1 ? strides[1] : 0, strides[0]};
    }
}

/* Moves the cursor past `runs`, and returns how many elements they have. */
static size_t skip_runs(const tl_iterator *iterator, tl_cursor *cursor, const tl_rows *runs) {
    const int64_t before_last = (int64_t)runs->count - 1;
    cursor->index[1] += before_last;
    for (size_t i = 0; i < iterator->operand_count; i++) {
        cursor->data[i] += before_last * runs->operands[i].stride;
    }
    tl_cursor_advance(cursor, iterator, (int64_t)runs->length);
    return runs->count * runs->length;
}

const void *tl_read_piece(const tl_piece_reader *reader, int64_t start, tl_piece *buffer) {
    const tl_iterator *iterator = &reader->iterator;
    const int64_t size = (int64_t)tl_element_size(reader->to), step = iterator->strides[0][0];
    if (reader->from == reader->to && iterator->rank == 1 && step == size) {
        return iterator->data[0] + start * size;
    }
    const size_t length = tl_piece_length(reader, start);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, start);
    tl_rows runs = {0};
    for (size_t done = 0; done < length; done += skip_runs(iterator, &cursor, &runs)) {
        next_runs(iterator, &cursor, length - done, &runs);
        const tl_row_operand to = {(char *)buffer + (int64_t)done * size,
                                   (int64_t)runs.length * size, size};
        tl_copy_block(reader->isa, runs.count, runs.length,
                      (tl_copy_side){runs.operands[0], reader->from},
                      (tl_copy_side){to, reader->to});
    }
    return buffer;
}

int64_t tl_undo_broadcast(const tl_tensor *x, tl_tensor *distinct) {
    *distinct = tl_without_repeats(x);
    return tl_count(x) / tl_max_int(tl_count(distinct), 1);
}

typedef struct range_job {
    tl_piece_reader reader;
    _Atomic int64_t *least, *most;
} range_job;

/* Relaxed is enough, because the range is read after the parallel loop has ended. */
static void widen_by_pieces(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const range_job *job = argument;
    tl_value_range range = {INT64_MAX, INT64_MIN};
    for (size_t i = begin; i < end; i++) {
        const int64_t start = (int64_t)i * TL_PIECE_LENGTH;
        tl_piece buffer;
        tl_select_kernels_for(job->reader.isa)
            ->widen_range(tl_piece_length(&job->reader, start),
                          tl_read_piece(&job->reader, start, &buffer), &range);
    }
    tl_atomic_extremum(job->least, range.least, false);
    tl_atomic_extremum(job->most, range.most, true);
}

tl_value_range tl_range_of(tl_context *ctx, const tl_tensor *x) {
    if (tl_count(x) == 0) {
        return (tl_value_range){0, -1};
    }
    const tl_tensor distinct = tl_without_repeats(x);
    _Atomic int64_t least = INT64_MAX, most = INT64_MIN;
    range_job job = {.least = &least, .most = &most};
    tl_piece_reader_init(&job.reader, ctx->isa, &distinct, TL_I64);
    tl_parallel(ctx, tl_divide_up((size_t)tl_count(&distinct), TL_PIECE_LENGTH),
                TL_PIECE_LENGTH * 0.3, widen_by_pieces, &job);
    /* The two may come from different reads of an element that another process changed. */
    return (tl_value_range){least, tl_max_int(least, most)};
}

enum { ITEM_LENGTH = 64 };

typedef struct run_job {
    tl_row_kernel *kernel;
    const void *parameters;
    tl_iterator iterator;
} run_job;

static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const run_job *job = argument;
    const tl_iterator *iterator = &job->iterator;
    const size_t stop = tl_min_size(end * ITEM_LENGTH, (size_t)iterator->count);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, (int64_t)(begin * ITEM_LENGTH));
    tl_rows runs = {0};
    for (size_t at = begin * ITEM_LENGTH; at < stop; at += skip_runs(iterator, &cursor, &runs)) {
        next_runs(iterator, &cursor, stop - at, &runs);
        job->kernel(&runs, job->parameters);
    }
}

void tl_for_each_run(tl_context *ctx, tl_row_kernel *kernel, const void *parameters,
                     double element_cycles, const tl_tensor *const *operands,
                     size_t operand_count) {
    run_job job;
    job.kernel = kernel;
    job.parameters = parameters;
    tl_iterator_init(&job.iterator, operands, operand_count, TL_ORDER_MEMORY);
    tl_parallel(ctx, tl_divide_up((size_t)job.iterator.count, ITEM_LENGTH),
                ITEM_LENGTH * element_cycles, run_items, &job);
}
