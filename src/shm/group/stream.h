/* A set of tensors as one stream of bytes, which goes through a group's buffers a chunk at a time.
 * Each tensor's elements follow those of the one before, from a multiple of 8 bytes. */
#ifndef TL_SHM_GROUP_STREAM_H
#define TL_SHM_GROUP_STREAM_H

#include "tensor/iterator.h"

typedef struct tl_stream_item {
    const tl_tensor *tensor;
    size_t begin, end; /* in the stream */
    tl_iterator elements;
} tl_stream_item;

typedef struct tl_byte_stream {
    tl_stream_item *items;
    size_t count, bytes;
    tl_isa isa;
} tl_byte_stream;

/* Places tensors that have been checked, in scratch memory. tl_stream_order must follow. */
tl_status tl_stream_new(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                        tl_byte_stream *stream);

/* Chooses the order of each item's elements. */
void tl_stream_order(const tl_byte_stream *stream, tl_order order);

/* Consecutive elements of one item. */
typedef struct tl_stream_piece {
    const tl_stream_item *item;
    size_t first, count;
    size_t offset; /* of the first, from the start of the chunk */
} tl_stream_piece;

/* The piece's own memory if its elements are adjacent there, or else NULL. */
char *tl_piece_data(tl_stream_piece piece);

/* Copy a piece to and from adjacent elements. */
void tl_pack_piece(tl_isa isa, tl_stream_piece piece, char *to);
void tl_unpack_piece(tl_isa isa, tl_stream_piece piece, const char *from);

/* A range of the stream, in parts that each belong to a rank. Rank `r` has the `part_bytes` from
 * `begin + r * part_step`, as far as the stream goes. All are multiples of 8. */
typedef struct tl_chunk {
    size_t begin, part_bytes, part_step;
} tl_chunk;

typedef void tl_piece_fn(const void *job, uint32_t rank, tl_stream_piece piece);

/* The ranks from `first`, `count` of them, going round after `size - 1`. */
typedef struct tl_ranks {
    uint32_t first, count, size;
} tl_ranks;

/* Calls `visit` for all the elements in the parts of `ranks`, on the context's threads. */
void tl_visit_chunk(tl_context *ctx, const tl_byte_stream *stream, tl_chunk chunk, tl_ranks ranks,
                    double byte_cycles, tl_piece_fn *visit, const void *job);

#endif
