/* The product with very few columns. Its vectors lie along the sums, and a tile has as many sums as
 * a vector has lanes, so that one transposition adds them all up. */
#include "kernels/thin.h"

#include "kernels/simd/finish.h"

#define ROWS (LANES / TL_THIN_COLUMNS)

TL_INLINE void add_terms(const float *const *a, const float *const *b, size_t at, size_t lanes,
                         vreal *sums) {
    TL_OPAQUE(at);
    EACH(j, TL_THIN_COLUMNS) {
        vreal weights = v_load_up_to(b[j] + at, lanes);
        EACH(i, ROWS) {
            vreal *sum = &sums[i * TL_THIN_COLUMNS + j];
            *sum = v_fma(v_load_up_to(a[i] + at, lanes), weights, *sum);
        }
    }
}

/* Rows and columns past the end repeat the last one. */
TL_INLINE vreal sum_tile(const tl_product *p, size_t row) {
    vreal sums[LANES];
    const float *b[TL_THIN_COLUMNS];
    EACH(i, LANES) {
        sums[i] = v_zero();
    }
    EACH(j, TL_THIN_COLUMNS) {
        b[j] = (const float *)p->b + tl_min_size(j, p->n - 1) * p->taps * p->k;
    }
    for (size_t tap = 0; tap < p->taps; tap++) {
        const float *a[ROWS];
        EACH(i, ROWS) {
            a[i] =
                (const float *)p->runs[tap * p->m + tl_min_size(row + i, p->m - 1)] + p->run_offset;
        }
        size_t at = 0;
        for (; at + LANES <= p->k; at += LANES) {
            add_terms(a, b, at, LANES, sums);
        }
        if (at < p->k) {
            add_terms(a, b, at, p->k - at, sums);
        }
        EACH(j, TL_THIN_COLUMNS) {
            b[j] += p->k;
        }
    }
    return v_sum_each(sums);
}

static void multiply(const tl_product *product) {
    const tl_product p = *product; /* so that the compiler knows that no store changes it */
    for (size_t row = 0; row < p.m; row += ROWS) {
        vreal totals = sum_tile(&p, row);
        EACH(i, ROWS) {
            vreal own = totals;
            EACH(j, TL_THIN_COLUMNS) {
                own[j] = totals[i * TL_THIN_COLUMNS + j];
            }
            if (row + i < p.m) {
                v_store_part((float *)p.c + (int64_t)(row + i) * p.c_row,
                             v_finish(&p.epilogue, own, row + i, 0, p.n), p.n);
            }
        }
    }
    if (p.epilogue.activate != NULL) {
        p.epilogue.activate(p.m, p.n, p.c, p.c_row, p.epilogue.slope);
    }
}

TL_DEFINE_BY_ISA(tl_thin_kernels) = {.multiply = multiply};
