/* The counter-based generator Philox4x32-10. docs/internals/random.md has the fixed layout of its
 * counters. */
#ifndef TL_KERNELS_RANDOM_PHILOX_H
#define TL_KERNELS_RANDOM_PHILOX_H

#include "kernels/family.h"

/* Where a call's random numbers start. A block is Philox's 16-byte output for one counter, and
 * block `n` of the call has the counter `counter + n`. */
typedef struct tl_sequence {
    uint64_t seed, stream, counter;
} tl_sequence;

__extension__ typedef unsigned __int128 tl_uint128;

enum { TL_BLOCK_BYTES = 16, TL_BLOCK_BATCH = 16 };

typedef struct tl_philox_kernels {
    /* Writes `count` blocks from number `first` on. `to` needs room for a multiple of
     * TL_BLOCK_BATCH. */
    void (*blocks)(const tl_sequence *sequence, uint64_t first, size_t count, void *to);

    /* Bounded integers from draws `first` to `first + count - 1`, each uniform below its bound. The
     * first has `bound`, which is not zero, and each later one's is `growth` larger. */
    void (*below)(const tl_sequence *sequence, uint64_t first, size_t count, uint64_t bound,
                  uint64_t growth, uint64_t *to);
} tl_philox_kernels;

TL_FAMILY_BY_ISA(tl_philox_kernels)

/* The number of blocks that `draws` draws of `bytes` each use. */
static inline uint64_t tl_blocks_for(size_t draws, size_t bytes) {
    return tl_divide_up(draws, TL_BLOCK_BYTES / bytes);
}

#endif
