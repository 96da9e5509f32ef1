/* The kernels of quantised GEMM: the loops around microkernel.h, and their configs. */
#include "kernels/qgemm/qgemm.h"

#include "kernels/gemm/epilogue_simd.h"
#include "kernels/qgemm/microkernel.h"
#include "kernels/qgemm/pack.h"
#include "kernels/qgemm/quantize_rows.h"

/* Every program carries the portable kernels, so they go without tiles. */
enum { HAS_TILES = TL_TARGET_ISA != TL_ISA_PORTABLE };

/* Only AVX2 gains by expanding B, and only if several tiles share the cost. */
enum { EXPANDS = TL_TARGET_ISA == TL_ISA_AVX2, MIN_ROWS_TO_EXPAND = 5 * MR };

/* The tiles of a block take this many terms of a panel in turn, which stay in L1 meanwhile. */
enum { KC = TL_INT8_GROUP, RECORDS_IN_KC = KC / TL_GROUP_ELEMENTS };

typedef struct tile_scratch {
    vreal totals[TL_MC * NR_VECTORS];
    char
        expanded[EXPANDS ? RECORDS_IN_KC * sizeof(expanded_header) + KC * NR * sizeof(int16_t) : 1];
} tile_scratch;

/* A tile's work on a block of up to KC terms. It also prefetches its share of the next block, a
 * little at each record, as a burst of misses would stall it. */
typedef struct tile_job {
    tile at;
    size_t terms;
    uintptr_t ahead;
    size_t ahead_stride;
} tile_job;

/* Enough for two tiles to fetch a whole block. A single one leaves the rest to the hardware. */
TL_INLINE size_t prefetches_per_record(tl_quant_layout layout) {
    const size_t parts = parts_of(layout);
    return ((tl_quant_record_bytes(layout, NR) - 1) / (2 * TL_CACHE_LINE * parts) + 1) * parts;
}

/* Adds to the totals of MR rows. */
TL_INLINE void add_to_tile(tl_quant_layout layout, method how, tile_job job, vreal *totals) {
    const size_t prefetches = prefetches_per_record(layout) / parts_of(layout);
    tile at = job.at;
    const size_t parameter_bytes =
        tl_quant_record_bytes(layout, NR) - tl_quant_values_bytes(layout, NR);
    const bool is_one_group = layout.a_group == KC;
    size_t left = job.terms / TL_GROUP_ELEMENTS;
    do {
        const group start = at;
        at.a += sizeof(tl_quant_header);
        at.b += how == EXPANDED ? sizeof(expanded_header) : 0;
#pragma GCC unroll 1
        for (size_t part = 0; part < parts_of(layout); part++) {
            vint sums[MR * NR_VECTORS];
            start_sums(layout, how, &start, MR, part, sums);
#pragma GCC unroll 1
            do {
                EACH(index, prefetches) {
                    tl_prefetch(job.ahead);
                    job.ahead += job.ahead_stride;
                    TL_OPAQUE(job.ahead);
                }
                add_part(layout, how, &at, MR, sums);
            } while (is_one_group && --left > 0);
            TL_OPAQUE(totals); /* or they are kept in registers, which the sums need */
            add_scaled(layout, how, &start, MR, part, sums, totals);
        }
        at.b += how == EXPANDED ? 0 : parameter_bytes;
    } while (!is_one_group && --left > 0);
}

/* Fewer rows than a tile are bound by reading B. A core reaches the memory's bandwidth only on
 * several long sequential streams, so B is read at that many places in turn. */
enum { STREAMS = 4, BYTES_AHEAD = TL_TARGET_ISA == TL_ISA_AVX512 ? 2048 : 1024 };

/* Some rows of A against one panel of each stream. */
typedef struct streams {
    tile at;
    size_t rows, count, stride, k; /* `stride` is the bytes from one stream to the next */
} streams;

/* Sets `totals`, `[count, rows, NR]`. The streams take turns at each record, so the sums of a
 * longer group wait in `carried`. */
TL_INLINE void sum_streams(tl_quant_layout layout, method how, streams job, vreal *totals) {
    const size_t record_bytes = tl_quant_record_bytes(layout, NR);
    const size_t records = tl_divide_up(job.k, TL_GROUP_ELEMENTS);
    const size_t in_group = layout.a_group / TL_GROUP_ELEMENTS;
    const size_t group_bytes = sizeof(tl_quant_header) + layout.a_group * layout.a_size;
    vint carried[STREAMS * MR * NR_VECTORS];
    for (size_t index = 0; index < job.count * job.rows * NR_VECTORS; index++) {
        totals[index] = v_zero();
    }
    for (size_t record = 0; record < records; record++) {
        const char *header = job.at.a + record / in_group * group_bytes;
        const size_t skipped =
            sizeof(tl_quant_header) + record % in_group * TL_GROUP_ELEMENTS * layout.a_size;
        const bool starts = record % in_group == 0;
        const bool ends = (record + 1) % in_group == 0 || record + 1 == records;
        size_t place = 0;
#pragma GCC unroll 1
        for (size_t stream = 0; stream < job.count; stream++) {
            group start = {header, 0, job.at.b + stream * job.stride + record * record_bytes};
            EACH(line, (record_bytes + TL_CACHE_LINE - 1) / TL_CACHE_LINE) {
                tl_prefetch_into_l1((uintptr_t)start.b + BYTES_AHEAD + line * TL_CACHE_LINE);
            }
#pragma GCC unroll 1
            for (size_t row = 0; row < job.rows; row++, place += NR_VECTORS) {
                /* Or the loads that the streams and rows share are hoisted, and spilled. */
                TL_OPAQUE(start.a);
                TL_OPAQUE(start.b);
                tile at = {start.a + skipped, 0, start.b};
                EACH(part, parts_of(layout)) {
                    vint sums[NR_VECTORS];
                    start_sums(layout, how, &start, 1, part, sums);
                    if (!starts) {
                        EACH(v, NR_VECTORS) {
                            sums[v] = carried[place + v];
                        }
                    }
                    add_part(layout, how, &at, 1, sums);
                    if (ends) {
                        add_scaled(layout, how, &start, 1, part, sums, totals + place);
                    } else {
                        EACH(v, NR_VECTORS) {
                            carried[place + v] = sums[v];
                        }
                    }
                }
                start.a += job.at.a_row_bytes;
            }
        }
    }
}

typedef void tile_fn(const tile_job *job, vreal *totals);

/* The loops that are compiled for each format. The last two are NULL where B is never expanded. */
typedef struct format_kernels {
    void (*sum_streams)(const streams *job, vreal *totals);
    tile_fn *add_to_tile;
    void (*expand)(const char *record, size_t terms, char *to);
    tile_fn *add_expanded;
} format_kernels;

typedef struct product {
    const tl_gemm_args *args;
    const format_kernels *kernels;
    tl_quant_layout layout;
    size_t row_bytes, panel_bytes;
} product;

/* The last of a row's `vectors` has `lanes` lanes in use. */
TL_INLINE void store_tile(const product *job, size_t row, size_t rows, size_t panel, size_t vectors,
                          size_t lanes, const vreal *totals) {
    const tl_gemm_args *args = job->args;
    vreal sums[MR * NR_VECTORS];
    EACH_SUM(i, v) {
        sums[i * vectors + v] = totals[i * NR_VECTORS + v];
    }
    if (job->layout.parameters == TL_SCALE_PER_OUTPUT) {
        const char *end = (const char *)args->b + (panel + 1) * job->panel_bytes;
        EACH_SUM(i, v) {
            sums[i * vectors + v] *= v_load(end - (NR_VECTORS - v) * sizeof(vreal));
        }
    }
    v_epilogue_tile(&args->epilogue, sums, rows, vectors, lanes, row, panel * NR);
    float *c = (float *)args->c + (int64_t)row * args->c_row_stride + panel * NR;
    if (args->multiplies) {
        EACH_SUM(i, v) {
            const float *gate = c + (int64_t)i * args->c_row_stride + v * LANES;
            sums[i * vectors + v] *= v_load_in_row(gate, v, vectors, lanes);
        }
    }
    v_store_tile(sums, rows, vectors, lanes, c, args->c_row_stride);
}

static void store_rows(const product *job, size_t first, size_t rows, size_t panel,
                       const vreal *totals) {
    const size_t columns = job->args->n - panel * NR;
    if (HAS_TILES && rows == MR && columns >= NR) {
        store_tile(job, first, MR, panel, NR_VECTORS, LANES, totals);
        return;
    }
    for (size_t row = first; row < first + rows; row++, totals += NR_VECTORS) {
        if (columns >= NR) {
            store_tile(job, row, 1, panel, NR_VECTORS, LANES, totals);
        } else if (columns > LANES) {
            store_tile(job, row, 1, panel, NR_VECTORS, columns - LANES, totals);
        } else {
            store_tile(job, row, 1, panel, 1, columns, totals);
        }
    }
}

/* A layer's bias is as far from the core as its weights. */
TL_INLINE void prefetch_bias(const tl_gemm_args *args, size_t panel) {
    if (args->epilogue.bias != NULL) {
        tl_prefetch_tile(args->epilogue.bias, 0, 0, 1, panel * NR, NR_VECTORS);
    }
}

/* What store_rows touches for a tile. Only AVX-512's tiles are quick enough to wait for it. */
TL_INLINE void prefetch_result(const tl_gemm_args *args, size_t row, size_t panel) {
    if (TL_TARGET_ISA != TL_ISA_AVX512) {
        return;
    }
    tl_prefetch_tile(args->c, args->c_row_stride, row, MR, panel * NR, NR_VECTORS);
    if (args->epilogue.residual != NULL) {
        tl_prefetch_tile(args->epilogue.residual, args->epilogue.residual_row_stride, row, MR,
                         panel * NR, NR_VECTORS);
    }
}

/* Up to MR rows from `row`, against `panels` panels from `first`. */
static void run_streams(const product *job, size_t row, size_t rows, size_t first, size_t panels) {
    const size_t length = tl_divide_up(panels, STREAMS);
    for (size_t index = 0; index < length; index++) {
        const streams part = {{(const char *)job->args->a + row * job->row_bytes, job->row_bytes,
                               (const char *)job->args->b + (first + index) * job->panel_bytes},
                              rows,
                              tl_divide_up(panels - index, length),
                              length * job->panel_bytes,
                              job->args->k};
        vreal totals[STREAMS * MR * NR_VECTORS];
        for (size_t stream = 0; stream < part.count; stream++) {
            prefetch_bias(job->args, first + index + stream * length);
        }
        job->kernels->sum_streams(&part, totals);
        for (size_t stream = 0; stream < part.count; stream++) {
            store_rows(job, row, rows, first + index + stream * length,
                       totals + stream * rows * NR_VECTORS);
        }
    }
}

/* The first `rows` rows, a multiple of MR, against one panel. */
static void run_tiles(const product *job, size_t rows, size_t panel) {
    const tl_gemm_args *args = job->args;
    tile_scratch *scratch = args->scratch;
    const size_t k = tl_round_up(args->k, TL_GROUP_ELEMENTS);
    const size_t a_bytes = tl_quant_row_bytes(job->layout, KC);
    const size_t record_bytes = tl_quant_record_bytes(job->layout, NR);
    const size_t prefetches = prefetches_per_record(job->layout);
    const bool expands = job->kernels->expand != NULL && rows >= MIN_ROWS_TO_EXPAND;
    tile_fn *add = expands ? job->kernels->add_expanded : job->kernels->add_to_tile;
    tile_job part = {.at.a_row_bytes = job->row_bytes,
                     .ahead_stride = tl_divide_up(record_bytes, rows / MR * prefetches)};
    prefetch_bias(args, panel);
    for (size_t start = 0; start < k; start += KC) {
        part.terms = tl_min_size(KC, k - start);
        const bool is_last = start + part.terms == k;
        part.at.b = (const char *)args->b + panel * job->panel_bytes +
                    start / TL_GROUP_ELEMENTS * record_bytes;
        part.ahead = (uintptr_t)part.at.b + RECORDS_IN_KC * record_bytes;
        if (expands) {
            job->kernels->expand(part.at.b, part.terms, scratch->expanded);
            part.at.b = scratch->expanded;
        }
        for (size_t row = 0; row < rows; row += MR) {
            vreal *totals = scratch->totals + row * NR_VECTORS;
            if (start == 0) {
                EACH(index, MR * NR_VECTORS) {
                    totals[index] = v_zero();
                }
            }
            part.at.a = (const char *)args->a + row * job->row_bytes + start / KC * a_bytes;
            if (is_last) {
                prefetch_result(args, row, panel);
            }
            add(&part, totals);
            part.ahead += part.terms / TL_GROUP_ELEMENTS * prefetches * part.ahead_stride;
            if (is_last) {
                store_rows(job, row, MR, panel, totals);
            }
        }
    }
}

static __attribute__((noinline)) void multiply(const tl_gemm_args *args, tl_quant_layout layout,
                                               const format_kernels *kernels) {
    const product job = {args, kernels, layout, tl_quant_row_bytes(layout, args->k),
                         tl_quant_panel_bytes(layout, NR, args->k)};
    const size_t panels = tl_divide_up(args->n, NR);
    const size_t tiled = HAS_TILES && args->k != 0 ? args->m / MR * MR : 0;
    for (size_t panel = 0; tiled != 0 && panel < panels; panel++) {
        run_tiles(&job, tiled, panel);
        if (tiled < args->m) {
            run_streams(&job, tiled, args->m - tiled, panel, 1);
        }
    }
    for (size_t row = 0; tiled == 0 && row < args->m; row += MR) {
        run_streams(&job, row, tl_min_size(MR, args->m - row), 0, panels);
    }
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(float));
}

#define LAYOUT(format, how) tl_quant_layout_of(format, TL_TARGET_ISA, (how) == BY_DOT)
#define KERNEL(name, format, how)                                                              \
    static void name##_streams(const streams *job, vreal *totals) {                            \
        sum_streams(LAYOUT(format, how), how, *job, totals);                                   \
    }                                                                                          \
    static void name##_tile(const tile_job *job, vreal *totals) {                              \
        add_to_tile(LAYOUT(format, how), how, *job, totals);                                   \
    }                                                                                          \
    static void name##_expand(const char *record, size_t terms, char *to) {                    \
        expand(LAYOUT(format, EXPANDED), record, terms, to);                                   \
    }                                                                                          \
    static void name##_expanded_tile(const tile_job *job, vreal *totals) {                     \
        add_to_tile(LAYOUT(format, EXPANDED), EXPANDED, *job, totals);                         \
    }                                                                                          \
    static void name(const tl_gemm_args *args) {                                               \
        enum { expands = EXPANDS && (how) == WITHOUT_DOT };                                    \
        static const format_kernels kernels = {name##_streams, HAS_TILES ? name##_tile : NULL, \
                                               expands ? name##_expand : NULL,                 \
                                               expands ? name##_expanded_tile : NULL};         \
        multiply(args, LAYOUT(format, how), &kernels);                                         \
    }

#define PACK_B(format)                                                     \
    ((format) == TL_WEIGHTS_INT8 || (format) == TL_WEIGHTS_INT8_ROTATED || \
             (format) == TL_WEIGHTS_Q8 || (format) == TL_WEIGHTS_Q4        \
         ? tl_quantized_pack_b                                             \
         : NULL)
#define CONFIG(format, cpu_features, limit, kernel)                                          \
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
                                  .mc = TL_MC,                                               \
                                  .scratch_bytes = HAS_TILES ? sizeof(tile_scratch) : 0,     \
                                  .packed_bytes = tl_quantized_packed_bytes,                 \
                                  .b_offset = tl_quantized_b_offset,                         \
                                  .pack_b = PACK_B(format),                                  \
                                  .a_row_bytes = tl_quantized_a_row_bytes,                   \
                                  .unpack_b = tl_quantized_unpack_b,                         \
                                  .pack_a = pack_a,                                          \
                                  .a_limit = (limit),                                        \
                                  .multiply = (kernel)},

#define EACH_FORMAT(X)                 \
    X(TL_WEIGHTS_INT8, int8)           \
    X(TL_WEIGHTS_Q4, q4)               \
    X(TL_WEIGHTS_Q4_AFFINE, q4_affine) \
    X(TL_WEIGHTS_Q8, q8) X(TL_WEIGHTS_Q8_AFFINE, q8_affine) X(TL_WEIGHTS_Q8_HALVES, q8_halves)

/* Rotating is part of packing, so it needs no kernels of its own. */
#define EACH_CONFIG(X) EACH_FORMAT(X) X(TL_WEIGHTS_INT8_ROTATED, int8)

#define PLAIN_KERNEL(format, name) KERNEL(name, format, WITHOUT_DOT)
#define PLAIN_CONFIG(format, name) CONFIG(format, 0, TL_INT8_MAX, name)
#define INT16_CONFIG(format, name) CONFIG(format, 0, TL_INT16_LIMIT, name)
EACH_FORMAT(PLAIN_KERNEL)

#if defined(DOT_FEATURE)
#define DOT_KERNEL(format, name) KERNEL(name##_by_dot, format, BY_DOT)
#define DOT_CONFIG(format, name) CONFIG(format, DOT_FEATURE, TL_INT8_MAX, name##_by_dot)
EACH_FORMAT(DOT_KERNEL)
#endif

TL_DEFINE_BY_ISA(tl_qgemms) = {
#if defined(DOT_FEATURE)
    .with_dot = {EACH_CONFIG(DOT_CONFIG)},
#endif
    .without_dot = {EACH_CONFIG(PLAIN_CONFIG)},
    .int16_inputs = {EACH_CONFIG(INT16_CONFIG)},
};
