/* The gates of the LSTM and the GRU. */
#include "kernels/nn/cell.h"

#include "kernels/simd/math.h"

TL_INLINE void store_hidden(const tl_cell_step *step, size_t unit, vreal hidden) {
    v_store((real *)step->next_hidden + unit, hidden);
    v_store_up_to((real *)step->output + unit, hidden, step->units - unit);
}

TL_INLINE vreal kept_if(bool keeps, const tl_cell_step *step, size_t part, size_t unit, vreal x) {
    if (keeps) {
        v_store_up_to((real *)step->kept + part * step->kept_stride + unit, x, step->units - unit);
    }
    return x;
}

/* `x`, which is also stored as this part of what the step keeps. */
#define KEPT(part, x) kept_if(keeps, step, part, unit, x)

/* Two loops keep the dependency chains short enough for successive vectors to overlap. */
TL_INLINE void lstm_step(const tl_cell_step *step, bool keeps) {
    const real *gates = step->from_hidden;
    real *cells = step->cell;
    const size_t units = step->units, stride = step->gate_stride;
#define GATE(gate, function) KEPT(gate, function(v_load(gates + (gate)*stride + unit)))
    for (size_t unit = 0; unit < units; unit += LANES) {
        vreal input = GATE(TL_LSTM_INPUT, v_sigmoid) * GATE(TL_LSTM_CELL, v_tanh);
        vreal forget = GATE(TL_LSTM_FORGET, v_sigmoid);
        v_store(cells + unit, v_fma(forget, KEPT(TL_LSTM_OLD_CELL, v_load(cells + unit)), input));
    }
    for (size_t unit = 0; unit < units; unit += LANES) {
        store_hidden(step, unit, GATE(TL_LSTM_OUTPUT, v_sigmoid) * v_tanh(v_load(cells + unit)));
    }
}

TL_INLINE vreal gru_sum(const tl_cell_step *step, const void *sums, size_t gate, size_t unit) {
    return v_load((const real *)sums + gate * step->gate_stride + unit);
}

TL_INLINE vreal gru_gate(const tl_cell_step *step, size_t gate, size_t unit, bool keeps) {
    return KEPT(gate, v_sigmoid(gru_sum(step, step->from_input, gate, unit) +
                                gru_sum(step, step->from_hidden, gate, unit)));
}

TL_INLINE void gru_step(const tl_cell_step *step, bool keeps) {
    for (size_t unit = 0; unit < step->units; unit += LANES) {
        vreal reset = gru_gate(step, TL_GRU_RESET, unit, keeps);
        vreal from_hidden =
            KEPT(TL_GRU_NEW_FROM_HIDDEN, gru_sum(step, step->from_hidden, TL_GRU_NEW, unit));
        vreal from_input = gru_sum(step, step->from_input, TL_GRU_NEW, unit);
        vreal candidate = KEPT(TL_GRU_NEW, v_tanh(v_fma(reset, from_hidden, from_input)));
        vreal hidden = KEPT(TL_GRU_OLD_HIDDEN, v_load((const real *)step->hidden + unit));
        store_hidden(
            step, unit,
            v_fma(hidden - candidate, gru_gate(step, TL_GRU_UPDATE, unit, keeps), candidate));
    }
}

static void lstm(const tl_cell_step *step) {
    lstm_step(step, false);
}

static void gru(const tl_cell_step *step) {
    gru_step(step, false);
}

static void keeping_lstm(const tl_cell_step *step) {
    lstm_step(step, true);
}

static void keeping_gru(const tl_cell_step *step) {
    gru_step(step, true);
}

TL_DEFINE_BY_WIDTH(tl_cell_kernels) = {lstm, gru, keeping_lstm, keeping_gru};
