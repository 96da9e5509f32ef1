/* Fourier transforms, einsum, grid sampling and the operations on volumes. */
#include "robustness/fuzz/script/operands.h"

#include <string.h>

static void fft(void) {
    tl_fft_op op = (tl_fft_op)mostly_between(TL_FFT_FORWARD, TL_FFT_REAL_INVERSE);
    form f = choose_form(float_dtype(), 1, 4);
    axes chosen = choose_axes(f, 1 + choose((unsigned)f.rank));
    int64_t lengths[COUNT_OF(chosen.list)] = {0};
    for (size_t i = 0; i < chosen.count; i++) {
        lengths[i] = mostly(1 + choose(chosen.count == 1 ? 200 : 12));
    }
    f.shape[f.rank] = 2;
    f.rank += op != TL_FFT_REAL_FORWARD;
    tl_tensor *x = operand(f);
    const int64_t *given = choose(2) ? exact_copy(lengths, chosen.count * sizeof *lengths) : NULL;
    step(tl_fft(ctx, op, x, AXES_OF(chosen), given, (tl_fft_norm)mostly(choose(3)), result()));
}

static void stft(void) {
    tl_dtype dtype = float_dtype();
    int64_t length = 1 + choose(40), batch = choose_size(), count = 1 + choose(100);
    uint32_t flags = (uint32_t)flags_of(15);
    const tl_stft_options *options =
        SIZED(tl_stft_options, .hop_length = mostly(choose(12)),
              .pad_mode = (tl_pad_mode)mostly(choose(4)), .flags = flags);
    tl_tensor *window = optional(FORM(dtype, length - choose((unsigned)length)));
    if (choose(2)) {
        form f = FORM(dtype, batch, count, 2);
        f.rank -= !(flags & TL_STFT_COMPLEX);
        tl_tensor *x = operand(f);
        step(tl_stft(ctx, x, window, mostly(length), options, result()));
        return;
    }
    int64_t bins = flags & (TL_STFT_COMPLEX | TL_STFT_TWO_SIDED) ? length : length / 2 + 1;
    tl_tensor *x = operand(FORM(dtype, batch, bins, 1 + count / 8, 2));
    step(tl_istft(ctx, x, window, mostly(length), mostly(choose(100)), options, result()));
}

static void window_function(void) {
    step(tl_tensor_window(ctx, float_dtype(), (tl_window_function)mostly_between(1, 3),
                          mostly(choose_size()), choose(2), out()));
}

/* Appends a term's letters to `text`, and their sizes to `f`. A character is rarely any byte. */
static void choose_term(char *text, const int64_t sizes[8], form *f) {
    for (unsigned left = choose(6); left > 0; left--) {
        const unsigned label = choose(8);
        char *end = text + strlen(text);
        memcpy(end, "...", label == 7 ? 3 : 0);
        *end = rarely() ? (char)choose_raw(1) : "ijkAZbz."[label];
        f->shape[f->rank++] = choose(8) == 7 ? 1 : sizes[label];
    }
}

static void einsum(void) {
    enum { MOST = 6 };
    char text[20 * (MOST + 1)] = "";
    const tl_tensor *operands[MOST];
    int64_t sizes[8];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sizes[i] = i == 0 ? choose_size() : 1 + choose(3);
    }
    form f = {.dtype = any_dtype()};
    size_t count = 1 + choose(MOST);
    bool has_arrow = choose(2);
    for (size_t i = 0; i < count; i++) {
        f.rank = 0;
        choose_term(text, sizes, &f);
        operands[i] = operand(f);
        memcpy(text + strlen(text), i + 1 < count ? ",\0" : has_arrow ? "->" : "\0\0", 3);
    }
    if (has_arrow) {
        choose_term(text, sizes, &f);
    }
    allow_other_rounding();
    step(tl_einsum(ctx, text_like(text), OR_NULL(exact_copy(operands, count * sizeof(void *))),
                   count, result()));
}

static void grid_sample(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 3, 5, &f);
    for (size_t axis = 1; axis < f.rank; axis++) {
        f.shape[axis] = axis + 1 < f.rank ? choose_size() : (int64_t)f.rank - 2;
    }
    tl_tensor *grid = operand(f);
    step(tl_grid_sample(ctx, x, grid,
                        SIZED(tl_grid_sample_options, .mode = (tl_grid_mode)mostly(choose(3)),
                              .padding_mode = (tl_grid_padding)mostly(choose(3)),
                              .flags = flags_of(1)),
                        result()));
}

#define TRIPLE(bound) \
    { mostly(choose(bound)), mostly(choose(bound)), mostly(choose(bound)) }

static void convolve_3d(void) {
    tl_dtype dtype = choose(4) == 3 ? float_dtype() : TL_F32;
    int64_t groups = 1 + choose(3), inputs = 1 + choose(4), outputs = 1 + choose(4);
    uint64_t flags = flags_of(TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD);
    bool transposed = flags & TL_CONV_TRANSPOSED;
    tl_tensor *x = operand(
        FORM(dtype, choose_size(), groups * inputs, 3 + choose(4), 3 + choose(4), 3 + choose(4)));
    tl_tensor *weight =
        operand(FORM(dtype, groups * (transposed ? inputs : outputs), transposed ? outputs : inputs,
                     1 + choose(3), 1 + choose(3), 1 + choose(3)));
    tl_tensor *bias = optional(FORM(dtype, groups * outputs));
    allow_other_rounding();
    step(
        tl_convolve_3d(ctx, x, weight, bias,
                       SIZED(tl_conv_3d_options, .stride = TRIPLE(4), .dilation = TRIPLE(3),
                             .padding_before = TRIPLE(3), .padding_after = TRIPLE(3),
                             .output_padding = TRIPLE(1), .groups = mostly(groups), .flags = flags),
                       result()));
}

static void pool_3d(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 4, 5, &f);
    int64_t sizes[] = {mostly(1 + choose(3)), mostly(1 + choose(3)), mostly(1 + choose(3))};
    const int64_t *window = OR_NULL(exact_copy(sizes, sizeof sizes));
    const tl_pooling_3d_options *options =
        SIZED(tl_pooling_3d_options, .stride = TRIPLE(4), .padding = TRIPLE(2),
              .dilation = TRIPLE(3), .flags = flags_of(3));
    step(choose(2) ? tl_max_pool_3d(ctx, x, window, options, result())
                   : tl_average_pool_3d(ctx, x, window, options, result()));
}

FAMILY(signal_family, NULL, fft, stft, window_function, einsum, grid_sample, convolve_3d, pool_3d);
