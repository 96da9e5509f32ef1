/* Attention for many queries. Every sum is one chain in one lane: a dot product over the features,
 * and the total weight and each element of the output over the keys of a block. */
#include "kernels/nn/prefill.h"

#include "kernels/nn/scores.h"
#include "kernels/simd/unroll.h"

/* A tile of either product is TILE_ROWS rows of a panel, or fewer at the end. */
enum { VECTORS = TL_TARGET_ISA == TL_ISA_NEON ? 4 : 2, TILE_ROWS = 6, SMALL_TILE_ROWS = 4 };
#define PANEL (VECTORS * LANES)

_Static_assert(PANEL <= TL_MAX_PANEL_QUERIES, "a step has limits for each query");

typedef struct panel_row {
    vreal at[VECTORS];
} panel_row;

/* The rows of a panel's state. */
enum { LARGEST, TOTAL, SUMS };
_Static_assert((int)SUMS == (int)TL_SOFTMAX_ROWS, "the sums follow the softmax");

/* Transposes `columns` elements from `first` of `count` vectors, into vector `v` of the rows. */
TL_INLINE void pack_square(const void *const *vectors, size_t count, size_t first, size_t columns,
                           size_t v, panel_row *rows) {
    vreal square[LANES];
    EACH(lane, LANES) {
        square[lane] =
            lane < count ? v_load_up_to((const real *)vectors[lane] + first, columns) : v_zero();
    }
    v_transpose(square);
    EACH(lane, LANES) {
        if (lane < columns) {
            rows[first + lane].at[v] = square[lane];
        }
    }
}

static void pack(size_t count, const void *const *vectors, size_t size, void *panel) {
    for (size_t v = 0; v < VECTORS; v++) {
        const size_t left = count - tl_min_size(v * LANES, count);
        size_t i = 0;
        for (; left >= LANES && i + LANES <= size; i += LANES) {
            pack_square(vectors + v * LANES, LANES, i, LANES, v, panel);
        }
        for (; i < size; i += LANES) {
            pack_square(vectors + v * LANES, left, i, size - i, v, panel);
        }
    }
}

static void start(void *state, size_t value_size) {
    panel_row *rows = state;
    EACH(v, VECTORS) {
        rows[LARGEST].at[v] = v_splat(-REAL_INFINITY);
    }
    memset(&rows[TOTAL], 0, (1 + value_size) * sizeof *rows);
}

/* C = A * B, or C * factor + A * B, where B and C are rows of a panel. */
typedef struct product {
    size_t m, k;
    const real *a;
    int64_t a_row_stride, a_column_stride;
    const panel_row *b;
    panel_row *c;
    const panel_row *factor; /* may be NULL */
} product;

TL_INLINE void multiply_tile(product p, size_t first, size_t rows) {
    vreal tile[TILE_ROWS][VECTORS] = {{{0}}};
    const real *a = p.a + (int64_t)first * p.a_row_stride;
#pragma GCC unroll 2
    for (size_t k = 0; k < p.k; k++) {
        vreal b[VECTORS];
        EACH(v, VECTORS) {
            b[v] = p.b[k].at[v];
        }
        EACH(r, rows) {
            const vreal x =
                v_splat(a[(int64_t)r * p.a_row_stride + (int64_t)k * p.a_column_stride]);
            EACH(v, VECTORS) {
                tile[r][v] = v_fma(x, b[v], tile[r][v]);
            }
        }
    }
    EACH(r, rows) {
        EACH(v, VECTORS) {
            vreal *c = &p.c[first + r].at[v];
            *c = p.factor != NULL ? v_fma(*c, p.factor->at[v], tile[r][v]) : tile[r][v];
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

/* The products are not inlined, so that their accumulators have the registers to themselves. */
static __attribute__((noinline)) void score(const tl_panel_step *step) {
    multiply((product){step->key_count, step->query_size, step->keys, step->key_stride, 1,
                       step->queries, step->scores, NULL});
}

static __attribute__((noinline, nonnull)) void mix(const tl_panel_step *step,
                                                   const panel_row *factor) {
    multiply((product){step->value_size, step->key_count, step->values, 1, step->value_stride,
                       step->scores, (panel_row *)step->state + SUMS, factor});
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

static __attribute__((noinline, cold)) void mix_seen(const tl_panel_step *step,
                                                     const panel_row *factor) {
    const panel_row *weights = step->scores;
    panel_row *sums = (panel_row *)step->state + SUMS;
    for (size_t v = 0; v < VECTORS; v++) {
        const limits within = limits_of(step, v);
        for (size_t i = 0; i < step->value_size; i++) {
            vreal sum = v_zero();
            for (size_t key = 0; key < step->key_count; key++) {
                vint seen = is_within(within, key);
                if (step->mask != NULL) {
                    seen &= mask_at(step, key, v) != hiding_value(step->mask_is_bool);
                }
                real value = ((const real *)step->values + (int64_t)key * step->value_stride)[i];
                sum = v_select(seen, v_fma(v_splat(value), weights[key].at[v], sum), sum);
            }
            sums[i].at[v] = v_fma(sums[i].at[v], factor->at[v], sum);
        }
    }
}

/* Scales and masks the scores in place, and raises `largest` to any of them that is not NaN. */
TL_INLINE void mask_scores(const tl_panel_step *step, bool has_limits, bool has_mask,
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

/* Turns the dot products into weights, and returns the factor that rescales the earlier sums. For a
 * query that sees none of these keys, that is exactly 1 and the weights are 0. */
TL_INLINE panel_row softmax_step(const tl_panel_step *step) {
    panel_row *state = step->state, *scores = step->scores, factor;
    const size_t count = step->key_count;
    vreal largest[VECTORS], shift[VECTORS], total[VECTORS] = {{0}};
    EACH(v, VECTORS) {
        largest[v] = state[LARGEST].at[v];
    }
    if (step->mask != NULL) {
        mask_scores(step, true, true, largest);
    } else if (!step->sees_all) {
        mask_scores(step, true, false, largest);
    } else {
        mask_scores(step, false, false, largest);
    }
    EACH(v, VECTORS) {
        shift[v] = v_shift_for(largest[v]);
        factor.at[v] = v_exp_negative(state[LARGEST].at[v] - shift[v]);
        state[LARGEST].at[v] = largest[v];
    }
    for (size_t key = 0; key < count; key++) {
        EACH(v, VECTORS) {
            const vreal weight = v_exp_negative(scores[key].at[v] - shift[v]);
            scores[key].at[v] = weight;
            total[v] += weight;
        }
    }
    EACH(v, VECTORS) {
        state[TOTAL].at[v] = v_fma(state[TOTAL].at[v], factor.at[v], total[v]);
    }
    return factor;
}

static void attend(const tl_panel_step *step) {
    score(step);
    const panel_row factor = softmax_step(step);
    (step->skips_hidden ? mix_seen : mix)(step, &factor);
}

/* The reverse of pack_square, for scaled sums. Returns the lanes that have a NaN. Adding zero turns
 * -0 into 0, as a hidden key's term does, unless it is skipped for the whole panel. */
TL_INLINE vint finish_square(const panel_row *sums, vreal scale, size_t v, size_t first,
                             size_t columns, size_t count, void *const *results) {
    vreal square[LANES];
    vint nans = {0};
    EACH(lane, LANES) {
        square[lane] = lane < columns ? sums[first + lane].at[v] * scale + 0 : v_zero();
        nans |= v_is_nan(square[lane]);
    }
    v_transpose(square);
    EACH(lane, LANES) {
        if (lane < count) {
            v_store_up_to((real *)results[lane] + first, square[lane], columns);
        }
    }
    return nans;
}

static bool finish(const void *state, size_t size, size_t count, void *const *results) {
    const panel_row *rows = state;
    bool has_nan = false;
    for (size_t v = 0; v * LANES < count; v++) {
        const vreal total = rows[TOTAL].at[v], scale = v_select(total == 0, v_zero(), 1 / total);
        const size_t left = tl_min_size(count - v * LANES, LANES);
        vint nans = {0};
        size_t i = 0;
        for (; left == LANES && i + LANES <= size; i += LANES) {
            nans |= finish_square(rows + SUMS, scale, v, i, LANES, LANES, results + v * LANES);
        }
        for (; i < size; i += LANES) {
            nans |= finish_square(rows + SUMS, scale, v, i, size - i, left, results + v * LANES);
        }
        has_nan |= v_any(nans & v_first(left));
    }
    return has_nan;
}

TL_DEFINE_BY_WIDTH(tl_prefill_kernels) = {
    .panel_queries = PANEL, .pack = pack, .start = start, .step = attend, .finish = finish};
