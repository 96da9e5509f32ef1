/* Packing a mask into a bitmap, and visiting its set bits. */
#include "ops/select/bitmap.h"

#include "core/parallel.h"
#include "tensor/view.h"

#include <string.h>

enum { WORDS = TL_PIECE_LENGTH / TL_WORD_BITS };

/* A bitmap is an i64 matrix with one of these for each piece, and one more for the total. */
typedef struct packed_piece {
    int64_t earlier;
    uint64_t words[WORDS];
} packed_piece;

static int64_t total_of(const tl_tensor *bitmap) {
    return ((const packed_piece *)bitmap->data)[bitmap->shape[0] - 1].earlier;
}

typedef struct pack_job {
    tl_piece_reader mask;
    packed_piece *pieces;
} pack_job;

/* Leaves each piece's own count in its `earlier`. */
static void pack_pieces(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const pack_job *job = argument;
    for (size_t i = begin; i < end; i++) {
        const int64_t start = (int64_t)i * TL_PIECE_LENGTH;
        tl_piece buffer;
        memset(job->pieces[i].words, 0, sizeof job->pieces[i].words);
        job->pieces[i].earlier =
            tl_select_kernels_for(job->mask.isa)
                ->pack(tl_piece_length(&job->mask, start),
                       tl_read_piece(&job->mask, start, &buffer), job->pieces[i].words);
    }
}

static tl_status pack(tl_context *ctx, const tl_tensor *mask, tl_tensor **bitmap) {
    const size_t count = tl_divide_up((size_t)tl_count(mask), TL_PIECE_LENGTH);
    const int64_t shape[] = {(int64_t)count + 1, sizeof(packed_piece) / sizeof(int64_t)};
    TL_TRY(tl_temporary(ctx, TL_I64, shape, 2, bitmap));
    pack_job job;
    tl_piece_reader_init(&job.mask, ctx->isa, mask, TL_BOOL);
    job.pieces = (packed_piece *)(*bitmap)->data;
    tl_parallel(ctx, count, TL_PIECE_LENGTH * 0.25, pack_pieces, &job);
    job.pieces[count] = (packed_piece){0};
    int64_t total = 0;
    for (size_t i = 0; i <= count; i++) {
        const int64_t own = job.pieces[i].earlier;
        job.pieces[i].earlier = total;
        total += own;
    }
    return TL_OK;
}

/* A broadcast mask is counted from a copy of its distinct elements, and packed whole only once
 * there is a result. So one that is too large is refused at once. */
tl_status tl_bitmap_and_result(tl_context *ctx, const tl_tensor *mask, tl_result_spec spec,
                               tl_tensor **result, tl_tensor **y, tl_tensor **bitmap) {
    tl_tensor collapsed;
    const tl_tensor *distinct = &collapsed;
    const int64_t copies = tl_undo_broadcast(mask, &collapsed);
    if (copies > 1) {
        TL_TRY(tl_snapshot(ctx, &distinct, TL_BOOL, TL_LAYOUT_ROW_MAJOR));
    }
    TL_TRY(pack(ctx, distinct, bitmap));
    const int64_t shape[] = {total_of(*bitmap) * copies, spec.rank > 1 ? spec.shape[1] : 0};
    spec.shape = shape;
    TL_TRY(tl_result(ctx, result, &spec, y));
    if (copies > 1 && shape[0] > 0) {
        const tl_tensor whole = tl_broadcast_to(distinct, mask->shape, mask->rank);
        return pack(ctx, &whole, bitmap);
    }
    return TL_OK;
}

typedef struct visit_job {
    const packed_piece *pieces;
    tl_selection_fn *visit;
    const void *job;
} visit_job;

static void visit_pieces(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const visit_job *job = argument;
    tl_selection selection;
    for (size_t i = begin; i < end; i++) {
        const packed_piece *piece = &job->pieces[i];
        if (piece[1].earlier == piece->earlier) {
            continue;
        }
        size_t count = 0;
        for (size_t word = 0; word < WORDS; word++) {
            for (uint64_t bits = piece->words[word]; bits != 0; bits &= bits - 1) {
                selection.positions[count++] =
                    (uint16_t)(word * TL_WORD_BITS + (size_t)__builtin_ctzll(bits));
            }
        }
        selection.start = (int64_t)i * TL_PIECE_LENGTH;
        selection.earlier = piece->earlier;
        selection.count = count;
        job->visit(job->job, &selection);
    }
}

void tl_for_each_selection(tl_context *ctx, const tl_tensor *bitmap, tl_selection_fn *visit,
                           const void *job) {
    const size_t count = (size_t)bitmap->shape[0] - 1;
    const double cycles = 20 + 3 * (double)total_of(bitmap) / (double)tl_max_size(count, 1);
    tl_parallel(ctx, count, cycles, visit_pieces,
                &(visit_job){(const packed_piece *)bitmap->data, visit, job});
}
