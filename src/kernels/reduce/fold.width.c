/* The reduction kernels, vectorised along a row or across rows.
 *
 * Both use the order of chains.h. A row has an accumulator, or slot, for each of its LONG_CHAINS.
 * Within each band of BAND elements, a slot's terms are first folded together, and then merged into
 * the slot. */
#include "kernels/reduce/fold.h"

#include "kernels/simd/chains.h"
#include "kernels/simd/math.h"

#define SLOTS LONG_CHAINS
#define BAND (4 * SLOTS)
#define COLUMNS ((size_t)TL_FOLD_COLUMNS)
#define ROLLED _Pragma("GCC unroll 1") /* keeps the many instantiations small */
#define INTEGER_MAX ((integer)((uinteger)-1 >> 1))

enum { X, RESULT, CENTRE };

/* Integers are carried as the bits of a vreal. */
TL_INLINE vreal splat_integer(integer x) {
    return (vreal)((vint){0} + x);
}

TL_INLINE vreal identity(tl_fold_op op) {
    switch (tl_fold_of_parts(op)) {
    case TL_FOLD_PRODUCT:
        return v_splat(1);
    case TL_FOLD_MIN:
    case TL_FOLD_MIN_MAGNITUDE:
        return v_splat(REAL_INFINITY);
    case TL_FOLD_MAX:
        return v_splat(-REAL_INFINITY);
    case TL_FOLD_INTEGER_PRODUCT:
        return splat_integer(1);
    case TL_FOLD_INTEGER_MIN:
        return splat_integer(INTEGER_MAX);
    case TL_FOLD_INTEGER_MAX:
        return splat_integer(-INTEGER_MAX - 1);
    default:
        return v_zero();
    }
}

TL_INLINE vreal merge(tl_fold_op op, vreal a, vreal b) {
    switch (tl_fold_of_parts(op)) {
    case TL_FOLD_PRODUCT:
        return a * b;
    case TL_FOLD_MIN:
        return v_min_nan(b, a);
    case TL_FOLD_MAX:
        return v_max_nan(b, a);
    case TL_FOLD_MIN_MAGNITUDE:
        return v_min(b, a);
    case TL_FOLD_INTEGER_SUM:
        return (vreal)((vuint)a + (vuint)b);
    case TL_FOLD_INTEGER_PRODUCT:
        return (vreal)((vuint)a * (vuint)b);
    case TL_FOLD_INTEGER_MIN:
        return v_select((vint)b < (vint)a, b, a);
    case TL_FOLD_INTEGER_MAX:
        return v_select((vint)b > (vint)a, b, a);
    default:
        return a + b;
    }
}

/* An element's contribution to the fold. */
TL_INLINE vreal term(tl_fold_op op, vreal x, vreal centre, vint position) {
    switch (op) {
    case TL_FOLD_SUM:
        return x - centre;
    case TL_FOLD_SQUARES:
        return (x - centre) * (x - centre);
    case TL_FOLD_EXPONENTIALS:
        return v_exp_negative(x - centre);
    case TL_FOLD_MAGNITUDES:
    case TL_FOLD_MAX_MAGNITUDE:
        return v_abs(x);
    case TL_FOLD_MIN_MAGNITUDE:
        return v_min(v_abs(x), identity(op));
    case TL_FOLD_FIND:
        return v_select((x == centre) | v_is_nan(x), (vreal)position, identity(op));
    case TL_FOLD_INTEGER_FIND:
        return v_select((vint)x == (vint)centre, (vreal)position, identity(op));
    default:
        return x;
    }
}

TL_INLINE void store_results(tl_fold_op op, const tl_rows *rows, const int64_t *not_found,
                             size_t row, const vreal *results, size_t count) {
    void *to = tl_row_element(rows, RESULT, row, 0);
    if (!tl_fold_finds(op)) {
        memcpy(to, results, count * sizeof(real));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        integer found;
        memcpy(&found, (const real *)results + i, sizeof found);
        ((int64_t *)to)[i] = found == INTEGER_MAX ? *not_found : (int64_t)rows->start + found;
    }
}

/* v_sum_chains for any fold. The result is in lane 0. */
TL_INLINE vreal merge_slots(tl_fold_op op, vreal slots[LONG_VECTORS]) {
    TL_UNROLL
    for (size_t i = LONG_VECTORS - 1; i > 0; i--) {
        slots[folded_into(i)] = merge(op, slots[folded_into(i)], slots[i]);
    }
    vreal v = slots[0];
    TL_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        vreal other = v;
        TL_UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            other[lane] = v[lane ^ half];
        }
        v = merge(op, v, other);
    }
    return v;
}

TL_INLINE vreal fold_row(tl_fold_op op, const real *x, size_t length, vreal centre) {
    vreal slots[LONG_VECTORS];
    EACH(v, LONG_VECTORS) {
        slots[v] = identity(op);
    }
    for (size_t i = 0; i < length;) {
        vreal band[LONG_VECTORS];
        EACH(v, LONG_VECTORS) {
            band[v] = identity(op);
        }
        size_t end = tl_min_size(i + BAND, length);
        ROLLED
        for (; i + SLOTS <= end; i += SLOTS) {
            EACH(v, LONG_VECTORS) {
                size_t at = i + v * LANES;
                vreal next = term(op, v_load(x + at), centre, v_lane_numbers() + (integer)at);
                band[v] = merge(op, band[v], next);
            }
        }
        if (i < end) {
            ROLLED
            for (size_t v = 0; v < LONG_VECTORS; v++, i += LANES) {
                if (i < end) {
                    size_t count = tl_min_size(end - i, LANES);
                    vreal next =
                        term(op, v_load_part(x + i, count), centre, v_lane_numbers() + (integer)i);
                    band[0] = merge(op, band[0], v_select(v_first(count), next, identity(op)));
                }
                v_rotate_chains(band, LONG_VECTORS);
            }
        }
        EACH(v, LONG_VECTORS) {
            slots[v] = merge(op, slots[v], band[v]);
        }
    }
    return merge_slots(op, slots);
}

TL_INLINE void fold_along(tl_fold_op op, const tl_rows *rows, const int64_t *not_found) {
    for (size_t row = 0; row < rows->count; row++) {
        integer centre = 0;
        if (rows->operands[CENTRE].data != NULL) {
            memcpy(&centre, tl_row(rows, CENTRE, row), sizeof centre);
        }
        vreal result = fold_row(op, tl_row(rows, X, row), rows->length, splat_integer(centre));
        store_results(op, rows, not_found, row, &result, 1);
    }
}

/* Folds the whole bands of fewer than LANES densely interleaved rows, such as the channels of an
 * NHWC image. Their slots are then dense too, so no lane is idle. Returns the number of elements of
 * each row that it has folded. */
TL_INLINE size_t fold_few_columns(tl_fold_op op, const real *x, size_t length, size_t count,
                                  vreal centre, vreal slots[SLOTS]) {
    real centres[SLOTS * LANES];
    for (size_t slot = 0; slot < SLOTS; slot++) {
        v_store(centres + slot * count, centre);
        slots[slot] = identity(op);
    }
    size_t band = 0;
    for (; band + BAND <= length; band += BAND) {
        ROLLED
        for (size_t v = 0; v < LONG_VECTORS * count; v++) {
            vreal part = identity(op);
            TL_UNROLL
            for (size_t repeat = 0; repeat < BAND / SLOTS; repeat++) {
                vreal next = v_load(x + (band + repeat * SLOTS) * count + v * LANES);
                part = merge(op, part, term(op, next, v_load(centres + v * LANES), (vint){0}));
            }
            slots[v] = merge(op, slots[v], part);
        }
    }
    /* Spreads the slots to one vector each. Going backwards overwrites none that is still
     * needed. */
    for (size_t slot = SLOTS; slot-- > 0;) {
        slots[slot] = v_load((const real *)slots + slot * count);
    }
    return band;
}

/* Folds `count` interleaved rows, at most COLUMNS, from `first`. Each lane is a row. */
TL_INLINE void fold_columns(tl_fold_op op, const tl_rows *rows, const int64_t *not_found,
                            size_t first, size_t count) {
    vreal *restrict slots = rows->scratch, centres[COLUMNS / LANES] = {{0}};
    const size_t length = rows->length, vectors = tl_divide_up(count, LANES);
    const size_t used_slots = tl_min_size(tl_max_size(length, 1), SLOTS);
    const real *centre = tl_row(rows, CENTRE, first);
    const char *x = tl_row(rows, X, first);
    const int64_t step = rows->operands[X].step;
    /* Only these are worth the code size of unrolled loops for whole bands and vectors. */
    const bool common = op == TL_FOLD_SUM || op == TL_FOLD_SQUARES || op == TL_FOLD_MAX;
    if (centre != NULL) {
        memcpy(centres, centre, count * sizeof *centre);
    }
    size_t band = 0;
    if (common && count < LANES && length >= BAND && step == (int64_t)(count * sizeof(real))) {
        band = fold_few_columns(op, (const real *)x, length, count, centres[0], slots);
    }
    for (; band == 0 || band < length; band += BAND) {
        size_t end = tl_min_size(band + BAND, length);
        size_t whole = common && end == band + BAND ? count / LANES : 0;
        for (size_t slot = 0; slot < used_slots; slot++) {
            vreal *accumulator = &slots[slot * vectors];
            for (size_t v = 0; v < whole; v++) {
                vreal part = identity(op);
                TL_UNROLL
                for (size_t repeat = 0; repeat < BAND / SLOTS; repeat++) {
                    size_t i = band + slot + repeat * SLOTS;
                    vreal next = v_load(x + (int64_t)i * step + v * sizeof(vreal));
                    part = merge(op, part, term(op, next, centres[v], (vint){0} + (integer)i));
                }
                accumulator[v] = band == 0 ? part : merge(op, accumulator[v], part);
            }
            for (size_t v = whole; v < vectors; v++) {
                vreal part = identity(op);
                ROLLED
                for (size_t i = band + slot; i < end; i += SLOTS) {
                    const char *from = x + (int64_t)i * step + v * sizeof(vreal);
                    vreal next = v_load_up_to(from, count - v * LANES);
                    part = merge(op, part, term(op, next, centres[v], (vint){0} + (integer)i));
                }
                accumulator[v] = band == 0 ? part : merge(op, accumulator[v], part);
            }
        }
    }
    ROLLED
    for (size_t half = SLOTS / 2, left = used_slots; half > 0; half /= 2) {
        for (size_t i = half * vectors; i < left * vectors; i++) {
            slots[i - half * vectors] = merge(op, slots[i - half * vectors], slots[i]);
        }
        left = tl_min_size(left, half);
    }
    store_results(op, rows, not_found, first, slots, count);
}

#define DEFINE_FOLD(op, along, across)                                                           \
    static void along(const tl_rows *rows, const void *not_found) {                              \
        fold_along(op, rows, not_found);                                                         \
    }                                                                                            \
    static void across(const tl_rows *rows, const void *not_found) {                             \
        for (size_t first = 0; first < rows->count; first += COLUMNS) {                          \
            fold_columns(op, rows, not_found, first, tl_min_size(rows->count - first, COLUMNS)); \
        }                                                                                        \
    }

DEFINE_FOLD(TL_FOLD_SUM, sum, sum_across)
DEFINE_FOLD(TL_FOLD_SQUARES, squares, squares_across)
DEFINE_FOLD(TL_FOLD_EXPONENTIALS, exponentials, exponentials_across)
DEFINE_FOLD(TL_FOLD_MAGNITUDES, magnitudes, magnitudes_across)
DEFINE_FOLD(TL_FOLD_PRODUCT, product, product_across)
DEFINE_FOLD(TL_FOLD_MIN, minimum, minimum_across)
DEFINE_FOLD(TL_FOLD_MAX, maximum, maximum_across)
DEFINE_FOLD(TL_FOLD_MIN_MAGNITUDE, min_magnitude, min_magnitude_across)
DEFINE_FOLD(TL_FOLD_MAX_MAGNITUDE, max_magnitude, max_magnitude_across)
DEFINE_FOLD(TL_FOLD_FIND, find, find_across)
DEFINE_FOLD(TL_FOLD_INTEGER_MIN, integer_minimum, integer_minimum_across)
DEFINE_FOLD(TL_FOLD_INTEGER_MAX, integer_maximum, integer_maximum_across)
DEFINE_FOLD(TL_FOLD_INTEGER_FIND, integer_find, integer_find_across)
#if TL_WIDTH == 64
DEFINE_FOLD(TL_FOLD_INTEGER_SUM, integer_sum, integer_sum_across)
DEFINE_FOLD(TL_FOLD_INTEGER_PRODUCT, integer_product, integer_product_across)
#endif

TL_DEFINE_BY_WIDTH(tl_fold_kernels) = {{
    [TL_FOLD_SUM] = {sum, sum_across},
    [TL_FOLD_SQUARES] = {squares, squares_across},
    [TL_FOLD_EXPONENTIALS] = {exponentials, exponentials_across},
    [TL_FOLD_MAGNITUDES] = {magnitudes, magnitudes_across},
    [TL_FOLD_PRODUCT] = {product, product_across},
    [TL_FOLD_MIN] = {minimum, minimum_across},
    [TL_FOLD_MAX] = {maximum, maximum_across},
    [TL_FOLD_MIN_MAGNITUDE] = {min_magnitude, min_magnitude_across},
    [TL_FOLD_MAX_MAGNITUDE] = {max_magnitude, max_magnitude_across},
    [TL_FOLD_FIND] = {find, find_across},
    [TL_FOLD_INTEGER_MIN] = {integer_minimum, integer_minimum_across},
    [TL_FOLD_INTEGER_MAX] = {integer_maximum, integer_maximum_across},
    [TL_FOLD_INTEGER_FIND] = {integer_find, integer_find_across},
#if TL_WIDTH == 64
    [TL_FOLD_INTEGER_SUM] = {integer_sum, integer_sum_across},
    [TL_FOLD_INTEGER_PRODUCT] = {integer_product, integer_product_across},
#endif
}};
