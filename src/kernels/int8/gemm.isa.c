/* The microkernels of 8-bit GEMM and depthwise convolution, and the packing of A for them. */
#include "kernels/int8/gemm.h"

#include "kernels/int8/bytes.h"
#include "kernels/prefetch.h"

enum {
    MR = TL_INT8_MR,
    SHORT_MR = 2, /* for the last rows */
    NR_VECTORS = TL_TARGET_ISA == TL_ISA_AVX512 || TL_TARGET_ISA == TL_ISA_NEON ? 4 : 2,
    NR = NR_VECTORS * LANES,
    STEP_BYTES = sizeof(int32_t),
};

/* What is constant in one copy of the microkernel. */
typedef struct variant {
    bool has_dot, is_depthwise;
    size_t rows, vectors;
} variant;

#define EACH_OF_TILE(i, v) EACH(i, kind.rows) EACH(v, kind.vectors)

TL_INLINE size_t b_vector_bytes(variant kind) {
    return kind.has_dot || kind.is_depthwise ? sizeof(vint) : sizeof(vint) / 2;
}

TL_INLINE void add_step(variant kind, const char *const *a, size_t at, const char *b, vint *sums) {
    vint weights[NR_VECTORS];
    EACH(v, kind.vectors) {
        const char *from = b + v * b_vector_bytes(kind);
        weights[v] = b_vector_bytes(kind) == sizeof(vint) ? (vint)v_load(from)
                                                          : (vint)v_load_i8_as_i16(from);
    }
    EACH_OF_TILE(i, v) {
        const vint terms = kind.is_depthwise ? (vint)v_load(a[i] + at + v * sizeof(vint))
                                             : v_broadcast_lane(a[i] + at);
        vint sum = sums[i * NR_VECTORS + v];
        if (kind.has_dot) {
            sum = v_dot_i8(sum, terms, weights[v]);
        } else {
            sum = (vint)((vuint)sum + (vuint)v_dot_i16((vshort)terms, (vshort)weights[v]));
            V_OPAQUE(sum);
        }
        sums[i * NR_VECTORS + v] = sum;
    }
}

/* A tile in memory, without what is past the ends of C. */
typedef struct spilled_tile {
    vint *sums;
    size_t row, rows, column, columns;
} spilled_tile;

static void subtract_products(const spilled_tile *tile, const int32_t *of_rows,
                              const int32_t *of_columns) {
    for (size_t at = 0; at < tile->columns; at += LANES) {
        const vuint factors = (vuint)v_load(of_columns + tile->column + at);
        for (size_t i = 0; i < tile->rows; i++) {
            vint *sum = &tile->sums[i * NR_VECTORS + at / LANES];
            *sum = (vint)((vuint)*sum - (uint32_t)of_rows[tile->row + i] * factors);
        }
    }
}

/* Stores the vector of columns from `at` as i32 or f32. For bytes, it leaves quotients in the tile.
 * `is_plain` promises a whole vector of f32, with no scale for each row. */
TL_INLINE void finish_vector(const tl_int8_args *args, spilled_tile tile, size_t at,
                             bool is_plain) {
    const tl_int8_epilogue epilogue = args->epilogue;
    const tl_dtype dtype = is_plain ? TL_F32 : args->dtype;
    const size_t column = tile.column + at, lanes = is_plain ? LANES : tile.columns - at;
    const size_t stride = args->c_row_stride;
    const vreal scale = dtype != TL_I32 ? v_load(epilogue.scales + column) : v_zero();
    const vreal bias = epilogue.bias != NULL ? v_load(epilogue.bias + column) : v_splat(-0.0F);
    const vreal low = v_splat(epilogue.rounding.low), high = v_splat(epilogue.rounding.high);
    float *c = (float *)(void *)args->c;
    vint *sum = &tile.sums[at / LANES];
#pragma GCC unroll 1
    for (size_t row = tile.row; row < tile.row + tile.rows; row++, sum += NR_VECTORS) {
        const bool scales_row = !is_plain && epilogue.row_scales != NULL;
        vreal y = v_to_real(*sum) * (scales_row ? epilogue.row_scales[row] * scale : scale) + bias;
        if (epilogue.residual != NULL) {
            y += v_load_up_to(epilogue.residual + row * stride + column, lanes);
        }
        if (dtype == TL_F32 || dtype == TL_I32) {
            y = dtype == TL_F32 ? v_min(high, v_max(low, y)) : (vreal)*sum;
            v_store_up_to(c + row * stride + column, y, lanes);
        } else {
            *sum = (vint)y;
        }
    }
}

/* Any epilogue. */
static __attribute__((noinline)) void finish(const tl_int8_args *args, vint *sums, size_t row,
                                             size_t rows, size_t column) {
    const tl_int8_epilogue *epilogue = &args->epilogue;
    const spilled_tile tile = {sums, row, tl_min_size(args->m - row, rows), column,
                               tl_min_size(args->n - column, NR)};
    if (epilogue->row_sums != NULL) {
        subtract_products(&tile, epilogue->row_sums, epilogue->zero_points);
    }
    if (epilogue->row_zero_points != NULL) {
        subtract_products(&tile, epilogue->row_zero_points, epilogue->column_sums);
    }
    const bool is_plain = args->dtype == TL_F32 && epilogue->row_scales == NULL;
    size_t at = 0;
    for (; is_plain && at + LANES <= tile.columns; at += LANES) {
        finish_vector(args, tile, at, true);
    }
    for (; at < tile.columns; at += LANES) {
        finish_vector(args, tile, at, false);
    }
    for (size_t i = 0; tl_element_size(args->dtype) == 1 && i < tile.rows; i++) {
        vreal quotients[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            quotients[v] = (vreal)sums[i * NR_VECTORS + (v * LANES < tile.columns ? v : 0)];
        }
        v_store_bytes(args->c + (row + i) * args->c_row_stride + column,
                      v_round_to_bytes(quotients, NR_VECTORS, epilogue->rounding), tile.columns);
    }
}

/* The usual epilogue of a convolution, on a tile in registers. */
TL_INLINE void requantize(variant kind, const tl_int8_args *args, const vint *sums, size_t row,
                          size_t column) {
    const tl_rounding rounding = args->epilogue.rounding;
    const size_t rows = args->m - row, columns = tl_min_size(args->n - column, NR);
    const size_t stride = args->c_row_stride;
    const float *scales = args->epilogue.scales + column;
    char *c = args->c + row * stride + column;
    EACH(i, kind.rows) {
        vreal quotients[NR_VECTORS];
        EACH(v, kind.vectors) {
            quotients[v] = v_to_real(sums[i * NR_VECTORS + v]) * v_load(scales + v * LANES);
        }
        v_store_bytes(c, v_round_to_bytes(quotients, kind.vectors, rounding), columns);
        c += i + 1 < rows ? stride : 0; /* a row past the end repeats the last */
    }
}

/* The tiles of one panel, from `row` until one reaches `end`. */
TL_INLINE void multiply_tiles(variant kind, const tl_int8_args *args, size_t row, size_t end,
                              size_t column) {
    const tl_int8_epilogue *epilogue = &args->epilogue;
    const bool is_fused = TL_TARGET_ISA != TL_ISA_PORTABLE && tl_element_size(args->dtype) == 1 &&
                          epilogue->row_sums == NULL && epilogue->row_zero_points == NULL &&
                          epilogue->row_scales == NULL && epilogue->bias == NULL;
    const size_t run_bytes = kind.is_depthwise ? STEP_BYTES : args->steps * STEP_BYTES;
    const size_t column_bytes = args->run_count * args->steps * b_vector_bytes(kind) / LANES;
    /* The tiles prefetch the next panel between them. */
    const bool prefetches = !kind.is_depthwise && kind.rows == MR && kind.vectors == NR_VECTORS;
    uintptr_t ahead = (uintptr_t)args->b + (column + NR) * column_bytes;
    const size_t pace =
        tl_divide_up(NR_VECTORS * b_vector_bytes(kind), args->m / MR + (args->m < MR));
    for (; row < end; row += kind.rows) {
        const char *a[MR];
        EACH(i, kind.rows) {
            a[i] = args->a + args->rows[row + i] + (kind.is_depthwise ? column * STEP_BYTES : 0);
        }
        vint sums[MR * NR_VECTORS];
        EACH_OF_TILE(i, v) {
            sums[i * NR_VECTORS + v] = (vint)v_load(epilogue->offsets + column + v * LANES);
        }
        const char *b = args->b + column * column_bytes;
        const size_t *run = args->runs, *const last_run = run + args->run_count;
        do {
            size_t at = *run;
            const size_t stop = at + run_bytes;
            do {
                if (!kind.is_depthwise) {
                    TL_OPAQUE(at);
                }
                if (prefetches) {
                    tl_prefetch(ahead);
                    ahead += pace;
                }
                add_step(kind, a, at, b, sums);
                b += kind.vectors * b_vector_bytes(kind);
                at += STEP_BYTES;
            } while (at != stop);
        } while (++run != last_run);
        EACH_OF_TILE(i, v) {
            V_OPAQUE(sums[i * NR_VECTORS + v]); /* or gcc keeps a second copy, and spills */
        }
        if (is_fused) {
            requantize(kind, args, sums, row, column);
        } else {
            vint spilled[MR * NR_VECTORS];
            EACH_OF_TILE(i, v) {
                spilled[i * NR_VECTORS + v] = sums[i * NR_VECTORS + v];
            }
            finish(args, spilled, row, kind.rows, column);
        }
    }
}

typedef void tiles_fn(const tl_int8_args *args, size_t row, size_t end, size_t column);

#define TILES(name, has_dot, is_depthwise, rows, vectors)                                        \
    static void name##_##vectors(const tl_int8_args *args, size_t row, size_t end,               \
                                 size_t column) {                                                \
        multiply_tiles((variant){has_dot, is_depthwise, rows, vectors}, args, row, end, column); \
    }

/* An array of the functions for each width of a panel. */
#if TL_TARGET_ISA == TL_ISA_AVX512 || TL_TARGET_ISA == TL_ISA_NEON
#define EACH_WIDTH(name, ...)   \
    TILES(name, __VA_ARGS__, 1) \
    TILES(name, __VA_ARGS__, 2) \
    TILES(name, __VA_ARGS__, 3) \
    TILES(name, __VA_ARGS__, 4) \
    static tiles_fn *const name[] = {name##_1, name##_2, name##_3, name##_4};
#else
#define EACH_WIDTH(name, ...)   \
    TILES(name, __VA_ARGS__, 1) \
    TILES(name, __VA_ARGS__, 2) \
    static tiles_fn *const name[] = {name##_1, name##_2};
#endif

/* `short_tiles` may be NULL. */
static void multiply_panels(const tl_int8_args *args, tiles_fn *const *tiles,
                            tiles_fn *const *short_tiles) {
    const size_t m = args->m, rest = m % MR;
    const size_t split = short_tiles != NULL && rest <= MR - SHORT_MR ? m - rest : m;
    for (size_t column = 0; column < args->n; column += NR) {
        const size_t width = (tl_min_size(args->n - column, NR) - 1) / LANES;
        tiles[width](args, 0, split, column);
        if (split < m) {
            short_tiles[width](args, split, m, column);
        }
    }
}

#if defined(DOT_FEATURE)
EACH_WIDTH(by_dot, true, false, MR)
EACH_WIDTH(short_by_dot, true, false, SHORT_MR)
EACH_WIDTH(channels_by_dot, true, true, TL_INT8_DEPTHWISE_MR)

static void multiply_by_dot(const tl_int8_args *args) {
    multiply_panels(args, by_dot, short_by_dot);
}

static void depthwise_by_dot(const tl_int8_args *args) {
    multiply_panels(args, channels_by_dot, NULL);
}

static void pack_bytes(const char *from, size_t count, uint8_t flip, char *to) {
    size_t at = 0;
    for (; at + sizeof(vbytes) < count; at += sizeof(vbytes)) {
        v_store(to + at, (vreal)((vbytes)v_load(from + at) ^ flip));
    }
    v_store_bytes(to + at, v_load_bytes(from + at, count - at) ^ flip, count - at);
}

static void interleave_bytes(const char *const *rows, size_t count, uint8_t flip, char *to) {
    const char *const from[4] = {rows[0], rows[1], rows[2], rows[3]};
    for (size_t at = 0; at < count; at += sizeof(vbytes)) {
        vbytes steps[4];
        EACH(i, 4) {
            steps[i] = v_load_bytes(from[i] + at, count - at) ^ flip;
        }
        v_interleave_u8(steps);
        EACH(i, 4) {
            if (at + i * LANES < count) {
                v_store(to + (at + i * LANES) * STEP_BYTES, (vreal)steps[i]);
            }
        }
    }
}
#endif

EACH_WIDTH(widened, false, false, MR)
EACH_WIDTH(channels_widened, false, true, TL_INT8_DEPTHWISE_MR)

/* With 16 registers, a tile is so narrow that a few rows would not keep up with memory. */
#if TL_TARGET_ISA == TL_ISA_AVX2
EACH_WIDTH(short_widened, false, false, SHORT_MR)
#else
#define short_widened NULL
#endif

static void multiply_widened(const tl_int8_args *args) {
    multiply_panels(args, widened, short_widened);
}

static void depthwise_widened(const tl_int8_args *args) {
    multiply_panels(args, channels_widened, NULL);
}

static void pack_widened(const char *from, size_t count, uint8_t flip, char *to) {
    size_t at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        v_store(to + 2 * at, (vreal)((v_load_i8_as_i16(from + at) & UINT8_MAX) ^ flip));
    }
#pragma GCC unroll 1
    for (; at < count; at++) {
        size_t next = at;
        TL_OPAQUE(next); /* or the compiler vectorises this loop too */
        const int16_t term = (int16_t)((uint8_t)from[next] ^ flip);
        memcpy(to + 2 * next, &term, sizeof term);
    }
}

static void interleave_widened(const char *const *rows, size_t count, uint8_t flip, char *to) {
    const char *first = rows[0], *second = rows[1];
    for (size_t at = 0; at < count; at += LANES) {
        const vint low = (vint)v_load_narrow_up_to(TL_U8, first + at, count - at);
        const vint high = (vint)v_load_narrow_up_to(TL_U8, second + at, count - at);
        v_store(to + at * STEP_BYTES, (vreal)((low | high << 16) ^ (flip | flip << 16)));
    }
}

TL_DEFINE_BY_ISA(tl_int8_gemms) = {
#if defined(DOT_FEATURE)
    .with_dot = {4, LANES, NR, TL_TARGET_ISA == TL_ISA_NEON ? TL_SIGN_BIT : 0, multiply_by_dot,
                 depthwise_by_dot, pack_bytes, interleave_bytes},
#endif
    .without_dot = {2, LANES, NR, 0, multiply_widened, depthwise_widened, pack_widened,
                    interleave_widened},
};
