/* The gates of the LSTM and the GRU. */
#include "kernels/nn/cell.h"

#include "kernels/simd/math.h"

/* The vector at `unit` in a part of one of the step's arrays. */
TL_INLINE vreal get(const tl_cell_step *step, const void *array, size_t part, size_t unit) {
    return v_load_up_to((const real *)array + part * step->units + unit, step->units - unit);
}

TL_INLINE void put(const tl_cell_step *step, void *array, size_t unit, vreal x) {
    v_store_up_to((real *)array + unit, x, step->units - unit);
}

TL_INLINE void store_hidden(const tl_cell_step *step, size_t unit, vreal hidden) {
    put(step, step->next_hidden, unit, hidden);
    put(step, step->output, unit, hidden);
}

TL_INLINE vreal kept_if(bool keeps, const tl_cell_step *step, size_t part, size_t unit, vreal x) {
    if (keeps) {
        put(step, (real *)step->kept + part * step->kept_stride, unit, x);
    }
    return x;
}

/* `x`, which is also stored as this part of what the step keeps. */
#define KEPT(part, x) kept_if(keeps, step, part, unit, x)

/* Two loops keep the dependency chains short enough for successive vectors to overlap. */
TL_INLINE void lstm_step(const tl_cell_step *step, bool keeps) {
#define GATE(gate, function) KEPT(gate, function(get(step, step->from_hidden, gate, unit)))
    for (size_t unit = 0; unit < step->units; unit += LANES) {
        vreal input = GATE(TL_LSTM_INPUT, v_sigmoid) * GATE(TL_LSTM_CELL, v_tanh);
        vreal forget = GATE(TL_LSTM_FORGET, v_sigmoid);
        vreal old_cell = KEPT(TL_LSTM_OLD_CELL, get(step, step->cell, 0, unit));
        put(step, step->cell, unit, v_fma(forget, old_cell, input));
    }
    for (size_t unit = 0; unit < step->units; unit += LANES) {
        store_hidden(step, unit,
                     GATE(TL_LSTM_OUTPUT, v_sigmoid) * v_tanh(get(step, step->cell, 0, unit)));
    }
}

TL_INLINE vreal gru_gate(const tl_cell_step *step, size_t gate, size_t unit, bool keeps) {
    return KEPT(gate, v_sigmoid(get(step, step->from_input, gate, unit) +
                                get(step, step->from_hidden, gate, unit)));
}

TL_INLINE void gru_step(const tl_cell_step *step, bool keeps) {
    for (size_t unit = 0; unit < step->units; unit += LANES) {
        vreal reset = gru_gate(step, TL_GRU_RESET, unit, keeps);
        vreal from_hidden =
            KEPT(TL_GRU_NEW_FROM_HIDDEN, get(step, step->from_hidden, TL_GRU_NEW, unit));
        vreal from_input = get(step, step->from_input, TL_GRU_NEW, unit);
        vreal candidate = KEPT(TL_GRU_NEW, v_tanh(v_fma(reset, from_hidden, from_input)));
        vreal hidden = KEPT(TL_GRU_OLD_HIDDEN, get(step, step->hidden, 0, unit));
        store_hidden(
            step, unit,
            v_fma(hidden - candidate, gru_gate(step, TL_GRU_UPDATE, unit, keeps), candidate));
    }
}

/* The stores cannot alias a copy of the arguments, so it stays in registers. */
#define KERNEL(name, function, keeps)             \
    static void name(const tl_cell_step *given) { \
        const tl_cell_step step = *given;         \
        function(&step, keeps);                   \
    }

KERNEL(lstm, lstm_step, false)
KERNEL(gru, gru_step, false)
KERNEL(keeping_lstm, lstm_step, true)
KERNEL(keeping_gru, gru_step, true)

TL_DEFINE_BY_WIDTH(tl_cell_kernels) = {lstm, gru, keeping_lstm, keeping_gru};
