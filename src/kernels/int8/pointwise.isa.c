/* Quantising, dequantising, arithmetic and max pooling on quantised values. */
#include "kernels/int8/pointwise.h"

#include "kernels/int8/bytes.h"
#include "kernels/simd/loop.h"

enum { CHUNK = sizeof(vbytes) };

typedef enum { QUANTIZE, DEQUANTIZE, REQUANTIZE, ADD, MULTIPLY } operation;

TL_INLINE vreal load_dequantized(const char *from, tl_affine affine) {
    const int32_t flip = tl_flip_of(affine.dtype);
    return v_to_real((v_extend_u8(from) ^ flip) - (affine.zero_point + flip)) * affine.scale;
}

TL_INLINE void map_chunk(operation op, const tl_int8_map *map, char *y, const char *a,
                         const char *b) {
    vreal values[4];
    EACH(v, 4) {
        vreal x = op == QUANTIZE ? v_load(a + v * sizeof x)
                                 : load_dequantized(a + v * LANES, map->inputs[0]);
        if (op == ADD || op == MULTIPLY) {
            const vreal other = load_dequantized(b + v * LANES, map->inputs[1]);
            x = op == ADD ? x + other : x * other;
        }
        values[v] = op == DEQUANTIZE ? x : x / map->scale;
    }
    if (op == DEQUANTIZE) {
        EACH(v, 4) {
            v_store(y + v * sizeof(vreal), values[v]);
        }
    } else {
        v_store(y, (vreal)v_round_to_bytes(values, 4, map->rounding));
    }
}

/* A partial last chunk goes through copies. */
TL_INLINE void map_chunks(operation op, size_t count, void *const *operands,
                          const void *parameters) {
    const tl_int8_map map = *(const tl_int8_map *)parameters;
    const size_t x_size = op == QUANTIZE ? sizeof(float) : 1;
    const size_t y_size = op == DEQUANTIZE ? sizeof(float) : 1;
    char *y = operands[0];
    const char *a = operands[1], *b = op == ADD || op == MULTIPLY ? operands[2] : a;
    size_t at = 0;
    for (; at + CHUNK <= count; at += CHUNK) {
        map_chunk(op, &map, y + at * y_size, a + at * x_size, b + at);
    }
    if (at < count) {
        char copies[3][CHUNK * sizeof(float)] = {{0}};
        memcpy(copies[1], a + at * x_size, (count - at) * x_size);
        memcpy(copies[2], b + at, count - at);
        map_chunk(op, &map, copies[0], copies[1], copies[2]);
        memcpy(y + at * y_size, copies[0], (count - at) * y_size);
    }
}

#define BYTE_KERNEL(name, op)                        \
    MAP_KERNEL(name) {                               \
        map_chunks(op, count, operands, parameters); \
    }

BYTE_KERNEL(quantize, QUANTIZE)
BYTE_KERNEL(dequantize, DEQUANTIZE)
BYTE_KERNEL(requantize, REQUANTIZE)
BYTE_KERNEL(add, ADD)
BYTE_KERNEL(multiply, MULTIPLY)

MAP_KERNEL(quantize_each) {
    const float *range = parameters;
    const vreal least = v_splat(range[0]), greatest = v_splat(range[1]);
    MAP_VECTORS(vreal, 3, v_min(v_max(v_round(a / b) + c, least), greatest));
}

VECTOR_KERNEL(dequantize_each, vreal, 3, (a - c) * b)

static void widen_range(const float *x, size_t count, float range[2]) {
    vreal least[4], greatest[4];
    EACH(v, 4) {
        least[v] = v_splat(range[0]);
        greatest[v] = v_splat(range[1]);
    }
    size_t at = 0;
    for (; at + 4 * LANES <= count; at += 4 * LANES) {
        EACH(v, 4) {
            least[v] = v_min(v_load(x + at + v * LANES), least[v]);
            greatest[v] = v_max(v_load(x + at + v * LANES), greatest[v]);
        }
    }
    for (; at < count; at += LANES) {
        const vreal rest = v_load_or(x + at, tl_min_size(count - at, LANES), range[0]);
        least[0] = v_min(rest, least[0]);
        greatest[0] = v_max(rest, greatest[0]);
    }
    range[0] = -v_reduce_max(-v_min(v_min(least[0], least[1]), v_min(least[2], least[3])));
    range[1] =
        v_reduce_max(v_max(v_max(greatest[0], greatest[1]), v_max(greatest[2], greatest[3])));
}

static void join_planes(const char *restrict from, size_t count, char *restrict to) {
    for (size_t i = 0; i < count; i++) {
        EACH(plane, 3) {
            to[3 * i + plane] = from[plane * count + i];
        }
    }
}

static void max_pool(const tl_span *given, uint8_t flip) {
    const tl_span span = *given;
    for (int64_t pixel = 0; pixel < (int64_t)span.pixels; pixel++) {
        for (size_t channel = 0; channel < span.channels; channel += CHUNK) {
            const char *x = (const char *)span.x + pixel * span.x_pixel + channel;
            vbytes largest = {0};
            for (int64_t row = 0; row < (int64_t)span.rows; row++) {
                for (int64_t column = 0; column < (int64_t)span.columns; column++) {
                    const char *tap = x + row * span.x_row + column * span.x_column;
                    largest = v_max_u8(largest, v_load_bytes(tap, span.channels - channel) ^ flip);
                }
            }
            v_store_bytes((char *)span.y + pixel * span.y_pixel + channel, largest ^ flip,
                          span.channels - channel);
        }
    }
}

TL_DEFINE_BY_ISA(tl_int8_kernels) = {
    .quantize = quantize,
    .dequantize = dequantize,
    .requantize = requantize,
    .add = add,
    .multiply = multiply,
    .quantize_each = quantize_each,
    .dequantize_each = dequantize_each,
    .widen_range = widen_range,
    .join_planes = join_planes,
    .max_pool = max_pool,
};
