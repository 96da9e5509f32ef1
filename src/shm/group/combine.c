/* Reducing the ranks' elements with the elementwise kernels, in blocks that stay in the L1 cache.
 */
#include "shm/group/combine.h"

#include "kernels/pointwise/elementwise.h"
#include "tensor/check.h"
#include "tensor/copy.h"

#include <string.h>

enum { BLOCK_BYTES = 2048 };

typedef struct block {
    _Alignas(TL_ALIGNMENT) char bytes[BLOCK_BYTES];
} block;

static tl_map_kernel *kernel_for(tl_isa isa, tl_dtype dtype, tl_binary_op op) {
    tl_kernel_pair pair = tl_binary_kernels_for(isa, dtype)->by_op[op];
    return tl_is_float(dtype) ? pair.floats : pair.integers;
}

static void apply(tl_map_kernel *kernel, size_t count, void *to, const void *a, const void *b) {
    kernel(count, (void *[]){to, (void *)a, (void *)b}, NULL, 0);
}

static void cast(tl_isa isa, size_t count, const void *from, tl_dtype from_dtype, void *to,
                 tl_dtype to_dtype) {
    tl_copy_run(isa, count, from, from_dtype, (int64_t)tl_element_size(from_dtype), to, to_dtype,
                (int64_t)tl_element_size(to_dtype));
}

/* `own` is this rank's elements, or NULL if they are in its payload. `divisors` is for a mean. */
static void combine_block(const tl_collective *call, tl_stream_piece piece, const char *own,
                          const block *divisors, char *to) {
    const tl_group *group = call->group;
    tl_isa isa = call->stream.isa;
    tl_dtype dtype = piece.item->tensor->dtype, wide = tl_compute_dtype(dtype);
    tl_map_kernel *kernel = kernel_for(isa, dtype,
                                       call->parameter == TL_REDUCE_MIN   ? TL_BINARY_MIN
                                       : call->parameter == TL_REDUCE_MAX ? TL_BINARY_MAX
                                                                          : TL_BINARY_ADD);
    block wide_total, operand;
    char *total = dtype == wide ? to : wide_total.bytes;
    const char *so_far = NULL;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        const char *next = rank == group->rank && own != NULL
                               ? own
                               : tl_incoming(group, rank)->payload + piece.offset;
        if (dtype != wide) {
            char *widened = rank == 0 ? total : operand.bytes;
            cast(isa, piece.count, next, dtype, widened, wide);
            next = widened;
        }
        if (rank > 0) {
            apply(kernel, piece.count, total, so_far, next);
        }
        so_far = rank > 0 ? total : next;
    }
    if (call->parameter == TL_REDUCE_MEAN) {
        apply(kernel_for(isa, dtype, TL_BINARY_DIVIDE), piece.count, total, total, divisors);
    }
    if (dtype != wide) {
        cast(isa, piece.count, total, wide, to, dtype);
    }
}

/* A cache line that this core has just read is cheap for it to write, so each rank gets the result
 * in the place of what it sent. It is made in the first such place, which is an operand of the
 * first step only. */
static void combine_and_reply(const tl_collective *call, tl_stream_piece piece,
                              const block *divisors, block *packed) {
    const tl_group *group = call->group;
    const char *own = tl_piece_data(piece);
    if (own == NULL) {
        tl_pack_piece(call->stream.isa, piece, packed->bytes);
        own = packed->bytes;
    }
    uint32_t first = group->rank == 0;
    char *result = tl_incoming(group, first)->payload + piece.offset;
    combine_block(call, piece, own, divisors, result);
    for (uint32_t rank = first + 1; rank < group->size; rank++) {
        if (rank != group->rank) {
            memcpy(tl_incoming(group, rank)->payload + piece.offset, result,
                   piece.count * tl_element_size(piece.item->tensor->dtype));
        }
    }
    tl_unpack_piece(call->stream.isa, piece, result);
}

void tl_combine_piece(const tl_collective *call, tl_stream_piece piece, bool is_split) {
    tl_dtype dtype = piece.item->tensor->dtype, wide = tl_compute_dtype(dtype);
    size_t length = BLOCK_BYTES / tl_element_size(wide);
    block packed, divisors;
    if (call->parameter == TL_REDUCE_MEAN) {
        tl_copy_run(call->stream.isa, tl_min_size(length, piece.count),
                    &(double){call->group->size}, TL_F64, 0, divisors.bytes, wide,
                    (int64_t)tl_element_size(wide));
    }
    for (size_t done = 0; done < piece.count; done += length) {
        tl_stream_piece part = {piece.item, piece.first + done,
                                tl_min_size(length, piece.count - done),
                                piece.offset + done * tl_element_size(dtype)};
        if (is_split) {
            combine_and_reply(call, part, &divisors, &packed);
        } else {
            combine_block(call, part, NULL, &divisors, packed.bytes);
            tl_unpack_piece(call->stream.isa, part, packed.bytes);
        }
    }
}
