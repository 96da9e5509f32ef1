/* The generator as docs/internals/random.md defines it: one number at a time, with no library. */
#ifndef TESTS_PHILOX_H
#define TESTS_PHILOX_H

#include <stdint.h>

typedef struct generator {
    uint64_t seed, stream, counter;
} generator;

/* The 32-bit or 64-bit draw `index`, counted from the current position of `g`. */
uint64_t reference_draw(generator g, uint64_t index, int width);

/* Draw `index` as an integer below `bound`. */
uint64_t reference_below(generator g, uint64_t index, uint64_t bound);

#endif
