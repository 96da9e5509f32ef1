/* What other operations need to know about a linear layer. */
#ifndef TL_OPS_NN_LINEAR_H
#define TL_OPS_NN_LINEAR_H

#include "ops/nn/layer.h"
#include "tenlane/linear.h"

/* The shape of the packed B that the layer's weights start with. */
tl_gemm_shape tl_linear_shape(const tl_linear *layer);

bool tl_linear_is_gated(const tl_linear *layer);

#endif
