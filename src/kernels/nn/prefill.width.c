/* Attention for many queries. Every sum is one chain in one lane: a dot product over the features,
 * and the total weight and each element of the output over the keys of a block. */
#include "kernels/nn/prefill.h"

#include "kernels/nn/panel.h"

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

/* The products are not inlined, so that their accumulators have the registers to themselves. */
static __attribute__((noinline)) void dot(size_t count, size_t size, const void *vectors,
                                          int64_t stride, const void *panel, void *products) {
    multiply(
        (product){count, size, vectors, stride, 1, panel, products, .row_stride = 1, .panels = 1});
}

static __attribute__((noinline, nonnull)) void mix(const tl_panel_step *step,
                                                   const panel_row *factor) {
    multiply((product){step->value_size, step->key_count, step->values, 1, step->value_stride,
                       step->scores, (panel_row *)step->state + SUMS, .factor = factor,
                       .row_stride = 1, .panels = 1});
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

/* Turns the dot products into weights, and returns the factor that rescales the earlier sums. For a
 * query that sees none of these keys, that is exactly 1 and the weights are 0. */
TL_INLINE panel_row softmax_step(const tl_panel_step *step) {
    panel_row *state = step->state, *scores = step->scores, factor;
    const size_t count = step->key_count;
    vreal largest[VECTORS], shift[VECTORS], total[VECTORS] = {{0}};
    EACH(v, VECTORS) {
        largest[v] = state[LARGEST].at[v];
    }
    mask_scores(step, largest);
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

static void dropout_factors(size_t count, const uint32_t *restrict draws,
                            const tl_dropout_mask *mask, void *restrict factors) {
    const uint32_t threshold = mask->threshold;
    const real kept = (real)mask->scale;
    for (size_t i = 0; i < count; i++) {
        ((real *)factors)[i] = draws[i] < threshold ? 0 : kept;
    }
}

static void drop_weights(const tl_panel_step *step) {
    panel_row *weights = step->scores;
    const panel_row *factors = step->dropout;
    for (size_t key = 0; key < step->key_count; key++) {
        EACH(v, VECTORS) {
            weights[key].at[v] *= factors[key].at[v];
        }
    }
}

static void attend(const tl_panel_step *step) {
    dot(step->key_count, step->query_size, step->keys, step->key_stride, step->queries,
        step->scores);
    const panel_row factor = softmax_step(step);
    if (step->dropout != NULL) {
        drop_weights(step);
    }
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
    .panel_queries = PANEL,
    .pack = pack,
    .dot = dot,
    .dropout_factors = dropout_factors,
    .start = start,
    .step = attend,
    .finish = finish,
};
