/* Window functions that are sums of cosines. */
#ifndef TL_OPS_SIGNAL_WINDOW_H
#define TL_OPS_SIGNAL_WINDOW_H

#include "tensor/result.h"

enum { TL_COSINE_TERMS = 3 };

/* Sets element `j` of the vector `y` to the sum of `weights[k] * cos(2 pi k j / period)`. */
void tl_fill_cosine_window(tl_context *ctx, const double weights[TL_COSINE_TERMS], int64_t period,
                           const tl_tensor *y);

#endif
