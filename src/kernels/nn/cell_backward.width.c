/* The derivatives of the gates of the LSTM and the GRU. */
#include "kernels/nn/cell_backward.h"

#include "kernels/simd/math.h"

/* The vector at `unit` in a part of one of the step's arrays. */
#define GET(array, part) v_load_up_to((const real *)step.array + (part)*step.units + unit, left)
#define PUT(array, part, x) v_store_up_to((real *)step.array + (part)*step.units + unit, x, left)

/* Each is in terms of the function's result. */
TL_INLINE vreal sigmoid_slope(vreal y) {
    return y * (1 - y);
}

TL_INLINE vreal tanh_slope(vreal y) {
    return v_fma(-y, y, v_splat(1));
}

static void lstm(const tl_cell_gradients *given) {
    const tl_cell_gradients step = *given;
    for (size_t unit = 0; unit < step.units; unit += LANES) {
        const size_t left = step.units - unit;
        const vreal input = GET(kept, TL_LSTM_INPUT), forget = GET(kept, TL_LSTM_FORGET);
        const vreal candidate = GET(kept, TL_LSTM_CELL), output = GET(kept, TL_LSTM_OUTPUT);
        const vreal old_cell = GET(kept, TL_LSTM_OLD_CELL);
        const vreal squashed = v_tanh(v_fma(forget, old_cell, input * candidate));
        const vreal hidden = GET(hidden, 0) + (step.output != NULL ? GET(output, 0) : v_zero());
        const vreal cell = v_fma(hidden * output, tanh_slope(squashed), GET(cell, 0));
        PUT(from_input, TL_LSTM_INPUT, cell * candidate * sigmoid_slope(input));
        PUT(from_input, TL_LSTM_FORGET, cell * old_cell * sigmoid_slope(forget));
        PUT(from_input, TL_LSTM_CELL, cell * input * tanh_slope(candidate));
        PUT(from_input, TL_LSTM_OUTPUT, hidden * squashed * sigmoid_slope(output));
        PUT(cell, 0, cell * forget);
        PUT(hidden, 0, v_zero());
    }
}

static void gru(const tl_cell_gradients *given) {
    const tl_cell_gradients step = *given;
    for (size_t unit = 0; unit < step.units; unit += LANES) {
        const size_t left = step.units - unit;
        const vreal reset = GET(kept, TL_GRU_RESET), update = GET(kept, TL_GRU_UPDATE);
        const vreal candidate = GET(kept, TL_GRU_NEW);
        const vreal hidden = GET(hidden, 0) + (step.output != NULL ? GET(output, 0) : v_zero());
        const vreal of_new = hidden * (1 - update) * tanh_slope(candidate);
        const vreal of_reset = of_new * GET(kept, TL_GRU_NEW_FROM_HIDDEN) * sigmoid_slope(reset);
        const vreal of_update =
            hidden * (GET(kept, TL_GRU_OLD_HIDDEN) - candidate) * sigmoid_slope(update);
        PUT(from_input, TL_GRU_RESET, of_reset);
        PUT(from_input, TL_GRU_UPDATE, of_update);
        PUT(from_input, TL_GRU_NEW, of_new);
        PUT(from_hidden, TL_GRU_RESET, of_reset);
        PUT(from_hidden, TL_GRU_UPDATE, of_update);
        PUT(from_hidden, TL_GRU_NEW, of_new * reset);
        PUT(hidden, 0, hidden * update);
    }
}

TL_DEFINE_BY_WIDTH(tl_cell_backward_kernels) = {.lstm = lstm, .gru = gru};
