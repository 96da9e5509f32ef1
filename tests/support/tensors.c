/* Making tensors for tests, and reading and writing their elements without the library. */
#include "support/support.h"

#include <math.h>
#include <string.h>

uint64_t pick(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (*state ^ *state >> 32) * 0x9E3779B97F4A7C15U;
    return (mixed >> 11) % bound;
}

void *element_address(const tl_tensor *x, int64_t index) {
    const int64_t *shape = tl_tensor_shape(x);
    const int64_t *strides = tl_tensor_strides(x);
    int64_t offset = 0;
    for (size_t axis = tl_tensor_rank(x); axis-- > 0 && index != 0;) {
        offset += index % shape[axis] * strides[axis];
        index /= shape[axis];
    }
    return (char *)tl_tensor_data(x) + offset * (int64_t)tl_dtype_size(tl_tensor_dtype(x));
}

/* The 16-bit floats, from their definition. */
static double decode_half(uint16_t bits, int fraction_bits) {
    int top = (1 << (15 - fraction_bits)) - 1;
    int exponent = bits >> fraction_bits & top;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double size = exponent == top
                      ? (fraction != 0 ? NAN : INFINITY)
                      : ldexp(exponent != 0 ? fraction + (1 << fraction_bits) : fraction,
                              (exponent != 0 ? exponent : 1) - top / 2 - fraction_bits);
    return bits >> 15 ? -size : size;
}

/* The largest value that is not larger in magnitude, found by bisection. */
static uint16_t encode_half(double value, int fraction_bits) {
    uint16_t bits = 0;
    for (uint16_t bit = 0x4000; bit != 0; bit >>= 1) {
        bits |= isnan(value) || decode_half(bits | bit, fraction_bits) <= fabs(value) ? bit : 0;
    }
    return signbit(value) ? bits | 0x8000 : bits;
}

double element(const tl_tensor *x, int64_t index) {
    const void *at = element_address(x, index);
    switch (tl_tensor_dtype(x)) {
    case TL_F32:
        return *(const float *)at;
    case TL_F64:
        return *(const double *)at;
    case TL_F16:
        return decode_half(*(const uint16_t *)at, 10);
    case TL_BF16:
        return decode_half(*(const uint16_t *)at, 7);
    case TL_I8:
        return *(const int8_t *)at;
    case TL_I16:
        return *(const int16_t *)at;
    case TL_I32:
        return *(const int32_t *)at;
    case TL_I64:
        return (double)*(const int64_t *)at;
    default:
        return *(const uint8_t *)at;
    }
}

void set_element(tl_tensor *x, int64_t index, double value) {
    void *at = element_address(x, index);
    switch (tl_tensor_dtype(x)) {
    case TL_F32:
        *(float *)at = (float)value;
        break;
    case TL_F64:
        *(double *)at = value;
        break;
    case TL_F16:
        *(uint16_t *)at = encode_half(value, 10);
        break;
    case TL_BF16:
        *(uint16_t *)at = encode_half(value, 7);
        break;
    case TL_I16:
        *(int16_t *)at = (int16_t)(int64_t)value;
        break;
    case TL_I32:
        *(int32_t *)at = (int32_t)(int64_t)value;
        break;
    case TL_I64:
        *(int64_t *)at = (int64_t)value;
        break;
    default:
        *(uint8_t *)at = (uint8_t)(int64_t)value;
    }
}

double *values_of(const tl_tensor *x) {
    int64_t count = tl_tensor_count(x);
    double *values = guarded_memory((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = element(x, i);
    }
    return values;
}

tl_tensor *zeros(tl_dtype dtype, const int64_t *shape, size_t rank) {
    size_t bytes = tl_dtype_size(dtype);
    for (size_t axis = 0; axis < rank; axis++) {
        bytes *= (size_t)shape[axis];
    }
    return RESULT(tl_tensor_borrow, dtype, shape, rank, guarded_memory(bytes), NULL);
}

tl_tensor *zeros_like(const tl_tensor *x) {
    return zeros(tl_tensor_dtype(x), tl_tensor_shape(x), tl_tensor_rank(x));
}

tl_tensor *tensor_of(tl_dtype dtype, const int64_t *shape, size_t rank, const double *values,
                     size_t count) {
    tl_tensor *x = zeros(dtype, shape, rank);
    cr_assert_eq((size_t)tl_tensor_count(x), count, "the values do not fill the shape");
    for (size_t i = 0; i < count; i++) {
        set_element(x, (int64_t)i, values[i]);
    }
    return x;
}

tl_tensor *random_tensor(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    tl_tensor *x = zeros(dtype, shape, rank);
    uint64_t steps = (uint64_t)1 << (dtype == TL_F64 ? 52 : 23);
    for (int64_t i = 0, count = tl_tensor_count(x); i < count; i++) {
        double value = dtype == TL_BOOL  ? (double)pick(&seed, 2)
                       : dtype == TL_U8  ? (double)pick(&seed, 200)
                       : dtype > TL_BF16 ? (double)pick(&seed, 200) - 100
                                         : (double)pick(&seed, 2 * steps) / (double)steps - 1;
        set_element(x, i, value);
    }
    return x;
}

tl_tensor *scrambled(const tl_tensor *x, uint64_t seed) {
    size_t rank = tl_tensor_rank(x);
    size_t size = tl_dtype_size(tl_tensor_dtype(x));
    const int64_t *shape = tl_tensor_shape(x);
    size_t order[TL_MAX_RANK] = {0};
    for (size_t i = 0; i < rank; i++) {
        size_t j = pick(&seed, i + 1);
        order[i] = order[j];
        order[j] = i;
    }
    int64_t strides[TL_MAX_RANK] = {0};
    int64_t span = 1;
    int64_t first = 0;
    for (size_t i = 0; i < rank; i++) {
        int64_t stride = span + (pick(&seed, 3) == 0);
        int64_t reach = shape[order[i]] > 1 ? (shape[order[i]] - 1) * stride : 0;
        bool reversed = pick(&seed, 4) == 0;
        strides[order[i]] = reversed ? -stride : stride;
        first += reversed ? reach : 0;
        span += reach;
    }
    /* The gaps hold NaN, so that reading one shows in a result. */
    char *memory = memset(guarded_memory((size_t)span * size), 0xFF, (size_t)span * size);
    tl_borrow_options options = {.size = sizeof options, .strides = strides};
    tl_tensor *y = RESULT(tl_tensor_borrow, tl_tensor_dtype(x), shape, rank,
                          memory + (size_t)first * size, &options);
    for (int64_t i = 0, count = tl_tensor_count(x); i < count; i++) {
        memcpy(element_address(y, i), element_address(x, i), size);
    }
    return y;
}
