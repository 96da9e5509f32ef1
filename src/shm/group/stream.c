/* A set of tensors as one stream of bytes. */
#include "shm/group/stream.h"

#include "core/parallel.h"
#include "tensor/copy.h"

#include <string.h>

/* An item of the parallel loop. */
enum { BLOCK_BYTES = 4096 };

#define STREAM_BYTES_LIMIT (UINT64_C(1) << 60)

tl_status tl_stream_new(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                        tl_byte_stream *stream) {
    tl_stream_item *items = tl_scratch(ctx, tl_size_product(count, sizeof *items));
    TL_TRY(tl_allocated(items));
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        items[i].tensor = tensors[i];
        items[i].begin = bytes;
        items[i].end = bytes + tl_bytes(tensors[i]);
        bytes = tl_round_up(items[i].end, sizeof(double));
        TL_REQUIRE(ctx, bytes < STREAM_BYTES_LIMIT, TL_ERR_LIMIT,
                   "the tensors have 2^60 bytes or more");
    }
    *stream = (tl_byte_stream){items, count, bytes, ctx->isa};
    return TL_OK;
}

void tl_stream_order(const tl_byte_stream *stream, tl_order order) {
    for (size_t i = 0; i < stream->count; i++) {
        tl_iterator_init(&stream->items[i].elements, &stream->items[i].tensor, 1, order);
    }
}

char *tl_piece_data(tl_stream_piece piece) {
    const tl_iterator *elements = &piece.item->elements;
    size_t size = tl_element_size(piece.item->tensor->dtype);
    bool is_adjacent = elements->rank == 1 && elements->strides[0][0] == (int64_t)size;
    return is_adjacent ? elements->data[0] + piece.first * size : NULL;
}

/* One of `to` and `from` is NULL, and stands for the piece. */
static void copy_piece(tl_isa isa, tl_stream_piece piece, const char *from, char *to) {
    const tl_iterator *elements = &piece.item->elements;
    tl_dtype dtype = piece.item->tensor->dtype;
    int64_t size = (int64_t)tl_element_size(dtype), stride = elements->strides[0][0];
    char *data = tl_piece_data(piece);
    if (data != NULL) {
        memcpy(to != NULL ? to : data, to != NULL ? data : from, piece.count * (size_t)size);
        return;
    }
    tl_cursor cursor;
    tl_cursor_seek(&cursor, elements, (int64_t)piece.first);
    for (int64_t done = 0, run; done < (int64_t)piece.count; done += run) {
        run = tl_min_int((int64_t)piece.count - done, tl_cursor_run(&cursor, elements));
        if (to != NULL) {
            tl_copy_run(isa, (size_t)run, cursor.data[0], dtype, stride, to + done * size, dtype,
                        size);
        } else {
            tl_copy_run(isa, (size_t)run, from + done * size, dtype, size, cursor.data[0], dtype,
                        stride);
        }
        tl_cursor_advance(&cursor, elements, run);
    }
}

void tl_pack_piece(tl_isa isa, tl_stream_piece piece, char *to) {
    copy_piece(isa, piece, NULL, to);
}

void tl_unpack_piece(tl_isa isa, tl_stream_piece piece, const char *from) {
    copy_piece(isa, piece, from, NULL);
}

typedef struct visit_job {
    const tl_byte_stream *stream;
    tl_chunk chunk;
    tl_ranks ranks;
    size_t blocks; /* in a part */
    tl_piece_fn *visit;
    const void *job;
} visit_job;

/* The first item that ends after `offset`, or the end of the items. */
static const tl_stream_item *item_at(const tl_byte_stream *stream, size_t offset) {
    const tl_stream_item *item = stream->items;
    for (size_t left = stream->count; left > 0;) {
        size_t half = left / 2;
        bool is_before = item[half].end <= offset;
        item += is_before ? half + 1 : 0;
        left = is_before ? left - half - 1 : half;
    }
    return item;
}

static void visit_range(const visit_job *job, uint32_t rank, size_t begin, size_t end) {
    const tl_stream_item *last = job->stream->items + job->stream->count;
    for (const tl_stream_item *item = item_at(job->stream, begin); item < last && item->begin < end;
         item++) {
        size_t from = tl_max_size(begin, item->begin), to = tl_min_size(end, item->end);
        size_t size = tl_element_size(item->tensor->dtype);
        if (from < to) {
            job->visit(job->job, rank,
                       (tl_stream_piece){item, (from - item->begin) / size, (to - from) / size,
                                         from - job->chunk.begin});
        }
    }
}

static void visit_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const visit_job *job = argument;
    while (begin < end) {
        uint32_t rank = (job->ranks.first + (uint32_t)(begin / job->blocks)) % job->ranks.size;
        size_t first = begin % job->blocks, count = tl_min_size(end - begin, job->blocks - first);
        size_t part = job->chunk.begin + rank * job->chunk.part_step;
        visit_range(job, rank, part + first * BLOCK_BYTES,
                    part + tl_min_size((first + count) * BLOCK_BYTES, job->chunk.part_bytes));
        begin += count;
    }
}

void tl_visit_chunk(tl_context *ctx, const tl_byte_stream *stream, tl_chunk chunk, tl_ranks ranks,
                    double byte_cycles, tl_piece_fn *visit, const void *job) {
    size_t left = stream->bytes - tl_min_size(chunk.begin, stream->bytes);
    size_t bytes = tl_min_size(chunk.part_bytes, left), blocks = tl_divide_up(bytes, BLOCK_BYTES);
    tl_parallel(ctx, blocks * ranks.count, (double)tl_min_size(bytes, BLOCK_BYTES) * byte_cycles,
                visit_blocks, &(visit_job){stream, chunk, ranks, blocks, visit, job});
}
