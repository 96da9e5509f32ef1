/* The packed operands of quantised GEMM.
 *
 * A panel of B is a record for each TL_GROUP_ELEMENTS terms: the values, and then the parameters,
 * with `nr` of each. The values are interleaved so that a 32-bit lane has the terms of one output
 * that one dot product takes, and no horizontal sum is needed:
 *
 *   8 bits   [32 / step, nr, step]
 *   4 bits   [4, nr, 4], where byte t of row r has terms 8r + t and, in its high half, 8r + t + 4
 */
#ifndef TL_KERNELS_QGEMM_LAYOUT_H
#define TL_KERNELS_QGEMM_LAYOUT_H

#include "kernels/gemm/config.h"
#include "kernels/quant/blocks.h"

enum { TL_INT8_MAX = 127 };

/* For 16-bit inputs. It leaves room to add a weight, as Winograd's inner product does. */
enum { TL_INT16_LIMIT = TL_INT8_MAX * 256 };

/* The terms of A that share a scale where the weights have none for each group. Their sum is below
 * 2^24, so it converts to f32 exactly. With 16-bit inputs it is below 2^31, and is rounded once. */
enum { TL_INT8_GROUP = 256 };

typedef enum {
    TL_SCALE_PER_OUTPUT, /* an f32, after the panel's last record */
    TL_SCALE_F16,
    TL_SCALE_AND_OFFSET, /* two f32: a weight is scale * value + offset */
    TL_SCALE_PER_HALF,   /* two f32, each for 16 terms */
} tl_quant_parameters;

typedef struct tl_quant_layout {
    size_t bits;
    tl_quant_parameters parameters;
    size_t step;    /* the terms in a lane */
    int zero_point; /* added to each value, to make it unsigned where an instruction needs that */
    size_t a_group; /* the terms of A that share a scale */
    size_t a_size;  /* of each of those: 2 if the kernel multiplies 16-bit integers */
} tl_quant_layout;

static inline __attribute__((always_inline)) tl_quant_layout
tl_quant_layout_of(tl_weight_format format, tl_isa isa, bool has_dot) {
    tl_quant_layout layout = {8, TL_SCALE_F16, .step = 4, .a_group = TL_GROUP_ELEMENTS,
                              .a_size = 1};
    if (format == TL_WEIGHTS_INT8 || format == TL_WEIGHTS_INT8_ROTATED) {
        layout.parameters = TL_SCALE_PER_OUTPUT;
        layout.a_group = TL_INT8_GROUP;
    } else if (format == TL_WEIGHTS_Q4_AFFINE || format == TL_WEIGHTS_Q8_AFFINE) {
        layout.parameters = TL_SCALE_AND_OFFSET;
    } else if (format == TL_WEIGHTS_Q8_HALVES) {
        layout.parameters = TL_SCALE_PER_HALF;
    }
    if (format == TL_WEIGHTS_Q4 || format == TL_WEIGHTS_Q4_AFFINE) {
        layout.bits = 4;
        layout.zero_point = format == TL_WEIGHTS_Q4 ? 8 : 0;
    } else if (has_dot) {
        layout.zero_point = isa == TL_ISA_NEON ? 0 : 128;
    } else {
        /* x86's older multiplication of bytes saturates, so these are widened first. */
        layout.step = 2;
        layout.a_size = 2;
    }
    return layout;
}

static inline tl_quant_layout tl_quantized_layout(const tl_gemm_config *config) {
    return tl_quant_layout_of(config->weights, config->isa, config->features != 0);
}

static inline size_t tl_quant_values_bytes(tl_quant_layout layout, size_t nr) {
    return nr * TL_GROUP_ELEMENTS * layout.bits / 8;
}

static inline size_t tl_quant_record_bytes(tl_quant_layout layout, size_t nr) {
    size_t parameter_bytes = layout.parameters == TL_SCALE_PER_OUTPUT ? 0
                             : layout.parameters == TL_SCALE_F16      ? sizeof(uint16_t)
                                                                      : 2 * sizeof(float);
    return tl_quant_values_bytes(layout, nr) + nr * parameter_bytes;
}

static inline size_t tl_quant_panel_bytes(tl_quant_layout layout, size_t nr, size_t k) {
    size_t scales = layout.parameters == TL_SCALE_PER_OUTPUT ? nr * sizeof(float) : 0;
    return tl_divide_up(k, TL_GROUP_ELEMENTS) * tl_quant_record_bytes(layout, nr) + scales;
}

/* In a packed row of A, this comes before the values of each group. */
typedef struct tl_quant_header {
    float scale;
    float scaled_sum; /* of the values, which multiplies the weights' offset */
    /* What a kernel adds to its integer sum, with one for each half under TL_SCALE_PER_HALF. It is
     * minus the weights' zero point times the sum of the values. For 16-bit values it is the row's
     * term of Winograd's inner product: see microkernel.h. */
    int32_t corrections[2];
} tl_quant_header;

static inline size_t tl_quant_row_bytes(tl_quant_layout layout, size_t k) {
    return tl_divide_up(k, layout.a_group) * sizeof(tl_quant_header) +
           tl_round_up(k, TL_GROUP_ELEMENTS) * layout.a_size;
}

#endif
