/* Running a kernel over rows. A tile is a group of consecutive rows that are evenly spaced in every
 * operand, and a piece is a section of their length. One item of the parallel loop is one piece of
 * one tile. */
#include "tensor/rows.h"

#include "core/parallel.h"
#include "tensor/copy.h"

#include <stdlib.h>

enum {
    TILE_ELEMENTS = 4096,      /* amortises a kernel call, and fits in the L1 cache */
    WIDE_TILE = 256,           /* interleaved rows per tile, so that reads are contiguous */
    LINE_TILE = 16,            /* the fewest interleaved rows that fill a cache line */
    MIN_TRANSPOSED = 4,        /* the shortest axis that is worth reading by transposing */
    BUFFER_BYTES = 256 * 1024, /* for each operand, unless one row needs more */
};

typedef struct operand_layout {
    tl_iterator row;
    size_t length;  /* of a whole piece */
    size_t advance; /* elements from one piece to the next */
    bool buffered;
    bool has_runs; /* its rows span two axes, and are read in place */
    size_t buffer; /* its offset in the scratch */
} operand_layout;

typedef struct row_plan {
    const tl_row_job *job;
    tl_isa isa;
    tl_iterator outer;
    operand_layout layouts[TL_MAX_OPERANDS];
    size_t operand_count, pieces, tile, tiles_per_run;
    bool across, scratch_per_item;
    tl_thread_scratch scratch;
} row_plan;

static size_t piece_length(const operand_layout *layout, size_t piece) {
    return tl_min_size(layout->length, (size_t)layout->row.count - piece * layout->advance);
}

static void transfer_block(const row_plan *plan, size_t i, tl_access access, size_t count,
                           size_t length, tl_row_operand in_tensor, tl_row_operand in_buffer) {
    const tl_map_operand *operand = &plan->job->operands[i];
    tl_copy_side tensor = {in_tensor, operand->tensor->dtype}, buffer = {in_buffer, operand->dtype};
    tl_copy_block(plan->isa, count, length, access == TL_READ ? tensor : buffer,
                  access == TL_READ ? buffer : tensor);
}

/* Copies operand `i` to its buffer (TL_READ) or back. A row that spans several axes is a series of
 * runs. Each block copy takes one run of every row, or several runs of one row if that is more. */
static void transfer_buffer(const row_plan *plan, size_t i, tl_access access, const tl_rows *rows,
                            const tl_cursor *tile, size_t piece) {
    const tl_iterator *row = &plan->layouts[i].row;
    const int64_t stride = plan->outer.strides[i][0], step = row->strides[0][0];
    tl_row_operand buffer = rows->operands[i];
    size_t position = piece * plan->layouts[i].advance;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, row, (int64_t)position);
    for (size_t end = position + piece_length(&plan->layouts[i], piece); position < end;) {
        char *first = tile->data[i] + (cursor.data[0] - row->data[0]);
        size_t run = tl_min_size(end - position, (size_t)tl_cursor_run(&cursor, row));
        size_t runs =
            row->rank > 1 && cursor.index[0] == 0
                ? tl_min_size((end - position) / run, (size_t)(row->shape[1] - cursor.index[1]))
                : 1;
        if (runs <= rows->count) {
            runs = 1;
            transfer_block(plan, i, access, rows->count, run, (tl_row_operand){first, stride, step},
                           buffer);
        }
        for (int64_t each = 0; runs > 1 && each < (int64_t)rows->count; each++) {
            transfer_block(plan, i, access, runs, run,
                           (tl_row_operand){first + each * stride, row->strides[0][1], step},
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

static void transfer_buffers(const row_plan *plan, const tl_rows *rows, const tl_cursor *tile,
                             size_t piece, tl_access access) {
    for (size_t i = 0; i < plan->operand_count; i++) {
        if (plan->layouts[i].buffered && (plan->job->operands[i].access & access)) {
            transfer_buffer(plan, i, access, rows, tile, piece);
        }
    }
}

/* The address and strides at which the kernel finds operand `i`: in its tensor or its buffer. */
static tl_row_operand locate(const row_plan *plan, size_t i, const tl_rows *rows,
                             const tl_cursor *tile, size_t piece) {
    const operand_layout *layout = &plan->layouts[i];
    if (plan->job->operands[i].tensor == NULL) {
        return (tl_row_operand){0};
    }
    tl_row_operand at = {tile->data[i], plan->outer.strides[i][0], layout->row.strides[0][0]};
    if (layout->buffered) {
        int64_t size = (int64_t)tl_element_size(plan->job->operands[i].dtype);
        at.data = (char *)rows->scratch + layout->buffer;
        at.stride = plan->across ? size : size * (int64_t)piece_length(layout, piece);
        at.step = plan->across ? size * (int64_t)rows->count : size;
    } else if (!layout->has_runs) {
        at.data += (int64_t)(piece * layout->advance) * at.step;
    }
    at.step = layout->length > 1 ? at.step : 0;
    return at;
}

static void run_items(const void *job, size_t begin, size_t end, uint32_t thread) {
    const row_plan *plan = job;
    tl_row_kernel *kernel = plan->across ? plan->job->across : plan->job->kernel;
    tl_rows rows = {0};
    if (plan->scratch.base != NULL) {
        rows.scratch =
            tl_scratch_of(plan->scratch, plan->scratch_per_item ? (uint32_t)begin : thread);
    }
    if (plan->layouts[0].has_runs) {
        rows.run_length = (size_t)plan->layouts[0].row.shape[0];
        rows.run_step = plan->layouts[0].row.strides[0][1];
    }
    size_t tile = begin / plan->pieces, piece = begin % plan->pieces;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &plan->outer,
                   (int64_t)(tile / plan->tiles_per_run) * plan->outer.shape[0] +
                       (int64_t)(tile % plan->tiles_per_run * plan->tile));
    for (size_t item = begin; item < end; item++) {
        rows.count = tl_min_size(plan->tile, (size_t)tl_cursor_run(&cursor, &plan->outer));
        rows.length = piece_length(&plan->layouts[0], piece);
        rows.start = piece * plan->layouts[0].advance;
        for (size_t i = 0; i < plan->operand_count; i++) {
            rows.operands[i] = locate(plan, i, &rows, &cursor, piece);
        }
        transfer_buffers(plan, &rows, &cursor, piece, TL_READ);
        kernel(&rows, plan->job->parameters);
        transfer_buffers(plan, &rows, &cursor, piece, TL_WRITE);
        piece++;
        if (piece == plan->pieces) {
            piece = 0;
            tl_cursor_advance(&cursor, &plan->outer, (int64_t)rows.count);
        }
    }
}

/* Splits each operand's axes into those within a row and those between rows. Returns whether there
 * is anything to write. */
static bool split_axes(row_plan *plan) {
    const tl_row_job *job = plan->job;
    tl_tensor starts[TL_MAX_OPERANDS];
    const tl_tensor *outer[TL_MAX_OPERANDS];
    bool writes = false;
    for (size_t i = 0; i < TL_MAX_OPERANDS; i++) {
        const tl_tensor *tensor = job->operands[i].tensor;
        outer[i] = &starts[0];
        plan->layouts[i].buffered = false;
        plan->layouts[i].has_runs = false;
        if (tensor != NULL) {
            tl_tensor row = tl_collapsed(tensor, ~job->axes);
            tl_iterator_init(&plan->layouts[i].row, &(const tl_tensor *){&row}, 1,
                             TL_ORDER_LOGICAL);
            starts[i] = tl_collapsed(tensor, job->axes);
            outer[i] = &starts[i];
            plan->operand_count = i + 1;
            writes |= (job->operands[i].access & TL_WRITE) && tl_count(tensor) > 0;
        }
    }
    tl_iterator_init(&plan->outer, outer, plan->operand_count, TL_ORDER_MEMORY);
    return writes && plan->outer.count > 0;
}

/* Cuts the operands into pieces and decides which need buffers. Returns the most bytes that one
 * row of a piece takes in a buffer. */
static size_t plan_operands(row_plan *plan) {
    size_t widest = 0;
    for (size_t i = 0; i < plan->operand_count; i++) {
        const tl_map_operand *operand = &plan->job->operands[i];
        operand_layout *layout = &plan->layouts[i];
        if (operand->tensor == NULL) {
            continue;
        }
        layout->length = (size_t)layout->row.count;
        layout->advance = 0;
        if (plan->pieces > 1 && layout->length > 1) {
            layout->length =
                layout->row.count == plan->layouts[0].row.count ? plan->job->piece_length : 1;
            layout->advance = layout->length;
        }
        if (operand->dtype == TL_KEEP_STRIDES || layout->length == 0) {
            continue;
        }
        size_t size = tl_element_size(operand->dtype);
        bool contiguous = plan->across
                              ? plan->outer.strides[i][0] == (int64_t)size
                              : layout->length == 1 || layout->row.strides[0][0] == (int64_t)size;
        const bool is_usable = contiguous && operand->dtype == operand->tensor->dtype;
        layout->has_runs = is_usable && i == 0 && layout->row.rank == 2 && plan->across &&
                           plan->job->across_takes_runs;
        layout->buffered = !is_usable || (layout->row.rank > 1 && !layout->has_runs);
        if (layout->buffered) {
            widest = tl_max_size(widest, tl_size_product(layout->length, size));
        }
    }
    return widest;
}

static size_t count_items(const row_plan *plan) {
    size_t runs = (size_t)tl_shape_count(plan->outer.shape + 1, plan->outer.rank - 1);
    return runs * tl_divide_up((size_t)plan->outer.shape[0], plan->tile) * plan->pieces;
}

/* The bytes between a row's elements along its last axis, or along the one before if that is closer
 * and long enough to be read by transposing. */
static int64_t closest_step(const tl_iterator *row) {
    const int64_t step = llabs(row->strides[0][0]);
    const bool transposes =
        row->rank > 1 && row->shape[1] >= MIN_TRANSPOSED && row->strides[0][1] > 0;
    return transposes ? tl_min_int(step, row->strides[0][1]) : step;
}

static void plan_tiles(row_plan *plan, uint32_t threads) {
    const tl_iterator *row = &plan->layouts[0].row;
    size_t run = (size_t)plan->outer.shape[0];
    int64_t stride = llabs(plan->outer.strides[0][0]);
    bool interleaved = run > 1 && stride != 0 && stride < closest_step(row);
    plan->across =
        plan->job->across != NULL && (interleaved || (run > 1 && row->count < TL_SHORT_ROW));
    size_t widest = plan_operands(plan);

    plan->tile = tl_divide_up(TILE_ELEMENTS, tl_max_size(plan->layouts[0].length, 1));
    size_t unit = interleaved || plan->across ? LINE_TILE : 1;
    if (unit > 1) {
        plan->tile = tl_max_size(plan->tile, plan->across || widest == 0 ? WIDE_TILE : unit);
    }
    const size_t asked = plan->across ? plan->job->across_tile : plan->job->tile;
    if (asked != 0 && widest == 0) {
        /* A run is cut evenly, and into a number of tiles that the threads can share. */
        size_t tiles = tl_divide_up(run, asked);
        plan->tile = tl_divide_up(run, tiles > 1 ? tl_round_up(tiles, threads) : 1);
    }
    plan->tile = tl_round_up(tl_min_size(plan->tile, run), unit);
    while (plan->tile > unit && count_items(plan) < threads) {
        plan->tile = tl_round_up(plan->tile / 2, unit);
    }
    if (widest > 0) {
        size_t most = tl_max_size(BUFFER_BYTES / widest, 1);
        plan->tile = tl_min_size(plan->tile, most > unit ? most - most % unit : most);
    }
    plan->tile = tl_max_size(tl_min_size(plan->tile, run), 1);
    plan->tiles_per_run = tl_divide_up(run, plan->tile);
}

static tl_status allocate_scratch(tl_context *ctx, row_plan *plan, size_t items) {
    size_t bytes =
        tl_size_aligned(plan->across ? plan->job->across_scratch_bytes : plan->job->scratch_bytes);
    for (size_t i = 0; i < plan->operand_count; i++) {
        operand_layout *layout = &plan->layouts[i];
        if (layout->buffered) {
            size_t size = plan->tile * tl_element_size(plan->job->operands[i].dtype);
            layout->buffer = bytes;
            bytes = tl_size_sum(bytes, tl_size_aligned(tl_size_product(layout->length, size)));
        }
    }
    /* A few huge rows should not cost a buffer for every thread. */
    plan->scratch_per_item = items < ctx->threads;
    plan->scratch = (tl_thread_scratch){NULL, bytes};
    if (bytes == 0) {
        return TL_OK;
    }
    plan->scratch.base = tl_scratch(ctx, tl_size_product(bytes, tl_min_size(items, ctx->threads)));
    return tl_allocated(plan->scratch.base);
}

tl_status tl_for_each_row(tl_context *ctx, const tl_row_job *job) {
    row_plan plan;
    plan.job = job;
    plan.isa = ctx->isa;
    plan.operand_count = 0;
    if (!split_axes(&plan)) {
        return TL_OK;
    }
    size_t length = (size_t)plan.layouts[0].row.count;
    plan.pieces =
        job->piece_length != 0 && length != 0 ? tl_divide_up(length, job->piece_length) : 1;
    double cycles = job->element_cycles * (double)plan.outer.count * (double)(length + 1);
    plan_tiles(&plan, cycles >= 2 * ctx->grain.cycles ? ctx->threads : 1);
    size_t items = count_items(&plan);
    TL_TRY(allocate_scratch(ctx, &plan, items));
    tl_parallel(ctx, items, cycles / (double)items, run_items, &plan);
    return TL_OK;
}
