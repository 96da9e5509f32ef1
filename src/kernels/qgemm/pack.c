/* Moving quantised weights into and out of packed panels, a group at a time. */
#include "kernels/qgemm/pack.h"

#include "kernels/movement/copy.h"
#include "kernels/qgemm/quantize.h"

#include <string.h>

tl_weight_format tl_weights_for_blocks(tl_block_format format) {
    const tl_block_info *info = tl_block_info_of(format);
    if (info->bits == 4) {
        return info->has_offset ? TL_WEIGHTS_Q4_AFFINE : TL_WEIGHTS_Q4;
    }
    return format == TL_BLOCK_Q6_K ? TL_WEIGHTS_Q8_HALVES
           : info->has_offset      ? TL_WEIGHTS_Q8_AFFINE
                                   : TL_WEIGHTS_Q8;
}

float tl_quantized_limit(tl_weight_format format) {
    const float largest_f16 = 65504;
    if (format == TL_WEIGHTS_INT8_ROTATED) {
        return 0x1p123F; /* which can grow 16 times */
    }
    return format == TL_WEIGHTS_INT8
               ? __builtin_inff()
               : largest_f16 * (format == TL_WEIGHTS_Q4 ? -TL_Q4_MIN : TL_INT8_MAX);
}

size_t tl_quantized_packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape) {
    return tl_size_product(tl_divide_up(shape.n, config->nr),
                           tl_quant_panel_bytes(tl_quantized_layout(config), config->nr, shape.k));
}

size_t tl_quantized_b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column) {
    shape.n = column;
    return tl_quantized_packed_bytes(config, shape);
}

size_t tl_quantized_a_row_bytes(const tl_gemm_config *config, size_t k) {
    return tl_quant_row_bytes(tl_quantized_layout(config), k);
}

/* Where one column of B is in a packed matrix. */
typedef struct place {
    tl_quant_layout layout;
    const tl_copy_kernels *casts;
    size_t nr, lane; /* the column's number in its panel */
    size_t groups, record_bytes;
    size_t panel; /* in bytes */
} place;

static place place_of(const tl_gemm_config *config, tl_gemm_shape shape, size_t column) {
    const tl_quant_layout layout = tl_quantized_layout(config);
    const size_t lane = column % config->nr;
    return (place){layout,
                   tl_copy_kernels_for(config->isa),
                   config->nr,
                   lane,
                   tl_divide_up(shape.k, TL_GROUP_ELEMENTS),
                   tl_quant_record_bytes(layout, config->nr),
                   tl_quantized_b_offset(config, shape, column - lane)};
}

/* In bytes from a record's start: the first value, and parameter `number`, of `size` bytes. */
static size_t values_offset(const place *at) {
    return at->lane * at->layout.step;
}

static size_t parameter_offset(const place *at, size_t number, size_t size) {
    return tl_quant_values_bytes(at->layout, at->nr) + (number * at->nr + at->lane) * size;
}

/* From the matrix's start, for TL_SCALE_PER_OUTPUT. */
static size_t output_scale_offset(const place *at) {
    return at->panel + at->groups * at->record_bytes + at->lane * sizeof(float);
}

/* Copies a lane's `step` bytes at a time. */
static inline void put_values(const uint8_t *bytes, size_t step, size_t nr, uint8_t *to) {
    for (size_t i = 0; i < TL_GROUP_ELEMENTS; i += step) {
        memcpy(to + i * nr, bytes + i, step);
    }
}

static void put_group(const place *at, size_t index, const tl_quant_group *group, char *packed) {
    uint8_t *record = (uint8_t *)packed + at->panel + index * at->record_bytes;
    uint8_t bytes[TL_GROUP_ELEMENTS], *values = record + values_offset(at);
    for (size_t term = 0; term < TL_GROUP_ELEMENTS; term++) {
        bytes[term] = (uint8_t)(group->values[term] + at->layout.zero_point);
    }
    if (at->layout.bits == 4) {
        for (size_t term = 0; term < TL_GROUP_ELEMENTS; term += 8) {
            uint32_t halves[2];
            memcpy(halves, bytes + term, sizeof halves);
            halves[0] |= halves[1] << 4;
            memcpy(values + term / 2 * at->nr, halves, sizeof halves[0]);
        }
    } else if (at->layout.step == 4) {
        put_values(bytes, 4, at->nr, values);
    } else {
        put_values(bytes, 2, at->nr, values);
    }
    if (at->layout.parameters == TL_SCALE_F16) {
        at->casts->cast[TL_F32][TL_F16](1, group->scales,
                                        record + parameter_offset(at, 0, sizeof(uint16_t)));
    } else if (at->layout.parameters != TL_SCALE_PER_OUTPUT) {
        bool has_offset = at->layout.parameters == TL_SCALE_AND_OFFSET;
        memcpy(record + parameter_offset(at, 0, sizeof(float)), group->scales, sizeof(float));
        memcpy(record + parameter_offset(at, 1, sizeof(float)),
               has_offset ? &group->offset : &group->scales[1], sizeof(float));
    }
}

static inline void get_values(const uint8_t *from, size_t step, size_t nr, uint8_t *bytes) {
#pragma GCC unroll 16
    for (size_t i = 0; i < TL_GROUP_ELEMENTS; i += step) {
        memcpy(bytes + i, from + i * nr, step);
    }
}

static tl_quant_group get_group(const place *at, size_t index, const char *packed) {
    const uint8_t *record = (const uint8_t *)packed + at->panel + index * at->record_bytes;
    tl_quant_group group = {.offset = -0.0F};
    const uint8_t *values = record + values_offset(at);
    uint8_t bytes[TL_GROUP_ELEMENTS];
    if (at->layout.bits == 4) {
        for (size_t term = 0; term < TL_GROUP_ELEMENTS; term += 8) {
            uint32_t both;
            memcpy(&both, values + term / 2 * at->nr, sizeof both);
            const uint32_t halves[] = {both & 0x0F0F0F0F, both >> 4 & 0x0F0F0F0F};
            memcpy(bytes + term, halves, sizeof halves);
        }
    } else if (at->layout.step == 4) {
        get_values(values, 4, at->nr, bytes);
    } else {
        get_values(values, 2, at->nr, bytes);
    }
    for (size_t term = 0; term < TL_GROUP_ELEMENTS; term++) {
        group.values[term] = (int8_t)(bytes[term] - at->layout.zero_point);
    }
    if (at->layout.parameters == TL_SCALE_F16) {
        at->casts->cast[TL_F16][TL_F32](1, record + parameter_offset(at, 0, sizeof(uint16_t)),
                                        group.scales);
    } else if (at->layout.parameters == TL_SCALE_PER_OUTPUT) {
        memcpy(group.scales, packed + output_scale_offset(at), sizeof(float));
    } else {
        memcpy(group.scales, record + parameter_offset(at, 0, sizeof(float)), sizeof(float));
    }
    group.scales[1] = group.scales[0];
    if (at->layout.parameters == TL_SCALE_AND_OFFSET) {
        memcpy(&group.offset, record + parameter_offset(at, 1, sizeof(float)), sizeof(float));
    } else if (at->layout.parameters == TL_SCALE_PER_HALF) {
        memcpy(&group.scales[1], record + parameter_offset(at, 1, sizeof(float)), sizeof(float));
    }
    return group;
}

static float output_scale(const tl_gemm_config *config, const float *weights, size_t k) {
    float largest = 0, buffer[TL_INT8_GROUP];
    for (size_t start = 0; start < k; start += TL_INT8_GROUP) {
        const size_t count = tl_round_up(tl_min_size(TL_INT8_GROUP, k - start), TL_GROUP_ELEMENTS);
        const float magnitude =
            tl_quantizers_for(config->isa)
                ->largest_magnitude(tl_terms_to_quantize(config, weights, k, start, buffer), count);
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest / TL_INT8_MAX;
}

/* The columns that pad the last panel have values and scales of zero. */
void tl_quantized_pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                         void *packed) {
    const tl_quantizers *quantizers = tl_quantizers_for(config->isa);
    for (size_t column = 0; column < tl_round_up(shape.n, config->nr); column++) {
        const place at = place_of(config, shape, column);
        const size_t k = column < shape.n ? shape.k : 0;
        const float *weights =
            k != 0 ? (const float *)b.data + (int64_t)column * b.column_stride : NULL;
        float scale = 0, buffer[TL_INT8_GROUP];
        if (at.layout.parameters == TL_SCALE_PER_OUTPUT) {
            scale = output_scale(config, weights, k);
            memcpy((char *)packed + output_scale_offset(&at), &scale, sizeof scale);
        }
        const float *terms = NULL;
        for (size_t start = 0; start < shape.k; start += TL_GROUP_ELEMENTS) {
            tl_quant_group group = {.offset = 0};
            if (k != 0) {
                terms = start % TL_INT8_GROUP == 0
                            ? tl_terms_to_quantize(config, weights, k, start, buffer)
                            : terms + TL_GROUP_ELEMENTS;
                quantizers->quantize(config->weights, terms, scale, &group);
            }
            put_group(&at, start / TL_GROUP_ELEMENTS, &group, packed);
        }
    }
}

void tl_quantized_pack_blocks(const tl_gemm_config *config, tl_gemm_shape shape,
                              tl_block_format format, const char *rows, int64_t row_stride,
                              void *packed) {
    for (size_t column = 0; column < tl_round_up(shape.n, config->nr); column++) {
        const place at = place_of(config, shape, column);
        for (size_t index = 0; index < at.groups; index++) {
            tl_quant_group group = {.offset = 0};
            if (column < shape.n) {
                tl_unpack_group(format, rows + (int64_t)column * row_stride, index, &group);
            }
            put_group(&at, index, &group, packed);
        }
    }
}

static void expand_group(const tl_quant_group *restrict group, float *restrict weights) {
    for (size_t start = 0; start < TL_GROUP_ELEMENTS; start += TL_GROUP_HALF) {
        const float scale = group->scales[start / TL_GROUP_HALF];
        for (size_t i = 0; i < TL_GROUP_HALF; i++) {
            weights[start + i] = scale * (float)group->values[start + i] + group->offset;
        }
    }
}

void tl_quantized_unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                           size_t column, void *to) {
    const place at = place_of(config, shape, column);
    for (size_t start = 0; start < shape.k; start += TL_INT8_GROUP) {
        const size_t used = tl_min_size(TL_INT8_GROUP, shape.k - start);
        float weights[TL_INT8_GROUP];
        for (size_t first = 0; first < used; first += TL_GROUP_ELEMENTS) {
            const tl_quant_group group =
                get_group(&at, (start + first) / TL_GROUP_ELEMENTS, packed);
            expand_group(&group, weights + first);
        }
        if (config->weights == TL_WEIGHTS_INT8_ROTATED) {
            tl_quantizers_for(config->isa)
                ->rotate(weights, tl_round_up(used, TL_GROUP_ELEMENTS), weights);
        }
        memcpy((float *)to + start, weights, used * sizeof *weights);
    }
}
