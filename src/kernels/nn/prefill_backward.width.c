/* The gradient of attention. Every sum is one chain in one lane, over the features, the keys of a
 * block or the queries of a block. */
#include "kernels/nn/prefill_backward.h"

#include "kernels/nn/panel.h"

/* The rows of a panel's state, once it has started. EXPECTED is the weighted mean of the weights'
 * gradients, which equals the dot product of the result and its gradient. */
enum { SHIFT = LARGEST, INVERSE_TOTAL = TOTAL, EXPECTED = TL_SOFTMAX_ROWS };

static void start(void *state, size_t value_size, const void *y, const void *y_gradient) {
    panel_row *rows = state, expected = {{{0}}};
    const panel_row *results = y, *gradients = y_gradient;
    for (size_t i = 0; i < value_size; i++) {
        EACH(v, VECTORS) {
            expected.at[v] = v_fma(results[i].at[v], gradients[i].at[v], expected.at[v]);
        }
    }
    rows[EXPECTED] = expected;
    EACH(v, VECTORS) {
        const vreal total = rows[TOTAL].at[v];
        rows[SHIFT].at[v] = v_shift_for(rows[LARGEST].at[v]);
        rows[INVERSE_TOTAL].at[v] = v_select(total == 0, v_zero(), 1 / total);
    }
}

TL_INLINE void differentiate_softmax(const tl_panel_step *step, panel_row *restrict gradients,
                                     const panel_row *dropout) {
    panel_row *restrict scores = step->scores;
    const panel_row *state = step->state;
    const size_t count = step->key_count;
    for (size_t v = 0; v < VECTORS; v++) {
        const vreal shift = state[SHIFT].at[v], inverse = state[INVERSE_TOTAL].at[v];
        const vreal expected = state[EXPECTED].at[v];
        /* A lane past the last query has no total either. */
        const vint sees_any = inverse != 0;
#pragma GCC unroll 2
        for (size_t key = 0; key < count; key++) {
            const vreal score = scores[key].at[v];
            const vint seen = sees_any & (score != -REAL_INFINITY);
            const vreal weight = v_exp_negative(score - shift) * inverse;
            const vreal kept = dropout != NULL ? dropout[key].at[v] : v_splat(1);
            const vreal gradient = weight * (gradients[key].at[v] * kept - expected);
            scores[key].at[v] = (vreal)(seen & (vint)(weight * kept));
            gradients[key].at[v] = (vreal)(seen & (vint)gradient);
        }
    }
}

static void differentiate(const tl_panel_step *step, void *gradients) {
    vreal unused[VECTORS] = {{0}};
    mask_scores(step, unused);
    if (step->dropout != NULL) {
        differentiate_softmax(step, gradients, step->dropout);
    } else {
        differentiate_softmax(step, gradients, NULL);
    }
}

static void pad(size_t count, const void *const *vectors, size_t size, double scale,
                bool only_finite, void *rows) {
    const vint keeps_all = (vint){0} - !only_finite;
    const size_t padded = tl_round_up(size, PANEL);
    for (size_t row = 0; row < count; row++) {
        const real *from = vectors[row];
        real *to = (real *)rows + row * padded;
        for (size_t i = 0; i < padded; i += LANES) {
            const vreal x = i < size ? v_load_up_to(from + i, size - i) * (real)scale : v_zero();
            v_store(to + i, (vreal)((vint)x & (v_is_finite(x) | keeps_all)));
        }
    }
}

static void add_to_queries(size_t key_count, const void *factors, size_t size, const void *rows,
                           void *sums) {
    multiply((product){size, key_count, rows, 1, (int64_t)tl_round_up(size, PANEL), factors, sums,
                       .adds = true, .row_stride = 1, .panels = 1});
}

static void add_to_keys(size_t key_count, size_t panels, const void *factors, size_t size,
                        const void *rows, void *sums) {
    const size_t columns = tl_divide_up(size, PANEL);
    for (size_t column = 0; column < columns; column++) {
        multiply((product){key_count, PANEL, factors, PANEL, 1, (const panel_row *)rows + column,
                           (panel_row *)sums + column, .adds = true, .row_stride = columns,
                           .panels = panels, .panel_stride = key_count * PANEL});
    }
}

static void unpack(const void *panel, size_t size, size_t count, bool adds, void *const *vectors) {
    const panel_row *rows = panel;
    for (size_t first = 0; first < count; first += LANES) {
        for (size_t i = 0; i < size; i += LANES) {
            vreal square[LANES];
            EACH(lane, LANES) {
                square[lane] = i + lane < size ? rows[i + lane].at[first / LANES] : v_zero();
            }
            v_transpose(square);
            for (size_t lane = 0; lane < tl_min_size(count - first, LANES); lane++) {
                real *to = (real *)vectors[first + lane] + i;
                v_store_up_to(to, adds ? v_load_up_to(to, size - i) + square[lane] : square[lane],
                              size - i);
            }
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_prefill_backward_kernels) = {
    .start = start,
    .step = differentiate,
    .pad = pad,
    .add_to_queries = add_to_queries,
    .add_to_keys = add_to_keys,
    .unpack = unpack,
};
