/* A random order, for callers that have a seed and no generator. */
#ifndef TL_OPS_PERMUTATION_H
#define TL_OPS_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

/* Writes 0 to `count - 1` in the order that tl_random_permutation gives from a generator in this
 * state. It reads back what it wrote, but never uses that as an index. */
void tl_permutation(uint64_t seed, uint64_t stream, uint64_t counter, size_t count,
                    int64_t *indices);

#endif
