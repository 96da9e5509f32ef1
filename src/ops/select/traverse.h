/* Two ways through tensors of any strides: reading one in row-major order a piece at a time, and
 * running a kernel on the runs of several, where they lie. Nothing here can fail. */
#ifndef TL_OPS_SELECT_TRAVERSE_H
#define TL_OPS_SELECT_TRAVERSE_H

#include "kernels/select/select.h"
#include "tensor/iterator.h"

enum { TL_PIECE_LENGTH = 512 };

/* Room for a piece of any dtype. */
typedef struct tl_piece {
    int64_t elements[TL_PIECE_LENGTH];
} tl_piece;

typedef struct tl_piece_reader {
    tl_isa isa;
    tl_dtype from, to;
    tl_iterator iterator;
} tl_piece_reader;

/* Prepares to read `x` as `dtype`. */
void tl_piece_reader_init(tl_piece_reader *reader, tl_isa isa, const tl_tensor *x, tl_dtype dtype);

/* The number of elements in the piece that begins at `start`. */
static inline size_t tl_piece_length(const tl_piece_reader *reader, int64_t start) {
    return (size_t)tl_min_int(reader->iterator.count - start, TL_PIECE_LENGTH);
}

/* That piece's elements, contiguous: in the tensor itself if they are there, or else in `buffer`.
 */
const void *tl_read_piece(const tl_piece_reader *reader, int64_t start, tl_piece *buffer);

/* Sets `*distinct` to `x` with its broadcast axes collapsed, and returns how many copies of that
 * make up `x`. */
int64_t tl_undo_broadcast(const tl_tensor *x, tl_tensor *distinct);

/* The least and the greatest of integers, or 0 and -1 if there are none. A broadcast element is
 * read once. */
tl_value_range tl_range_of(tl_context *ctx, const tl_tensor *x);

/* Calls `kernel` with runs as its rows, on the context's threads. The first operand sets the shape
 * and the order, and the others broadcast to it. */
void tl_for_each_run(tl_context *ctx, tl_row_kernel *kernel, const void *parameters,
                     double element_cycles, const tl_tensor *const *operands, size_t operand_count);

#endif
