/* The gates of the LSTM and the GRU. */
#include "kernels/nn/cell.h"

#include "kernels/simd/math.h"

TL_INLINE vreal gate(const tl_cell_step *s, size_t number, size_t unit) {
    return v_load(s->from_input + number * NR + unit) + v_load(s->from_hidden + number * NR + unit);
}

TL_INLINE void give(const tl_cell_step *s, size_t unit, vreal hidden) {
    v_store(s->next_hidden + unit, hidden);
    v_store_up_to(s->output + unit, hidden, s->units - unit);
}

/* In two passes, each of which has short enough chains of steps to overlap with the next vector. */
static void lstm(const tl_cell_step *s) {
    const float *gates = s->from_hidden;
    float *cells = s->cell;
    const size_t units = s->units;
    for (size_t unit = 0; unit < units; unit += LANES) {
        vreal admitted = v_sigmoid(v_load(gates + unit)) * v_tanh(v_load(gates + 2 * NR + unit));
        vreal kept = v_sigmoid(v_load(gates + NR + unit));
        v_store(cells + unit, v_fma(kept, v_load(cells + unit), admitted));
    }
    for (size_t unit = 0; unit < units; unit += LANES) {
        give(s, unit, v_sigmoid(v_load(gates + 3 * NR + unit)) * v_tanh(v_load(cells + unit)));
    }
}

static void gru(const tl_cell_step *s) {
    for (size_t unit = 0; unit < s->units; unit += LANES) {
        vreal fresh =
            v_tanh(v_fma(v_sigmoid(gate(s, 0, unit)), v_load(s->from_hidden + 2 * NR + unit),
                         v_load(s->from_input + 2 * NR + unit)));
        give(s, unit, v_fma(v_load(s->hidden + unit) - fresh, v_sigmoid(gate(s, 1, unit)), fresh));
    }
}

TL_DEFINE_BY_ISA(tl_cell_kernels) = {.lstm = lstm, .gru = gru};
