/* The row walker. An item of its parallel loop is one piece of one tile, and a tile is a run of
 * rows that are evenly spaced in every operand. */
#include "tensor/rows.h"

#include "core/parallel.h"
#include "tensor/block.h"

#include <stdlib.h>

enum {
    TILE_ELEMENTS = 4096,      /* enough to hide the cost of a call, and it stays in the L1 cache */
    WIDE_TILE = 256,           /* adjacent rows to take at once, so that memory is read in runs */
    LINE_TILE = 16,            /* the fewest that use a whole cache line */
    BUFFER_BYTES = 256 * 1024, /* for each operand, unless one row needs more */
};

typedef struct operand_plan {
    tl_iterator row;
    size_t length;  /* of a whole piece */
    size_t advance; /* elements from one piece to the next */
    bool buffered;
    size_t buffer; /* its offset in the scratch */
} operand_plan;

typedef struct walk {
    const tl_row_job *job;
    tl_isa isa;
    tl_iterator outer;
    operand_plan plans[TL_MAX_OPERANDS];
    size_t operand_count, pieces, tile, tiles_per_run;
    bool across, scratch_per_item;
    tl_thread_scratch scratch;
} walk;

static size_t piece_length(const operand_plan *plan, size_t piece) {
    return tl_min_size(plan->length, (size_t)plan->row.count - piece * plan->advance);
}

static void move_block(const walk *w, size_t i, tl_access access, size_t count, size_t length,
                       tl_row_operand in_tensor, tl_row_operand in_buffer) {
    const tl_map_operand *operand = &w->job->operands[i];
    tl_copy_side own = {in_tensor, operand->tensor->dtype}, buffer = {in_buffer, operand->dtype};
    tl_copy_block(w->isa, count, length, access == TL_READ ? own : buffer,
                  access == TL_READ ? buffer : own);
}

/* Fills or empties the buffer of operand `i`. A row that spans several axes is a series of runs.
 * Each copy takes one run of every row or, if those are more, several runs of one row. */
static void move_buffer(const walk *w, size_t i, tl_access access, const tl_rows *rows,
                        const tl_cursor *tile, size_t piece) {
    const tl_iterator *row = &w->plans[i].row;
    const int64_t stride = w->outer.strides[i][0], step = row->strides[0][0];
    tl_row_operand buffer = rows->operands[i];
    size_t position = piece * w->plans[i].advance;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, row, (int64_t)position);
    for (size_t end = position + piece_length(&w->plans[i], piece); position < end;) {
        char *own = tile->data[i] + (cursor.data[0] - row->data[0]);
        size_t run = tl_min_size(end - position, (size_t)tl_cursor_run(&cursor, row));
        size_t runs =
            row->rank > 1 && cursor.index[0] == 0
                ? tl_min_size((end - position) / run, (size_t)(row->shape[1] - cursor.index[1]))
                : 1;
        if (runs <= rows->count) {
            runs = 1;
            move_block(w, i, access, rows->count, run, (tl_row_operand){own, stride, step}, buffer);
        }
        for (int64_t each = 0; runs > 1 && each < (int64_t)rows->count; each++) {
            move_block(w, i, access, runs, run,
                       (tl_row_operand){own + each * stride, row->strides[0][1], step},
                       (tl_row_operand){buffer.data + each * buffer.stride,
                                        (int64_t)run * buffer.step, buffer.step});
        }
        buffer.data += (int64_t)(runs * run) * buffer.step;
        position += runs * run;
        if (runs == 1) {
            tl_cursor_advance(&cursor, row, (int64_t)run);
        } else if (position < end) {
            tl_cursor_seek(&cursor, row, (int64_t)position);
        }
    }
}

static void move_buffers(const walk *w, const tl_rows *rows, const tl_cursor *tile, size_t piece,
                         tl_access access) {
    for (size_t i = 0; i < w->operand_count; i++) {
        if (w->plans[i].buffered && (w->job->operands[i].access & access)) {
            move_buffer(w, i, access, rows, tile, piece);
        }
    }
}

/* Where the kernel finds an operand. */
static tl_row_operand locate(const walk *w, size_t i, const tl_rows *rows, const tl_cursor *tile,
                             size_t piece) {
    const operand_plan *plan = &w->plans[i];
    if (w->job->operands[i].tensor == NULL) {
        return (tl_row_operand){0};
    }
    tl_row_operand at = {tile->data[i], w->outer.strides[i][0], plan->row.strides[0][0]};
    if (plan->buffered) {
        int64_t size = (int64_t)tl_element_size(w->job->operands[i].dtype);
        at.data = (char *)rows->scratch + plan->buffer;
        at.stride = w->across ? size : size * (int64_t)piece_length(plan, piece);
        at.step = w->across ? size * (int64_t)rows->count : size;
    } else {
        at.data += (int64_t)(piece * plan->advance) * at.step;
    }
    at.step = plan->length > 1 ? at.step : 0;
    return at;
}

static void walk_items(const void *job, size_t begin, size_t end, uint32_t thread) {
    const walk *w = job;
    tl_row_kernel *kernel = w->across ? w->job->across : w->job->kernel;
    tl_rows rows = {0};
    if (w->scratch.base != NULL) {
        rows.scratch = tl_scratch_of(w->scratch, w->scratch_per_item ? (uint32_t)begin : thread);
    }
    size_t tile = begin / w->pieces, piece = begin % w->pieces;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &w->outer,
                   (int64_t)(tile / w->tiles_per_run) * w->outer.shape[0] +
                       (int64_t)(tile % w->tiles_per_run * w->tile));
    for (size_t item = begin; item < end; item++) {
        rows.count = tl_min_size(w->tile, (size_t)tl_cursor_run(&cursor, &w->outer));
        rows.length = piece_length(&w->plans[0], piece);
        rows.start = piece * w->plans[0].advance;
        for (size_t i = 0; i < w->operand_count; i++) {
            rows.operands[i] = locate(w, i, &rows, &cursor, piece);
        }
        move_buffers(w, &rows, &cursor, piece, TL_READ);
        kernel(&rows, w->job->parameters);
        move_buffers(w, &rows, &cursor, piece, TL_WRITE);
        if (++piece == w->pieces) {
            piece = 0;
            tl_cursor_advance(&cursor, &w->outer, (int64_t)rows.count);
        }
    }
}

/* Splits each operand into its rows and the walk between them. Returns whether there is anything
 * to write. */
static bool split_axes(walk *w) {
    const tl_row_job *job = w->job;
    tl_tensor starts[TL_MAX_OPERANDS];
    const tl_tensor *outer[TL_MAX_OPERANDS];
    bool writes = false;
    for (size_t i = 0; i < TL_MAX_OPERANDS; i++) {
        const tl_tensor *tensor = job->operands[i].tensor;
        outer[i] = &starts[0];
        w->plans[i].buffered = false;
        if (tensor != NULL) {
            tl_tensor row = tl_collapsed(tensor, ~job->axes);
            tl_iterator_init(&w->plans[i].row, &(const tl_tensor *){&row}, 1, TL_ORDER_LOGICAL);
            starts[i] = tl_collapsed(tensor, job->axes);
            outer[i] = &starts[i];
            w->operand_count = i + 1;
            writes |= (job->operands[i].access & TL_WRITE) && tl_count(tensor) > 0;
        }
    }
    tl_iterator_init(&w->outer, outer, w->operand_count, TL_ORDER_MEMORY);
    return writes && w->outer.count > 0;
}

/* Cuts the operands into pieces and decides which need buffers. Returns the most bytes that one
 * row of a piece takes in a buffer. */
static size_t plan_operands(walk *w) {
    size_t widest = 0;
    for (size_t i = 0; i < w->operand_count; i++) {
        const tl_map_operand *operand = &w->job->operands[i];
        operand_plan *plan = &w->plans[i];
        if (operand->tensor == NULL) {
            continue;
        }
        plan->length = (size_t)plan->row.count;
        plan->advance = 0;
        if (w->pieces > 1 && plan->length > 1) {
            plan->length = plan->row.count == w->plans[0].row.count ? w->job->piece_length : 1;
            plan->advance = plan->length;
        }
        if (operand->dtype == TL_KEEP_STRIDES || plan->length == 0) {
            continue;
        }
        size_t size = tl_element_size(operand->dtype);
        bool adjacent = w->across ? w->outer.strides[i][0] == (int64_t)size
                                  : plan->length == 1 || plan->row.strides[0][0] == (int64_t)size;
        plan->buffered =
            operand->dtype != operand->tensor->dtype || plan->row.rank > 1 || !adjacent;
        if (plan->buffered) {
            widest = tl_max_size(widest, tl_size_product(plan->length, size));
        }
    }
    return widest;
}

static size_t count_items(const walk *w) {
    size_t runs = (size_t)tl_shape_count(w->outer.shape + 1, w->outer.rank - 1);
    return runs * tl_divide_up((size_t)w->outer.shape[0], w->tile) * w->pieces;
}

static void plan_tiles(walk *w, uint32_t threads) {
    const tl_iterator *row = &w->plans[0].row;
    size_t run = (size_t)w->outer.shape[0];
    int64_t stride = llabs(w->outer.strides[0][0]);
    bool interleaved = run > 1 && stride != 0 && stride < llabs(row->strides[0][0]);
    w->across = w->job->across != NULL && (interleaved || (run > 1 && row->count < TL_SHORT_ROW));
    size_t widest = plan_operands(w);

    w->tile = tl_divide_up(TILE_ELEMENTS, tl_max_size(w->plans[0].length, 1));
    size_t unit = interleaved || w->across ? LINE_TILE : 1;
    if (unit > 1) {
        w->tile = tl_max_size(w->tile, w->across || widest == 0 ? WIDE_TILE : unit);
    }
    w->tile = tl_round_up(tl_min_size(w->tile, run), unit);
    while (w->tile > unit && count_items(w) < threads) {
        w->tile = tl_round_up(w->tile / 2, unit);
    }
    if (widest > 0) {
        size_t most = tl_max_size(BUFFER_BYTES / widest, 1);
        w->tile = tl_min_size(w->tile, most > unit ? most - most % unit : most);
    }
    w->tile = tl_max_size(tl_min_size(w->tile, run), 1);
    w->tiles_per_run = tl_divide_up(run, w->tile);
}

static tl_status allocate_scratch(tl_context *ctx, walk *w, size_t items) {
    size_t bytes =
        tl_size_aligned(w->across ? w->job->across_scratch_bytes : w->job->scratch_bytes);
    for (size_t i = 0; i < w->operand_count; i++) {
        operand_plan *plan = &w->plans[i];
        if (plan->buffered) {
            size_t size = w->tile * tl_element_size(w->job->operands[i].dtype);
            plan->buffer = bytes;
            bytes = tl_size_sum(bytes, tl_size_aligned(tl_size_product(plan->length, size)));
        }
    }
    /* A few huge rows should not cost a buffer for every thread. */
    w->scratch_per_item = items < ctx->threads;
    w->scratch = (tl_thread_scratch){NULL, bytes};
    if (bytes == 0) {
        return TL_OK;
    }
    w->scratch.base = tl_scratch(ctx, tl_size_product(bytes, tl_min_size(items, ctx->threads)));
    return tl_allocated(w->scratch.base);
}

tl_status tl_for_each_row(tl_context *ctx, const tl_row_job *job) {
    walk w;
    w.job = job;
    w.isa = ctx->isa;
    w.operand_count = 0;
    if (!split_axes(&w)) {
        return TL_OK;
    }
    size_t length = (size_t)w.plans[0].row.count;
    w.pieces = job->piece_length != 0 && length != 0 ? tl_divide_up(length, job->piece_length) : 1;
    double cycles = job->element_cycles * (double)w.outer.count * (double)(length + 1);
    plan_tiles(&w, cycles >= 2 * ctx->grain.cycles ? ctx->threads : 1);
    size_t items = count_items(&w);
    TL_TRY(allocate_scratch(ctx, &w, items));
    tl_parallel(ctx, items, cycles / (double)items, walk_items, &w);
    return TL_OK;
}
