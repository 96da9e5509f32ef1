/* The gates of the LSTM and the GRU. */
#include "kernels/cell.h"

#include "kernels/simd/math.h"

#define PANEL (2 * LANES)

TL_INLINE vreal gate(const tl_cell_step *s, size_t number, size_t unit) {
    return v_load(s->from_input + number * PANEL + unit) +
           v_load(s->from_hidden + number * PANEL + unit);
}

TL_INLINE void give(const tl_cell_step *s, size_t unit, vreal hidden) {
    v_store(s->next_hidden + unit, hidden);
    v_store_up_to(s->output + unit, hidden, s->units - unit);
}

static void lstm(const tl_cell_step *s) {
    for (size_t unit = 0; unit < s->units; unit += LANES) {
        vreal admitted = v_sigmoid(gate(s, 0, unit)) * v_tanh(gate(s, 2, unit));
        vreal cell = v_fma(v_sigmoid(gate(s, 1, unit)), v_load(s->cell + unit), admitted);
        v_store(s->cell + unit, cell);
        give(s, unit, v_sigmoid(gate(s, 3, unit)) * v_tanh(cell));
    }
}

static void gru(const tl_cell_step *s) {
    for (size_t unit = 0; unit < s->units; unit += LANES) {
        vreal fresh =
            v_tanh(v_fma(v_sigmoid(gate(s, 0, unit)), v_load(s->from_hidden + 2 * PANEL + unit),
                         v_load(s->from_input + 2 * PANEL + unit)));
        give(s, unit, v_fma(v_load(s->hidden + unit) - fresh, v_sigmoid(gate(s, 1, unit)), fresh));
    }
}

TL_DEFINE_BY_ISA(tl_cell_kernels) = {.lstm = lstm, .gru = gru};
