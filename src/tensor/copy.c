/* Copying elements between any strides and dtypes. */
#include "tensor/copy.h"

#include "core/parallel.h"
#include "kernels/movement/copy.h"
#include "kernels/movement/transpose.h"
#include "tensor/iterator.h"
#include "tensor/view.h"

#include <stdlib.h>

/* In elements: an item of the parallel loop, the stack buffers of a strided cast, and a tile of a
 * transpose, whose source and destination together fit in the L1 cache. */
enum { ITEM_LENGTH = 64, BUFFER_LENGTH = 256, TILE_SIDE = 64, TILE_AREA = 2048 };
enum { TILE_MULTIPLE = 16 }; /* of columns: the lanes of the widest vector */
enum { DST, SRC };

void tl_copy_run(tl_isa isa, size_t count, const void *from, tl_dtype from_dtype,
                 int64_t from_stride, void *to, tl_dtype to_dtype, int64_t to_stride) {
    const tl_copy_kernels *kernels = tl_copy_kernels_for(isa);
    size_t from_size = tl_element_size(from_dtype);
    size_t to_size = tl_element_size(to_dtype);
    if (from_dtype == to_dtype) {
        kernels->strided(count, to_size, from, from_stride, to, to_stride);
        return;
    }
    tl_cast_kernel *cast = kernels->cast[from_dtype][to_dtype];
    double gathered[BUFFER_LENGTH];
    double converted[BUFFER_LENGTH];
    if (from_stride == 0 && count != 0) {
        cast(1, from, converted);
        kernels->strided(count, to_size, converted, 0, to, to_stride);
        return;
    }
    bool gathers = from_stride != (int64_t)from_size;
    bool scatters = to_stride != (int64_t)to_size;
    size_t step = gathers || scatters ? BUFFER_LENGTH : count;
    for (size_t done = 0; done < count; done += step) {
        size_t part = tl_min_size(count - done, step);
        const char *source = (const char *)from + (int64_t)done * from_stride;
        char *target = (char *)to + (int64_t)done * to_stride;
        if (gathers) {
            kernels->strided(part, from_size, source, from_stride, gathered, (int64_t)from_size);
        }
        cast(part, gathers ? (const void *)gathered : source,
             scatters ? (void *)converted : target);
        if (scatters) {
            kernels->strided(part, to_size, converted, (int64_t)to_size, target, to_stride);
        }
    }
}

/* With fewer rows or columns than this, the transpose kernel's square tiles are nearly empty. */
enum { MIN_TRANSPOSE_SIDE = 4 };

/* Up to this size, calling memcpy for a run costs more than moving its bytes. */
enum { SHORT_RUN_BYTES = 512 };

static tl_copy_side transposed(tl_copy_side side) {
    return (tl_copy_side){{side.at.data, side.at.step, side.at.stride}, side.dtype};
}

static void copy_rows(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to) {
    for (int64_t row = 0; row < (int64_t)count; row++) {
        tl_copy_run(isa, length, from.at.data + row * from.at.stride, from.dtype, from.at.step,
                    to.at.data + row * to.at.stride, to.dtype, to.at.step);
    }
}

/* Copies with one call of a kernel, if the strides allow that. */
static bool copy_at_once(tl_isa isa, size_t count, size_t length, tl_copy_side from,
                         tl_copy_side to) {
    if (from.at.stride == from.at.step * (int64_t)length &&
        to.at.stride == to.at.step * (int64_t)length) {
        copy_rows(isa, 1, count * length, from, to);
        return true;
    }
    int64_t size = (int64_t)tl_element_size(from.dtype);
    if (from.dtype != to.dtype || size < 4 || from.at.step != size) {
        return false;
    }
    const size_t run_bytes = length * (size_t)size;
    if (to.at.step == size && length >= MIN_TRANSPOSE_SIDE && run_bytes <= SHORT_RUN_BYTES) {
        tl_copy_kernels_for(isa)->short_runs(count, run_bytes / 4, from.at.data, from.at.stride,
                                             to.at.data, to.at.stride);
        return true;
    }
    if (tl_min_size(count, length) < MIN_TRANSPOSE_SIDE || to.at.stride != size) {
        return false;
    }
    tl_transpose_kernels_for(isa, from.dtype)
        ->transpose(count, length, from.at.data, from.at.stride / size, to.at.data,
                    to.at.step / size);
    return true;
}

void tl_copy_block(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to) {
    if (copy_at_once(isa, count, length, from, to) ||
        copy_at_once(isa, length, count, transposed(from), transposed(to))) {
        return;
    }
    bool by_columns =
        tl_min_size(count, length) < TL_SHORT_ROW
            ? length < count
            : llabs(from.at.stride) + llabs(to.at.stride) < llabs(from.at.step) + llabs(to.at.step);
    if (by_columns) {
        copy_rows(isa, length, count, transposed(from), transposed(to));
    } else {
        copy_rows(isa, count, length, from, to);
    }
}

typedef struct copy_job {
    tl_isa isa;
    tl_dtype from, to;
    tl_iterator iterator;
    /* For a transpose: the source's contiguous axis, the tile size, and an iterator over the
     * tiles. */
    size_t source_axis;
    int64_t tile_rows, tile_columns;
    tl_iterator tiles;
} copy_job;

/* Copies the whole runs at the cursor as one block, if they are short and several. It takes no more
 * than `left` elements, and returns how many it took. */
static size_t copy_short_runs(const copy_job *job, tl_cursor *cursor, size_t left) {
    const tl_iterator *iterator = &job->iterator;
    const size_t length = (size_t)iterator->shape[0];
    if (iterator->rank == 1 || cursor->index[0] != 0 || length > SHORT_RUN_BYTES / sizeof(float)) {
        return 0;
    }
    const int64_t rows = tl_min_int(iterator->shape[1] - cursor->index[1],
                                    (int64_t)(tl_min_size(left, TILE_AREA) / length));
    if (rows < 2) {
        return 0;
    }
    const int64_t *from = iterator->strides[SRC], *to = iterator->strides[DST];
    tl_copy_block(job->isa, (size_t)rows, length,
                  (tl_copy_side){{cursor->data[SRC], from[1], from[0]}, job->from},
                  (tl_copy_side){{cursor->data[DST], to[1], to[0]}, job->to});
    cursor->index[1] += rows - 1;
    cursor->data[SRC] += (rows - 1) * from[1];
    cursor->data[DST] += (rows - 1) * to[1];
    tl_cursor_advance(cursor, iterator, (int64_t)length);
    return (size_t)rows * length;
}

static void copy_runs(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const copy_job *job = argument;
    const tl_iterator *iterator = &job->iterator;
    size_t left = tl_min_size(end * ITEM_LENGTH, (size_t)iterator->count) - begin * ITEM_LENGTH;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, iterator, (int64_t)(begin * ITEM_LENGTH));
    while (left > 0) {
        const size_t copied = copy_short_runs(job, &cursor, left);
        if (copied != 0) {
            left -= copied;
            continue;
        }
        size_t run = tl_min_size(left, (size_t)tl_cursor_run(&cursor, iterator));
        tl_copy_run(job->isa, run, cursor.data[SRC], job->from, iterator->strides[SRC][0],
                    cursor.data[DST], job->to, iterator->strides[DST][0]);
        tl_cursor_advance(&cursor, iterator, (int64_t)run);
        left -= run;
    }
}

static void copy_tiles(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const copy_job *job = argument;
    const tl_iterator *whole = &job->iterator;
    int64_t size = (int64_t)tl_element_size(job->to);
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->tiles, (int64_t)begin);
    for (size_t tile = begin; tile < end; tile++) {
        int64_t rows = whole->shape[0] - cursor.index[0] * job->tile_rows;
        int64_t columns =
            whole->shape[job->source_axis] - cursor.index[job->source_axis] * job->tile_columns;
        tl_transpose_kernels_for(job->isa, job->to)
            ->transpose(tl_min_size((size_t)rows, (size_t)job->tile_rows),
                        tl_min_size((size_t)columns, (size_t)job->tile_columns), cursor.data[SRC],
                        whole->strides[SRC][0] / size, cursor.data[DST],
                        whole->strides[DST][job->source_axis] / size);
        tl_cursor_advance(&cursor, &job->tiles, 1);
    }
}

static void step_by_tiles(tl_iterator *tiles, size_t axis, int64_t side) {
    tiles->count /= tiles->shape[axis];
    tiles->shape[axis] = (tiles->shape[axis] + side - 1) / side;
    tiles->count *= tiles->shape[axis];
    tiles->strides[DST][axis] *= side;
    tiles->strides[SRC][axis] *= side;
}

/* Plans a tiled transpose if the two tensors are contiguous along different axes. */
static bool plan_transpose(copy_job *job) {
    const tl_iterator *whole = &job->iterator;
    int64_t size = (int64_t)tl_element_size(job->to);
    if (job->from != job->to || size < 4 || whole->strides[DST][0] != size ||
        whole->strides[SRC][0] == size || whole->strides[SRC][0] == 0) {
        return false;
    }
    for (size_t axis = 1; axis < whole->rank; axis++) {
        /* Runs are faster than thin tiles, unless another axis scatters their reads. */
        const bool is_thin = tl_min_int(whole->shape[0], whole->shape[axis]) < MIN_TRANSPOSE_SIDE;
        if (whole->strides[SRC][axis] == size && (axis > 1 || !is_thin)) {
            job->source_axis = axis;
            job->tile_rows = tl_min_int(whole->shape[0], TILE_SIDE);
            job->tile_columns = TILE_AREA / job->tile_rows / TILE_MULTIPLE * TILE_MULTIPLE;
            job->tiles = *whole;
            step_by_tiles(&job->tiles, 0, job->tile_rows);
            step_by_tiles(&job->tiles, axis, job->tile_columns);
            return true;
        }
    }
    return false;
}

void tl_copy_elements(tl_context *ctx, const tl_tensor *src, const tl_tensor *dst) {
    copy_job job;
    job.isa = ctx->isa;
    job.from = src->dtype;
    job.to = dst->dtype;
    tl_iterator_init(&job.iterator, (const tl_tensor *[]){dst, src}, 2, TL_ORDER_MEMORY);
    size_t count = (size_t)job.iterator.count;
    if (count != 0 && plan_transpose(&job)) {
        size_t tiles = (size_t)job.tiles.count;
        tl_parallel(ctx, tiles, (double)count / (double)tiles, copy_tiles, &job);
    } else {
        double cycles = job.iterator.rank > 1 ? 0.5 : 0.06 * (double)tl_element_size(job.to);
        tl_parallel(ctx, tl_divide_up(count, ITEM_LENGTH), ITEM_LENGTH * cycles, copy_runs, &job);
    }
}

void tl_fill_elements(tl_context *ctx, double value, const tl_tensor *dst) {
    tl_tensor scalar = tl_over(&value, TL_F64, NULL, 0);
    tl_copy_elements(ctx, &scalar, dst);
}
