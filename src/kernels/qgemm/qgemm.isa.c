/* The kernels of quantised GEMM: quantising rows of A, and the microkernel. */
#include "kernels/qgemm/qgemm.h"

#include "kernels/gemm/epilogue_simd.h"
#include "kernels/gemm/tile_size.h"
#include "kernels/qgemm/pack.h"
#include "kernels/simd/dot.h"
#include "kernels/simd/f16.h"

/* Every program carries the portable kernels, so they have only the smallest tile. */
enum { MR = TL_TARGET_ISA == TL_ISA_PORTABLE ? 1 : 4 };

/* The rows of a block, whose packed form stays in L2. */
enum { MC = 48 };

/* With few rows the time goes into reading B, and a core reaches the memory's bandwidth only on
 * several sequential streams. So that many panels are read side by side. */
enum { MAX_STREAMING_ROWS = 8, STREAMS = 4 };

TL_INLINE float largest_magnitude(const float *x, size_t count) {
    /* Compared as integers, infinity and NaN are above all other magnitudes. */
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

/* Quantises TL_GROUP_ELEMENTS terms, and adds the values of each half to `sums`. A scale of zero or
 * NaN gives zeros. A subnormal one is inexact, and so needs the clamp. */
TL_INLINE void quantize_terms(size_t a_size, const float *x, float scale, char *restrict to,
                              int32_t sums[2]) {
    int32_t values[TL_GROUP_ELEMENTS] = {0};
    if (scale > 0) {
        EACH(v, TL_GROUP_ELEMENTS / LANES) {
            vreal value = v_round(v_load(x + v * LANES) / scale);
            value = v_max(v_splat(-TL_INT8_MAX), v_min(v_splat(TL_INT8_MAX), value));
            v_store(values + v * LANES, (vreal) __builtin_convertvector(value, vint));
        }
    }
    for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
        if (a_size == 1) {
            ((int8_t *)to)[i] = (int8_t)values[i];
        } else {
            ((int16_t *)to)[i] = (int16_t)values[i];
        }
    }
    EACH(half, 2) {
        int32_t sum = 0;
#pragma GCC unroll 1
        for (size_t i = 0; i < TL_GROUP_HALF; i++) {
            sum += values[half * TL_GROUP_HALF + i];
        }
        sums[half] += sum;
    }
}

/* Returns the end of what it wrote. */
TL_INLINE char *quantize_group(const tl_quant_layout *layout, const float *x, size_t count,
                               char *to) {
    float largest = count == TL_GROUP_ELEMENTS ? largest_magnitude(x, TL_GROUP_ELEMENTS)
                                               : largest_magnitude(x, count);
    float scale = largest < __builtin_inff() ? largest / TL_INT8_MAX : __builtin_nanf("");
    int32_t sums[2] = {0};
    char *values = to + sizeof(tl_quant_header);
    for (size_t start = 0; start < count; start += TL_GROUP_ELEMENTS) {
        float padded[TL_GROUP_ELEMENTS];
        const float *terms = x + start;
        if (count - start < TL_GROUP_ELEMENTS) {
            terms = memcpy(memset(padded, 0, sizeof padded), terms, (count - start) * sizeof *x);
        }
        if (layout->a_size == 1) {
            quantize_terms(1, terms, scale, values, sums);
        } else {
            quantize_terms(2, terms, scale, values, sums);
        }
        values += TL_GROUP_ELEMENTS * layout->a_size;
    }
    int32_t sum = sums[0] + sums[1];
    int32_t first = layout->parameters == TL_SCALE_PER_HALF ? sums[0] : sum;
    *(tl_quant_header *)to = (tl_quant_header){
        scale, scale * (float)sum, {-layout->zero_point * first, -layout->zero_point * sums[1]}};
    return values;
}

static void pack_a(const tl_gemm_config *config, size_t m, size_t k, tl_gemm_matrix a,
                   void *packed) {
    const tl_quant_layout layout = tl_quantized_layout(config);
    for (size_t row = 0; row < m; row++) {
        const float *x = (const float *)a.data + (int64_t)row * a.row_stride;
        for (size_t start = 0; start < k; start += layout.a_group) {
            packed =
                quantize_group(&layout, x + start, tl_min_size(layout.a_group, k - start), packed);
        }
    }
}

/* The operands of a register tile, which is `rows` rows of one panel. */
typedef struct tile {
    const char *a; /* the first row's next values */
    size_t a_row_bytes;
    const char *b;
    size_t ahead; /* from B to the same place in the panel that is to be prefetched */
} tile;

#define EACH_OF_TILE(i, v) EACH(i, rows) EACH(v, NR_VECTORS)

TL_INLINE vint broadcast_a(const tile *at, size_t row) {
    return v_broadcast_lane(at->a + row * at->a_row_bytes);
}

TL_INLINE void prefetch_next(const tile *at, const char *b, size_t bytes) {
    EACH(line, (bytes + TL_CACHE_LINE - 1) / TL_CACHE_LINE) {
        tl_prefetch((uintptr_t)b + at->ahead + line * TL_CACHE_LINE);
    }
}

/* Each of these three adds the products of some terms to `sums`, and advances the tile. The first
 * two take half a group. */
TL_INLINE void add_i8_terms(tile *at, size_t rows, vint *sums) {
    EACH(step, TL_GROUP_HALF / 4) {
        vint weights[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            weights[v] = (vint)v_load(at->b + v * sizeof(vint));
        }
        EACH_OF_TILE(i, v) {
            sums[i * NR_VECTORS + v] =
                v_dot_i8(sums[i * NR_VECTORS + v], weights[v], broadcast_a(at, i));
        }
        at->a += 4;
        at->b += 4 * NR;
    }
}

TL_INLINE void add_widened_terms(tile *at, size_t rows, vint *sums) {
    EACH(step, TL_GROUP_HALF / 2) {
        vshort weights[NR_VECTORS];
        EACH(v, NR_VECTORS) {
            weights[v] = v_load_i8_as_i16(at->b + v * 2 * LANES);
        }
        EACH_OF_TILE(i, v) {
            vint sum = sums[i * NR_VECTORS + v] + v_dot_i16(weights[v], (vshort)broadcast_a(at, i));
            V_OPAQUE(sum);
            sums[i * NR_VECTORS + v] = sum;
        }
        at->a += 4;
        at->b += 2 * NR;
    }
}

/* Without the dot product, a group is summed in 16 bits, which hold 16 * 15 * 127. */
TL_INLINE void add_u4_terms(tile *at, size_t rows, bool has_dot, vint *sums) {
    vshort narrow_sums[MR * NR_VECTORS] = {{0}};
    EACH(step, TL_GROUP_ELEMENTS / 8) {
        EACH(half, 2) {
            vint weights[NR_VECTORS];
            EACH(v, NR_VECTORS) {
                weights[v] =
                    (vint)((vuint)v_load(at->b + v * sizeof(vint)) >> 4 * half) & 0x0F0F0F0F;
            }
            EACH_OF_TILE(i, v) {
                size_t index = i * NR_VECTORS + v;
                if (has_dot) {
                    sums[index] = v_dot_i8(sums[index], weights[v], broadcast_a(at, i));
                } else {
                    vshort sum = narrow_sums[index] + v_dot_u4(weights[v], broadcast_a(at, i));
                    V_OPAQUE(sum);
                    narrow_sums[index] = sum;
                }
            }
            at->a += 4;
        }
        at->b += 4 * NR;
    }
    if (!has_dot) {
        EACH(index, rows * NR_VECTORS) {
            sums[index] = v_dot_i16(narrow_sums[index], (vshort){0} + 1);
        }
    }
}

/* The exact sums of `count` terms, less the weights' zero point. `part` is 1 for a second half. */
TL_INLINE void sum_terms(tl_quant_layout layout, bool has_dot, tile *at, size_t rows, size_t count,
                         const tl_quant_header *const *headers, size_t part, vint *sums) {
    EACH_OF_TILE(i, v) {
        sums[i * NR_VECTORS + v] = (vint){0};
    }
    if (layout.bits == 4) {
        prefetch_next(at, at->b, NR * TL_GROUP_ELEMENTS / 2);
        add_u4_terms(at, rows, has_dot, sums);
    }
    const size_t halves = layout.bits == 8 ? count / TL_GROUP_HALF : 0;
#pragma GCC unroll 1
    for (size_t half = 0; half < halves; half++) {
        prefetch_next(at, at->b, NR * TL_GROUP_HALF);
        if (has_dot) {
            add_i8_terms(at, rows, sums);
        } else {
            add_widened_terms(at, rows, sums);
        }
    }
    if (layout.zero_point != 0) {
        EACH_OF_TILE(i, v) {
            sums[i * NR_VECTORS + v] += headers[i]->corrections[part];
        }
    }
}

TL_INLINE void add_scaled(tl_quant_layout layout, size_t rows, const vint *sums,
                          const tl_quant_header *const *headers, const char *scales,
                          vreal *totals) {
    EACH(v, NR_VECTORS) {
        vreal scale = layout.parameters == TL_SCALE_PER_OUTPUT ? v_splat(1)
                      : layout.parameters == TL_SCALE_F16
                          ? v_load_f16(scales + v * LANES * sizeof(uint16_t))
                          : v_load(scales + v * sizeof(vreal));
        EACH(i, rows) {
            vreal *total = &totals[i * NR_VECTORS + v];
            *total = v_fma(__builtin_convertvector(sums[i * NR_VECTORS + v], vreal),
                           scale * headers[i]->scale, *total);
            if (layout.parameters == TL_SCALE_AND_OFFSET) {
                vreal offset = v_load(scales + (NR_VECTORS + v) * sizeof(vreal));
                *total = v_fma(offset, v_splat(headers[i]->scaled_sum), *total);
            }
        }
    }
}

/* Adds one group of terms, for one panel, to `totals`, which is `[rows, NR]`. */
TL_INLINE void add_group(tl_quant_layout layout, bool has_dot, size_t rows, tile at, size_t count,
                         vreal *totals) {
    const size_t parts = layout.parameters == TL_SCALE_PER_HALF ? 2 : 1;
    const char *scales = at.b + tl_quant_values_bytes(layout, NR);
    const tl_quant_header *headers[MR];
    EACH(i, rows) {
        headers[i] = (const tl_quant_header *)(at.a + i * at.a_row_bytes);
    }
    at.a += sizeof(tl_quant_header);
    prefetch_next(&at, scales,
                  tl_quant_record_bytes(layout, NR) - tl_quant_values_bytes(layout, NR));
    EACH(part, parts) {
        vint sums[MR * NR_VECTORS];
        sum_terms(layout, has_dot, &at, rows, count / parts, headers, part, sums);
        add_scaled(layout, rows, sums, headers, scales + part * NR * sizeof(float), totals);
    }
}

/* The microkernel. The panels take turns at each group, and `totals` is `[panels, rows, NR]`. */
TL_INLINE void sum_tile(tl_weight_format format, bool has_dot, size_t rows, tile at, size_t panels,
                        size_t k, vreal *totals) {
    const tl_quant_layout layout = tl_quant_layout_of(format, TL_TARGET_ISA, has_dot);
    const size_t panel_bytes = tl_quant_panel_bytes(layout, NR, k);
    for (size_t left = tl_round_up(k, TL_GROUP_ELEMENTS), count = 0; left > 0; left -= count) {
        count = layout.a_group == TL_GROUP_ELEMENTS ? TL_GROUP_ELEMENTS
                                                    : tl_min_size(left, layout.a_group);
#pragma GCC unroll 1
        for (size_t panel = 0; panel < panels; panel++) {
            tile part = {at.a, at.a_row_bytes, at.b + panel * panel_bytes, panels * panel_bytes};
            TL_OPAQUE(part.a); /* or its broadcasts are hoisted, and spilled */
            add_group(layout, has_dot, rows, part, count, totals + panel * rows * NR_VECTORS);
        }
        at.a += sizeof(tl_quant_header) + count * layout.a_size;
        at.b += count / TL_GROUP_ELEMENTS * tl_quant_record_bytes(layout, NR);
    }
    for (size_t panel = 0; layout.parameters == TL_SCALE_PER_OUTPUT && panel < panels; panel++) {
        EACH_OF_TILE(i, v) {
            totals[(panel * rows + i) * NR_VECTORS + v] *=
                v_load(at.b + panel * panel_bytes + v * sizeof(vreal));
        }
    }
}

typedef void tile_fn(const tile *at, size_t panels, size_t k, vreal *totals);

static void store_tile(const tl_gemm_args *args, size_t row, size_t rows, size_t column,
                       const vreal *totals) {
    for (size_t i = row; i < row + rows; i++, totals += NR_VECTORS) {
        float *c = (float *)args->c + (int64_t)i * args->c_row_stride;
        for (size_t v = 0, at = column; v < NR_VECTORS && at < args->n; v++, at += LANES) {
            v_store_up_to(c + at, v_epilogue(&args->epilogue, totals[v], i, at, args->n - at),
                          args->n - at);
        }
    }
}

/* `by_rows` has the tiles of 1 and of MR rows. */
static __attribute__((noinline)) void run_tiles(const tl_gemm_args *args, tl_quant_layout layout,
                                                tile_fn *const by_rows[2]) {
    const size_t panel_bytes = tl_quant_panel_bytes(layout, NR, args->k);
    tile at = {.a_row_bytes = tl_quant_row_bytes(layout, args->k), .b = args->b};
    const size_t width = args->m <= MAX_STREAMING_ROWS ? STREAMS * NR : NR;
    for (size_t column = 0; column < args->n; column += width, at.b += width / NR * panel_bytes) {
        const size_t panels = tl_divide_up(tl_min_size(width, args->n - column), NR);
        for (size_t row = 0, rows = 0; row < args->m; row += rows) {
            vreal totals[STREAMS * MR * NR_VECTORS];
            rows = args->m - row >= MR ? MR : 1;
            at.a = (const char *)args->a + row * at.a_row_bytes;
            for (size_t i = 0; i < panels * rows * NR_VECTORS; i++) {
                totals[i] = v_zero();
            }
            by_rows[rows > 1](&at, panels, args->k, totals);
            for (size_t panel = 0; panel < panels; panel++) {
                store_tile(args, row, rows, column + panel * NR,
                           totals + panel * rows * NR_VECTORS);
            }
        }
    }
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(float));
}

#define KERNEL(name, format, has_dot)                                                 \
    static void name##_row(const tile *at, size_t panels, size_t k, vreal *totals) {  \
        sum_tile(format, has_dot, 1, *at, panels, k, totals);                         \
    }                                                                                 \
    static void name##_rows(const tile *at, size_t panels, size_t k, vreal *totals) { \
        sum_tile(format, has_dot, MR, *at, panels, k, totals);                        \
    }                                                                                 \
    static void name(const tl_gemm_args *args) {                                      \
        run_tiles(args, tl_quant_layout_of(format, TL_TARGET_ISA, has_dot),           \
                  (tile_fn *[]){name##_row, MR > 1 ? name##_rows : name##_row});      \
    }

#define CONFIG(format, cpu_features, kernel)                                                 \
    [(format)-TL_WEIGHTS_INT8] = {.id = TL_GEMM_QUANTIZED + 2 * ((format)-TL_WEIGHTS_INT8) + \
                                        ((cpu_features) != 0),                               \
                                  .isa = TL_TARGET_ISA,                                      \
                                  .features = (cpu_features),                                \
                                  .weights = (format),                                       \
                                  .dtype = TL_F32,                                           \
                                  .b_dtype = TL_F32,                                         \
                                  .mr = MR,                                                  \
                                  .nr = NR,                                                  \
                                  .kr = TL_GROUP_ELEMENTS,                                   \
                                  .mc = MC,                                                  \
                                  .packed_bytes = tl_quantized_packed_bytes,                 \
                                  .b_offset = tl_quantized_b_offset,                         \
                                  .pack_b = tl_quantized_pack_b,                             \
                                  .a_row_bytes = tl_quantized_a_row_bytes,                   \
                                  .unpack_b = tl_quantized_unpack_b,                         \
                                  .pack_a = pack_a,                                          \
                                  .multiply = (kernel)},

#define EACH_FORMAT(X)                 \
    X(TL_WEIGHTS_INT8, int8)           \
    X(TL_WEIGHTS_Q4, q4)               \
    X(TL_WEIGHTS_Q4_AFFINE, q4_affine) \
    X(TL_WEIGHTS_Q8, q8) X(TL_WEIGHTS_Q8_AFFINE, q8_affine) X(TL_WEIGHTS_Q8_HALVES, q8_halves)

#define PLAIN_KERNEL(format, name) KERNEL(name, format, false)
#define PLAIN_CONFIG(format, name) CONFIG(format, 0, name)
EACH_FORMAT(PLAIN_KERNEL)

#if defined(DOT_FEATURE)
#define DOT_KERNEL(format, name) KERNEL(name##_by_dot, format, true)
#define DOT_CONFIG(format, name) CONFIG(format, DOT_FEATURE, name##_by_dot)
EACH_FORMAT(DOT_KERNEL)
#endif

TL_DEFINE_BY_ISA(tl_qgemms) = {
#if defined(DOT_FEATURE)
    .with_dot = {EACH_FORMAT(DOT_CONFIG)},
#endif
    .without_dot = {EACH_FORMAT(PLAIN_CONFIG)},
};
