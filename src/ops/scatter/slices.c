/* Scattering slices. The threads divide the destination among them: each reads all the indices, and
 * takes the slices that go to its own part. So repeated indices keep their order with no sort and
 * no lock, and no two threads write one element, even if another process changes the indices. */
#include "ops/scatter/slices.h"

#include "core/parallel.h"

#include <stdlib.h>

enum { TO = TL_SCATTER_TO, INDICES = TL_SCATTER_INDICES, SOURCE = TL_SCATTER_SOURCE };

/* The indices that are read at once, and the bytes of a slice that are one item's. */
enum { CHUNK = 256, PIECE_BYTES = 16 << 10 };

/* A part is made of blocks of neighbouring slices. Large blocks keep the threads off each other's
 * cache lines, and many blocks keep the parts even where the indices cluster. */
enum { MIN_BLOCK_BYTES = 16 << 10, MAX_BLOCK_BYTES = 256 << 10, BLOCKS_PER_PART = 8 };

/* With this many pieces for each thread, the destination need not be divided any further. */
enum { PIECES_PER_THREAD = 4 };

/* An item is one part of the destination, for one piece of the slices of one run of rows. */
typedef struct slice_job {
    const tl_scatter_rows *rows;
    const tl_scatter_kernel *kernel;
    tl_isa isa;
    tl_dtype index_dtype;
    size_t piece_length, pieces_per_run, parts;
    unsigned block_bits; /* the log2 of the indices in a block */
} slice_job;

bool tl_has_slices(const tl_scatter_job *job, const tl_scatter_rows *rows) {
    const tl_iterator *starts = &rows->starts;
    const int64_t size = (int64_t)tl_element_size(job->to.dtype);
    return starts->shape[0] > 1 && starts->strides[INDICES][0] == 0 &&
           starts->strides[TO][0] == size &&
           (starts->strides[SOURCE][0] == size || starts->strides[SOURCE][0] == 0);
}

/* Fibonacci hashing, which spreads consecutive blocks evenly. */
static uint64_t part_of(const slice_job *job, uint64_t index) {
    return ((index >> job->block_bits) * UINT64_C(0x9e3779b97f4a7c15) >> 32) * job->parts >> 32;
}

static void scatter_piece(slice_job job, char *const *starts, size_t length, size_t first_part,
                          size_t parts) {
    const int64_t to_step = job.rows->steps[TO], source_step = job.rows->steps[SOURCE];
    const int64_t index_step = job.rows->steps[INDICES];
    const uint64_t last = job.rows->last_index;
    char *const to = starts[TO], *const source = starts[SOURCE];
    uint64_t indices[CHUNK];
    tl_slice_pair pairs[CHUNK];
    for (size_t start = 0; start < job.rows->length; start += CHUNK) {
        const size_t count = tl_min_size(CHUNK, job.rows->length - start);
        tl_copy_run(job.isa, count, starts[INDICES] + (int64_t)start * index_step, job.index_dtype,
                    index_step, indices, TL_I64, sizeof *indices);
        size_t taken = 0;
        for (size_t i = 0; i < count; i++) {
            /* Another process may have changed the index since it was checked. */
            if (__builtin_expect(indices[i] <= last, 1)) {
                pairs[taken] = (tl_slice_pair){source + (int64_t)(start + i) * source_step,
                                               to + (int64_t)indices[i] * to_step};
                /* With no branch, since the part cannot be predicted. */
                taken += parts == job.parts
                             ? 1
                             : (size_t)(part_of(&job, indices[i]) - first_part < parts);
            }
        }
        job.kernel->slices(pairs, taken, length, job.rows->starts.strides[SOURCE][0] == 0);
    }
}

/* Consecutive parts of one piece take a single pass over the indices. */
static void scatter_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const slice_job *job = argument;
    const size_t run = (size_t)job->rows->starts.shape[0];
    for (size_t parts; begin < end; begin += parts) {
        const size_t piece = begin / job->parts, first_part = begin % job->parts;
        const size_t offset = piece % job->pieces_per_run * job->piece_length;
        tl_cursor cursor;
        tl_cursor_seek(&cursor, &job->rows->starts,
                       (int64_t)(piece / job->pieces_per_run * run + offset));
        parts = tl_min_size(job->parts - first_part, end - begin);
        scatter_piece(*job, cursor.data, tl_min_size(job->piece_length, run - offset), first_part,
                      parts);
    }
}

static unsigned block_bits_of(const tl_scatter_rows *rows, size_t parts) {
    const int64_t step = tl_max_int(llabs(rows->steps[TO]), 1);
    const int64_t even = (int64_t)(rows->last_index / (parts * BLOCKS_PER_PART)) * step;
    const int64_t bytes = tl_clamp_int(even, MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
    return 63 - (unsigned)__builtin_clzll((uint64_t)(bytes / step) | 1);
}

void tl_scatter_slices(tl_context *ctx, const tl_scatter_job *job, const tl_scatter_rows *rows) {
    const size_t size = tl_element_size(job->to.dtype), run = (size_t)rows->starts.shape[0];
    slice_job slices = {rows, tl_scatter_kernel_for(ctx->isa, job->combine, job->to.dtype),
                        ctx->isa, job->indices.dtype,
                        .pieces_per_run = tl_divide_up(run * size, PIECE_BYTES)};
    slices.piece_length = tl_min_size(run, PIECE_BYTES / size);
    const size_t pieces = (size_t)rows->starts.count / run * slices.pieces_per_run;
    slices.block_bits = block_bits_of(rows, ctx->threads);
    const size_t blocks = (rows->last_index >> slices.block_bits) + 1;
    const bool has_enough = pieces >= (size_t)ctx->threads * PIECES_PER_THREAD;
    slices.parts = has_enough ? 1 : tl_min_size(ctx->threads, blocks);
    const double cycles = (double)rows->length * (4 + (double)(slices.piece_length * size) / 8);
    tl_parallel(ctx, pieces * slices.parts, cycles / (double)slices.parts, scatter_items, &slices);
}
