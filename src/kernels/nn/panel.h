/* The products and masks of a panel of queries, which attention and its gradient share. */
#ifndef TL_KERNELS_NN_PANEL_H
#define TL_KERNELS_NN_PANEL_H

#include "kernels/nn/panel_step.h"
#include "kernels/nn/scores.h"
#include "kernels/simd/unroll.h"

/* A tile of a product is TILE_ROWS rows of a panel, or fewer at the end. */
enum { VECTORS = TL_TARGET_ISA == TL_ISA_NEON ? 4 : 2, TILE_ROWS = 6, SMALL_TILE_ROWS = 4 };
#define PANEL (VECTORS * LANES)

_Static_assert(PANEL <= TL_MAX_PANEL_QUERIES, "a step has limits for each query");

typedef struct panel_row {
    vreal at[VECTORS];
} panel_row;

/* The rows of a panel's state. */
enum { LARGEST, TOTAL, SUMS };
_Static_assert((int)SUMS == (int)TL_SOFTMAX_ROWS, "the sums follow the softmax");

/* C = A * B, or C + A * B, or C * factor + A * B, where B and C are rows of a panel. */
typedef struct product {
    size_t m, k;
    const real *a;
    int64_t a_row_stride, a_column_stride;
    const panel_row *b;
    panel_row *c;
    bool adds;
    const panel_row *factor;     /* may be NULL */
    size_t row_stride;           /* of B and C */
    size_t panels, panel_stride; /* A is this many matrices of `k` columns, side by side */
} product;

TL_INLINE void multiply_tile(product p, size_t first, size_t rows) {
    vreal tile[TILE_ROWS][VECTORS] = {{{0}}};
    const real *a = p.a + (int64_t)first * p.a_row_stride;
    const panel_row *b_rows = p.b;
    for (size_t panel = 0; panel < p.panels; panel++, a += p.panel_stride) {
#pragma GCC unroll 2
        for (size_t k = 0; k < p.k; k++, b_rows += p.row_stride) {
            vreal b[VECTORS];
            EACH(v, VECTORS) {
                b[v] = b_rows->at[v];
            }
            EACH(r, rows) {
                const vreal x =
                    v_splat(a[(int64_t)r * p.a_row_stride + (int64_t)k * p.a_column_stride]);
                EACH(v, VECTORS) {
                    tile[r][v] = v_fma(x, b[v], tile[r][v]);
                }
            }
        }
    }
    EACH(r, rows) {
        EACH(v, VECTORS) {
            vreal *c = &p.c[(first + r) * p.row_stride].at[v];
            if (p.factor != NULL) {
                *c = v_fma(*c, p.factor->at[v], tile[r][v]);
            } else {
                *c = p.adds ? *c + tile[r][v] : tile[r][v];
            }
        }
    }
}

/* Single rows are slow, so the last eight or nine rows start with two small tiles. */
TL_INLINE void multiply(product p) {
    size_t row = 0;
    for (; p.m - row >= TILE_ROWS && (p.m - row) / 2 != SMALL_TILE_ROWS; row += TILE_ROWS) {
        multiply_tile(p, row, TILE_ROWS);
    }
    for (; p.m - row >= SMALL_TILE_ROWS; row += SMALL_TILE_ROWS) {
        multiply_tile(p, row, SMALL_TILE_ROWS);
    }
    for (; row < p.m; row++) {
        multiply_tile(p, row, 1);
    }
}

/* The keys that a vector of queries may see. */
typedef struct limits {
    vint first, end;
} limits;

TL_INLINE limits limits_of(const tl_panel_step *step, size_t v) {
    limits seen = {{0}, (vint){0} + (integer)step->key_count};
    for (size_t lane = 0; !step->sees_all && lane < LANES; lane++) {
        seen.first[lane] = step->first[v * LANES + lane];
        seen.end[lane] = step->end[v * LANES + lane];
    }
    return seen;
}

TL_INLINE vint is_within(limits seen, size_t key) {
    return (seen.first <= (integer)key) & (seen.end > (integer)key);
}

TL_INLINE vreal mask_at(const tl_panel_step *step, size_t key, size_t v) {
    return step->mask_is_shared ? v_splat(((const real *)step->mask)[key])
                                : ((const panel_row *)step->mask)[key].at[v];
}

TL_INLINE void mask_scores_by(const tl_panel_step *step, bool has_limits, bool has_mask,
                              vreal largest[VECTORS]) {
    panel_row *restrict scores = step->scores;
    const real scale = (real)step->scale;
    const size_t count = step->key_count;
    limits within[VECTORS];
    EACH(v, VECTORS) {
        within[v] = has_limits ? limits_of(step, v) : (limits){{0}, {0}};
    }
    for (size_t key = 0; key < count; key++) {
        EACH(v, VECTORS) {
            vreal x = scores[key].at[v] * scale;
            if (has_mask) {
                x = v_masked(x, mask_at(step, key, v), step->mask_is_bool);
            }
            if (has_limits) {
                x = v_select(is_within(within[v], key), x, v_splat(-REAL_INFINITY));
            }
            largest[v] = v_max(x, largest[v]);
            scores[key].at[v] = x;
        }
    }
}

/* Scales and masks the scores in place, and raises `largest` to any of them that is not NaN. */
TL_INLINE void mask_scores(const tl_panel_step *step, vreal largest[VECTORS]) {
    if (step->mask != NULL) {
        mask_scores_by(step, true, true, largest);
    } else if (!step->sees_all) {
        mask_scores_by(step, true, false, largest);
    } else {
        mask_scores_by(step, false, false, largest);
    }
}

#endif
