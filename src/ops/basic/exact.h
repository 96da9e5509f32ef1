/* The range of integers that each dtype represents exactly. */
#ifndef TL_OPS_BASIC_EXACT_H
#define TL_OPS_BASIC_EXACT_H

#include "core/error.h"

/* Fails unless `dtype` represents every integer from `least` to `most` exactly. */
static inline tl_status tl_check_holds(tl_context *ctx, tl_dtype dtype, int64_t least,
                                       int64_t most) {
    static const int64_t ranges[][2] = {
        [TL_F32] = {-(1 << 24), 1 << 24},  [TL_F64] = {-(1LL << 53), 1LL << 53},
        [TL_F16] = {-2048, 2048},          [TL_BF16] = {-256, 256},
        [TL_I8] = {INT8_MIN, INT8_MAX},    [TL_I16] = {INT16_MIN, INT16_MAX},
        [TL_I32] = {INT32_MIN, INT32_MAX}, [TL_I64] = {INT64_MIN, INT64_MAX},
        [TL_U8] = {0, UINT8_MAX},          [TL_BOOL] = {0, 1}};
    TL_REQUIRE(ctx, least >= ranges[dtype][0] && most <= ranges[dtype][1], TL_ERR_ARGUMENT,
               "%s holds the integers from %" PRId64 " to %" PRId64 ", not from %" PRId64
               " to %" PRId64,
               tl_dtype_name(dtype), ranges[dtype][0], ranges[dtype][1], least, most);
    return TL_OK;
}

#endif
