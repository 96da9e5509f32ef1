/* The gates of the LSTM and the GRU. */
#include "kernels/nn/cell.h"

#include "kernels/simd/math.h"

enum { LSTM_INPUT, LSTM_FORGET, LSTM_CELL, LSTM_OUTPUT };
enum { GRU_RESET, GRU_UPDATE, GRU_NEW };

TL_INLINE void store_hidden(const tl_cell_step *step, size_t unit, vreal hidden) {
    v_store(step->next_hidden + unit, hidden);
    v_store_up_to(step->output + unit, hidden, step->units - unit);
}

/* Two loops keep the dependency chains short enough for successive vectors to overlap. */
static void lstm(const tl_cell_step *step) {
    const float *gates = step->from_hidden;
    float *cells = step->cell;
    const size_t units = step->units, stride = step->gate_stride;
    for (size_t unit = 0; unit < units; unit += LANES) {
        vreal input = v_sigmoid(v_load(gates + LSTM_INPUT * stride + unit)) *
                      v_tanh(v_load(gates + LSTM_CELL * stride + unit));
        vreal forget = v_sigmoid(v_load(gates + LSTM_FORGET * stride + unit));
        v_store(cells + unit, v_fma(forget, v_load(cells + unit), input));
    }
    for (size_t unit = 0; unit < units; unit += LANES) {
        store_hidden(step, unit,
                     v_sigmoid(v_load(gates + LSTM_OUTPUT * stride + unit)) *
                         v_tanh(v_load(cells + unit)));
    }
}

TL_INLINE vreal gru_gate(const tl_cell_step *step, size_t gate, size_t unit) {
    size_t at = gate * step->gate_stride + unit;
    return v_sigmoid(v_load(step->from_input + at) + v_load(step->from_hidden + at));
}

static void gru(const tl_cell_step *step) {
    for (size_t unit = 0; unit < step->units; unit += LANES) {
        size_t at = GRU_NEW * step->gate_stride + unit;
        vreal candidate =
            v_tanh(v_fma(gru_gate(step, GRU_RESET, unit), v_load(step->from_hidden + at),
                         v_load(step->from_input + at)));
        store_hidden(step, unit,
                     v_fma(v_load(step->hidden + unit) - candidate,
                           gru_gate(step, GRU_UPDATE, unit), candidate));
    }
}

TL_DEFINE_BY_ISA(tl_cell_kernels) = {.lstm = lstm, .gru = gru};
