/* The Mersenne Twister, MT19937, with which ONNX's reference implementation draws the mask of a
 * Dropout that has a seed. */
#ifndef TL_KERNELS_RUNNER_TWISTER_H
#define TL_KERNELS_RUNNER_TWISTER_H

#include <stddef.h>
#include <stdint.h>

/* Whether each of the generator's first `count` 53-bit numbers in [0, 1) is at least `ratio`. */
void tl_twister_mask(uint32_t seed, double ratio, size_t count, uint8_t *mask);

#endif
