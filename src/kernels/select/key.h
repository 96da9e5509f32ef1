/* Comparing elements of any dtype where they lie, with no conversion. */
#ifndef TL_KERNELS_SELECT_KEY_H
#define TL_KERNELS_SELECT_KEY_H

#include "kernels/family.h"

#include <string.h>

/* The key of every NaN. It is also that of the largest i64. */
#define TL_LAST_KEY INT64_MAX

/* `bits` are sign-extended, and `infinity` is the bits of the positive one. */
static inline int64_t tl_float_key(int64_t bits, int64_t magnitude_mask, int64_t infinity) {
    const int64_t magnitude = bits & magnitude_mask, sign = -(int64_t)(bits < 0);
    return magnitude > infinity ? TL_LAST_KEY : (magnitude ^ sign) - sign;
}

/* An integer that orders elements as tl_sort does: -0 equals 0, and NaN is above every number. */
static inline __attribute__((always_inline)) int64_t tl_key_at(const char *address,
                                                               tl_dtype dtype) {
    int16_t i16;
    int32_t i32;
    int64_t i64;
    switch (dtype) {
    case TL_BOOL:
        return *address != 0;
    case TL_U8:
        return *(const uint8_t *)address;
    case TL_I8:
        return *(const int8_t *)address;
    case TL_I16:
    case TL_F16:
    case TL_BF16:
        memcpy(&i16, address, sizeof i16);
        return dtype == TL_I16 ? i16
                               : tl_float_key(i16, INT16_MAX, dtype == TL_F16 ? 0x7C00 : 0x7F80);
    case TL_I32:
    case TL_F32:
        memcpy(&i32, address, sizeof i32);
        return dtype == TL_I32 ? i32 : tl_float_key(i32, INT32_MAX, 0x7F800000);
    default:
        memcpy(&i64, address, sizeof i64);
        return dtype == TL_I64 ? i64 : tl_float_key(i64, INT64_MAX, INT64_C(0x7FF) << 52);
    }
}

#endif
