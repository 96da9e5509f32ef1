/* Validating elements, and the comparison of tl_allclose. Relaxed atomics are enough, because the
 * findings are read after the parallel loop has ended. */

/* Every dtype is validated in 64-bit lanes. */
#undef TL_WIDTH
#define TL_WIDTH 64

#include "kernels/pointwise/validate.h"
#include "kernels/simd/loop.h"

#include <math.h>

static void add_count(const tl_validation *validation, int64_t found) {
    if (found != 0) {
        atomic_fetch_add_explicit(&validation->findings->count, found, memory_order_relaxed);
    }
}

MAP_KERNEL(zeros) {
    const int64_t *x = operands[0];
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += x[i] == 0;
    }
    add_count(parameters, found);
}

MAP_KERNEL(not_probability) {
    const double *x = operands[0];
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += !((x[i] >= 0) & (x[i] <= 1));
    }
    add_count(parameters, found);
}

/* A bad index is rare, so a branch-free first pass only ORs sign bits to see if there is one. */
MAP_KERNEL(not_index) {
    const tl_validation *validation = parameters;
    const int64_t *x = operands[0], size = validation->size;
    uint64_t signs = 0;
    for (size_t i = 0; i < count; i++) {
        signs |= (uint64_t)x[i] | ((uint64_t)size - 1 - (uint64_t)x[i]);
    }
    for (size_t i = 0; signs > INT64_MAX && i < count; i++) {
        int64_t index = x[i];
        if (index < 0 || index >= size) {
            add_count(validation, 1);
            tl_atomic_extremum(&validation->findings->worst, index, true);
        }
    }
}

TL_INLINE vint v_error_key(const tl_validation *validation, vreal difference, vreal expected) {
    vint close =
        (difference == 0) | ((difference < INFINITY) &
                             (difference <= validation->atol + validation->rtol * v_abs(expected)));
    return (vint)difference | (close & INT64_MIN);
}

TL_INLINE vint v_float_error_key(const tl_validation *validation, vreal a, vreal b) {
    vint same = (a == b) | (v_is_nan(a) & v_is_nan(b) & -(int64_t)validation->equal_nan);
    vreal difference = v_min(v_abs(a - b), v_splat(INFINITY));
    return v_error_key(validation, v_select(same, v_zero(), difference), b);
}

TL_INLINE vint v_integer_error_key(const tl_validation *validation, vint a, vint b) {
    vuint difference = (vuint)v_max_int(a, b) - (vuint)v_min_int(a, b);
    return v_error_key(validation, __builtin_convertvector(difference, vreal),
                       __builtin_convertvector(b, vreal));
}

/* Lanes past the end hold two zeros, which have the lowest error key. */
TL_INLINE vint v_error_key_at(const tl_validation *validation, void *const *operands, size_t i,
                              size_t count) {
    vreal a = v_load_up_to((const real *)operands[0] + i, count - i);
    vreal b = v_load_up_to((const real *)operands[1] + i, count - i);
    return validation->integers ? v_integer_error_key(validation, (vint)a, (vint)b)
                                : v_float_error_key(validation, a, b);
}

MAP_KERNEL(compare) {
    const tl_validation validation = *(const tl_validation *)parameters;
    vint found = {0}, worst = found + INT64_MIN;
    for (size_t i = 0; i < count; i += LANES) {
        vint key = v_error_key_at(&validation, operands, i, count);
        found -= key >= 0;
        worst = v_max_int(worst, key);
    }
    for (size_t lane = 0; lane < LANES; lane++) {
        add_count(&validation, found[lane]);
        tl_atomic_extremum(&validation.findings->worst, worst[lane], true);
    }
}

MAP_KERNEL(locate) {
    const tl_validation validation = *(const tl_validation *)parameters;
    int64_t worst = atomic_load_explicit(&validation.findings->worst, memory_order_relaxed);
    for (size_t i = 0; i < count; i += LANES) {
        vint hits = v_error_key_at(&validation, operands, i, count) == worst;
        if (v_any(hits)) {
            size_t lane = 0;
            while (!hits[lane]) {
                lane++;
            }
            tl_atomic_extremum(&validation.findings->first, position + (int64_t)(i + lane), false);
            return;
        }
    }
}

TL_DEFINE_BY_ISA(tl_validate_kernels) = {zeros, not_probability, not_index, compare, locate};
