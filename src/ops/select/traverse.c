/* Reading a tensor in pieces, and running a kernel on runs. */
#include "ops/select/traverse.h"

#include "core/parallel.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"

void tl_piece_reader_init(tl_piece_reader *reader, tl_isa isa, const tl_tensor *x, tl_dtype dtype) {
    reader->isa = isa;
    reader->from = x->dtype;
    reader->to = dtype;
    tl_iterator_init(&reader->iterator, &x, 1, TL_ORDER_LOGICAL);
}

const void *tl_read_piece(const tl_piece_reader *reader, int64_t start, tl_piece *buffer) {
    const tl_iterator *iterator = &reader->iterator;
    const int64_t size = (int64_t)tl_element_size(reader->to), step = iterator->strides[0][0];
    if (reader->from == reader->to && iterator->rank == 1 && step == size) {
        return iterator->data[0] + start * size;
    }
    const int64_t length = (int64_t)tl_piece_length(reader, start);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, start);
    for (int64_t done = 0; done < length;) {
        const int64_t run = tl_min_int(tl_cursor_run(&cursor, iterator), length - done);
        tl_copy_run(reader->isa, (size_t)run, cursor.data[0], reader->from, step,
                    (char *)buffer + done * size, reader->to, size);
        tl_cursor_advance(&cursor, iterator, run);
        done += run;
    }
    return buffer;
}

tl_range tl_range_of(const tl_context *ctx, const tl_tensor *x) {
    if (tl_count(x) == 0) {
        return (tl_range){0, -1};
    }
    const tl_tensor distinct = tl_without_repeats(x);
    tl_piece_reader reader;
    tl_piece_reader_init(&reader, ctx->isa, &distinct, TL_I64);
    tl_range range = {INT64_MAX, INT64_MIN};
    for (int64_t start = 0; start < reader.iterator.count; start += TL_PIECE_LENGTH) {
        tl_piece buffer;
        tl_select_kernels_for(ctx->isa)->widen_range(
            tl_piece_length(&reader, start), tl_read_piece(&reader, start, &buffer), &range);
    }
    /* The two may come from different reads of an element that another process changed. */
    range.most = tl_max_int(range.most, range.least);
    return range;
}

enum { ITEM_LENGTH = 64, RUN_OPERANDS = 3 };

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
    tl_rows row = {.count = 1};
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, (int64_t)(begin * ITEM_LENGTH));
    for (size_t position = begin * ITEM_LENGTH; position < stop; position += row.length) {
        row.length = tl_min_size(stop - position, (size_t)tl_cursor_run(&cursor, iterator));
        for (size_t i = 0; i < RUN_OPERANDS; i++) {
            row.operands[i] = (tl_row_operand){cursor.data[i], .step = iterator->strides[i][0]};
        }
        job->kernel(&row, job->parameters);
        tl_cursor_advance(&cursor, iterator, (int64_t)row.length);
    }
}

void tl_for_each_run(tl_context *ctx, tl_row_kernel *kernel, const void *parameters,
                     double element_cycles, const tl_tensor *const operands[3]) {
    run_job job;
    job.kernel = kernel;
    job.parameters = parameters;
    tl_iterator_init(&job.iterator, operands, RUN_OPERANDS, TL_ORDER_MEMORY);
    tl_parallel(ctx, tl_divide_up((size_t)job.iterator.count, ITEM_LENGTH),
                ITEM_LENGTH * element_cycles, run_items, &job);
}
