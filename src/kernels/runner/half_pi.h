/* Payne-Hanek range reduction, for angles too large for a few parts of pi / 2. */
#ifndef TL_KERNELS_RUNNER_HALF_PI_H
#define TL_KERNELS_RUNNER_HALF_PI_H

#include <stdbool.h>

/* x - n pi / 2 for the nearest integer n, and whether n is odd. `x` is finite, and at least 1. */
double tl_reduce_by_half_pi(double x, bool *odd);

#endif
