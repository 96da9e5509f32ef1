/* Sums whose order does not depend on the vector width.
 *
 * A sum has a fixed number of chains, a power of two, and term `i` goes to chain `i % chains`. They
 * fill as many vectors as the instruction set needs. At the end the second half of the chains is
 * added to the first until one is left, which is between vectors at first and then within one. */
#ifndef TL_KERNELS_SIMD_CHAINS_H
#define TL_KERNELS_SIMD_CHAINS_H

#include "kernels/chains.h"
#include "kernels/simd/unroll.h"

/* For many short sums at once, which hide each other's latency: 16 chains of f32, or 8 of f64. */
#define SHORT_CHAINS (TL_SHORT_CHAIN_BYTES / sizeof(real))
#define SHORT_VECTORS (SHORT_CHAINS / LANES)

/* For a sum that runs alone: twice as many. */
#define LONG_CHAINS (TL_LONG_CHAIN_BYTES / sizeof(real))
#define LONG_VECTORS (LONG_CHAINS / LANES)

/* Going down from the last vector of chains, the one that vector `v` is added to. As two nested
 * loops the tree is unrolled too late for gcc to keep the chains in registers. */
TL_INLINE size_t folded_into(size_t v) {
    return v - ((size_t)1 << (63 - __builtin_clzll(v)));
}

/* Folds `count` vectors of chains into one, for v_sum to finish. Overwrites them. */
TL_INLINE vreal v_fold_chains(vreal *chains, size_t count) {
    TL_UNROLL
    for (size_t v = count - 1; v > 0; v--) {
        chains[folded_into(v)] += chains[v];
    }
    return chains[0];
}

TL_INLINE real v_sum_chains(vreal *chains, size_t count) {
    return v_sum(v_fold_chains(chains, count));
}

/* A step of v_sum for two vectors at once. In each group of `2 * half` lanes, the first half of the
 * result is the sum of the two halves of `a`, and the second half is that of `b`. */
TL_INLINE vreal v_fold_both(vreal a, vreal b, size_t half) {
    const vint lanes = v_lane_numbers(), is_b = (lanes & (integer)half) != 0;
    const vint first = (lanes & ~(integer)half) + (is_b & (integer)LANES);
    return v_pick(a, b, first) + v_pick(a, b, first + (integer)half);
}

/* Moves the first vector of chains to the end. A loop that adds to `chains[0]` and then calls this
 * needs no unrolling. A rotation does not change which chains v_fold_chains adds together. Written
 * as a shift, it would become a memmove, which keeps the chains out of the registers. */
TL_INLINE void v_rotate_chains(vreal *chains, size_t count) {
    vreal carried = chains[0];
    EACH(i, count) {
        const vreal replaced = chains[count - 1 - i];
        chains[count - 1 - i] = carried;
        carried = replaced;
    }
}

#endif
