/* The passes over a row that softmax and the normalisation layers are made of. */
#ifndef TL_KERNELS_NN_PASSES_H
#define TL_KERNELS_NN_PASSES_H

#include "kernels/prefetch.h"
#include "kernels/simd/chains.h"
#include "kernels/simd/sums.h"

/* The elements that are summed in vectors before their sum is added to an f64 total. */
#define BLOCK (SHORT_SUM * LONG_CHAINS)

/* Each pass ends in a horizontal reduction with a long latency. Running a pass over this many rows
 * before the next starts lets those latencies overlap. */
#define ROW_GROUP ((size_t)4)

/* The operands: the input and the result. */
enum { X, Y };

/* In bytes. The exponentials keep the core busy while the next rows are prefetched. */
enum { PREFETCH_DISTANCE = 4096 };

/* What sum_row adds up: x - centre, or its exponential. DEVIATIONS_BEFORE_WRITING also prefetches
 * the result's row, and STORED_EXPONENTIALS also writes the terms to it. PRODUCTS multiplies the
 * terms by `y` in place of squaring them. */
typedef enum {
    PRODUCTS,
    DEVIATIONS,
    DEVIATIONS_BEFORE_WRITING,
    EXPONENTIALS,
    STORED_EXPONENTIALS
} sum_kind;

/* The sum of the terms, and the sum of their squares. */
typedef struct sums {
    double terms, squares;
} sums;

TL_INLINE void add_terms(sum_kind kind, const real *x, real *y, size_t count, real centre,
                         vreal *terms, vreal *squares) {
    vreal v = v_load_up_to(x, count) - centre;
    if (kind == EXPONENTIALS || kind == STORED_EXPONENTIALS) {
        v = v_exp_negative(v);
    }
    if (kind == STORED_EXPONENTIALS) {
        v_store_up_to(y, v, count);
    }
    if (count < LANES) {
        v = v_select(v_first(count), v, v_zero());
    }
    *terms += v;
    *squares = v_fma(v, kind == PRODUCTS ? v_load_up_to(y, count) : v, *squares);
}

/* `y` is written only for STORED_EXPONENTIALS. The compiler drops a sum that nothing reads. */
TL_INLINE sums sum_row(sum_kind kind, const real *x, real *y, size_t length, real centre) {
    tl_total all_plain = {0}, all_squares = {0};
    for (size_t i = 0; i < length;) {
        vreal terms[LONG_VECTORS] = {{0}}, squares[LONG_VECTORS] = {{0}};
        size_t end = tl_min_size(i + BLOCK, length);
        for (; i + LONG_CHAINS <= end; i += LONG_CHAINS) {
            EACH(v, LONG_VECTORS) {
                size_t at = i + v * LANES;
                if (kind == DEVIATIONS_BEFORE_WRITING && v * sizeof(vreal) % TL_CACHE_LINE == 0) {
                    tl_prefetch_for_write(y + at);
                }
                if (kind >= EXPONENTIALS && v * sizeof(vreal) % TL_CACHE_LINE == 0) {
                    tl_prefetch((uintptr_t)(x + at) + PREFETCH_DISTANCE);
                    tl_prefetch((uintptr_t)(y + at) + PREFETCH_DISTANCE);
                }
                add_terms(kind, x + at, y + at, LANES, centre, &terms[v], &squares[v]);
            }
        }
        EACH(v, LONG_VECTORS) {
            if (i >= end) {
                break;
            }
            add_terms(kind, x + i, y + i, end - i, centre, &terms[v], &squares[v]);
            i += LANES;
        }
        add_to(&all_plain, v_sum_chains(terms, LONG_VECTORS));
        add_to(&all_squares, v_sum_chains(squares, LONG_VECTORS));
    }
    return (sums){all_plain.sum, all_squares.sum};
}

/* y = ((x - centre) - offset) * scale * weight + bias. The two subtractions represent a large mean
 * more accurately than one could. */
typedef struct affine_map {
    real centre, offset, scale;
    const real *weight, *bias; /* each may be NULL */
} affine_map;

TL_INLINE void map_vector(const affine_map *map, const real *x, real *y, size_t i, size_t count) {
    vreal v = (v_load_up_to(x + i, count) - map->centre - map->offset) * map->scale;
    if (map->weight != NULL && map->bias != NULL) {
        v = v_fma(v, v_load_up_to(map->weight + i, count), v_load_up_to(map->bias + i, count));
    } else if (map->weight != NULL) {
        v *= v_load_up_to(map->weight + i, count);
    } else if (map->bias != NULL) {
        v += v_load_up_to(map->bias + i, count);
    }
    v_store_up_to(y + i, v, count);
}

TL_INLINE void map_row(affine_map map, const real *x, real *y, size_t length) {
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= length; i += LANES) {
        map_vector(&map, x, y, i, LANES);
    }
    if (i < length) {
        map_vector(&map, x, y, i, length - i);
    }
}

#endif
