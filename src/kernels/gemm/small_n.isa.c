/* The GEMM kernel for at most eight columns. A vector holds KR terms of each of a
 * few columns of B, and KR terms of a row of A are broadcast across it. Each column so has KR
 * partial sums, which are added horizontally at the end. */
#include "kernels/gemm/small_n.h"

#include "kernels/gemm/epilogue_simd.h"
#include "kernels/gemm/tile_size.h"

enum { KR = 4 };
#define COLUMNS (LANES / KR) /* in one vector */
enum { MAX_ROWS = 8, MAX_SUMS = 24, KC = KR * TL_KC };

/* This kernel has an order of sums of its own, so every instruction set gives it the same shapes.
 * Where a vector has fewer lanes than this, the columns are done in parts of LANES. */
enum { MAX_N = 8 };

/* Returns the end of what it wrote. */
static float *pack_tap(size_t n, size_t k, const float *from, int64_t column_stride, int64_t step,
                       float *to) {
    const size_t vectors = tl_divide_up(n, COLUMNS);
    const vint lane = v_lane_numbers();
    for (size_t term = 0; term < k; term += KR) {
        vreal rows[KR];
        EACH(t, KR) {
            const float *row = from + (int64_t)tl_min_size(term + t, k - 1) * step;
            size_t count = term + t < k ? n : 0;
            rows[t] = v_load_part(row, column_stride == 1 ? count : 0);
            for (size_t j = 0; column_stride != 1 && j < count; j++) {
                rows[t][j] = row[(int64_t)j * column_stride];
            }
        }
        vint source = (lane >> 2) + (lane & 1) * (integer)LANES;
        for (size_t v = 0; v < vectors; v++, to += LANES, source += (integer)COLUMNS) {
            v_store(to, v_select((lane & 2) == 0, v_pick(rows[0], rows[1], source),
                                 v_pick(rows[2], rows[3], source)));
        }
    }
    return to;
}

/* The floats of a packed B before the part that has `column`. */
static size_t part_offset(size_t k, size_t taps, size_t column) {
    return column / LANES * LANES * tl_round_up(k, KR) * taps;
}

/* The size that the default kernel has for a logical panel, which is more than `suits` lets B take.
 */
static size_t packed_bytes(const tl_gemm_config *config, tl_gemm_shape shape) {
    (void)config;
    return tl_size_product(tl_size_product(shape.k, shape.taps),
                           tl_max_size(NR, tl_logical_nr(sizeof(float))) * sizeof(float));
}

/* There is one panel, so `column` is 0. */
static size_t b_offset(const tl_gemm_config *config, tl_gemm_shape shape, size_t column) {
    (void)config, (void)shape, (void)column;
    return 0;
}

static void pack_b(const tl_gemm_config *config, tl_gemm_shape shape, tl_gemm_matrix b,
                   void *packed) {
    (void)config;
    for (size_t column = 0; column < shape.n; column += LANES) {
        const float *first = (const float *)b.data + (int64_t)column * b.column_stride;
        for (size_t tap = 0; tap < shape.taps; tap++) {
            packed = pack_tap(tl_min_size(shape.n - column, LANES), shape.k,
                              first + (int64_t)(tap * shape.k) * b.row_stride, b.column_stride,
                              b.row_stride, packed);
        }
    }
}

static void unpack_b(const tl_gemm_config *config, tl_gemm_shape shape, const void *packed,
                     size_t column, void *row) {
    (void)config;
    const size_t place = column % LANES, n = tl_min_size(shape.n - (column - place), LANES);
    const size_t quad_stride = tl_divide_up(n, COLUMNS) * LANES;
    const float *first = (const float *)packed + part_offset(shape.k, 1, column) + place * KR;
    for (size_t term = 0; term < shape.k; term++) {
        ((float *)row)[term] = first[term / KR * quad_stride + term % KR];
    }
}

/* The default microkernel does one FMA for each row and term, but is bound by their latency unless
 * the sums are short. So this one may do a quarter more. The counts are those of AVX2. */
static bool suits(tl_gemm_shape shape) {
    enum { MIN_K = 2, MIN_TERMS = 8 };
    if (shape.n == 0 || shape.n > MAX_N || shape.k < MIN_K ||
        tl_size_product(shape.k, shape.taps) < MIN_TERMS) {
        return false;
    }
    size_t fmas = tl_divide_up(shape.k, KR) * tl_divide_up(shape.n, MAX_N / KR);
    bool is_short = shape.taps == 1 && shape.k <= TL_SHORT_K;
    return is_short ? fmas < shape.k : fmas <= shape.k + shape.k / 4;
}

TL_INLINE void add_quad(vreal *sums, size_t rows, size_t vectors, const float *const *a, size_t at,
                        size_t terms, const float *b) {
    vreal left[MAX_ROWS], right[KR];
    const size_t longer = tl_max_size(rows, vectors), shorter = tl_min_size(rows, vectors);
    TL_OPAQUE(at);
    EACH(outer, longer) {
        EACH(inner, shorter) {
            size_t i = rows < vectors ? inner : outer, v = rows < vectors ? outer : inner;
            if (i == 0) {
                right[v] = v_load(b + v * LANES);
            }
            if (v == 0) {
                left[i] = v_repeat_quad(a[i] + at, terms);
            }
            sums[i * vectors + v] = v_fma(left[i], right[v], sums[i * vectors + v]);
        }
    }
}

/* A horizontal add within each 128 bits: the pairs of `a`, and then those of `b`. Shuffles are
 * quickest when they do not cross that boundary. */
TL_INLINE vreal add_pairs(vreal a, vreal b) {
    const vint lane = v_lane_numbers();
    const vint even = (lane & ~3) + (lane & 1) * 2 + (lane >> 1 & 1) * (integer)LANES;
    return v_pick(a, b, even) + v_pick(a, b, even + 1);
}

TL_INLINE const float *add_tap(vreal *sums, size_t rows, size_t vectors, const float *const *a,
                               size_t at, size_t k, const float *b) {
    for (size_t left = k / KR; left > 0; left--, at += KR, b += vectors * LANES) {
        add_quad(sums, rows, vectors, a, at, KR, b);
    }
    if (k % KR != 0) {
        add_quad(sums, rows, vectors, a, at, k % KR, b);
        b += vectors * LANES;
    }
    return b;
}

/* Adds `k` terms from `start` of each of `taps` taps. Rows past the end repeat the last one. */
TL_INLINE const float *add_taps(const tl_gemm_args *args, size_t row, size_t rows, size_t vectors,
                                size_t tap, size_t taps, size_t start, size_t k, const float *b,
                                vreal *sums) {
    TL_OPAQUE(row);
    const size_t last = args->m - 1 - row;
    const float *a[MAX_ROWS];
    if (args->indirection != NULL && last + 1 >= rows) {
        const void *const *indirection = args->indirection + tap * args->m + row;
        for (; taps > 0; taps--, indirection += args->m) {
            TL_OPAQUE(indirection);
            if (tl_all_padding(args, indirection, rows)) {
                b += tl_divide_up(k, KR) * vectors * LANES;
                continue;
            }
            EACH(i, rows) {
                a[i] = indirection[i];
            }
            b = add_tap(sums, rows, vectors, a, start + args->indirection_offset, k, b);
        }
        return b;
    }
    for (; taps > 0; taps--, tap++) {
        TL_OPAQUE(row);
        if (args->indirection == NULL) {
            EACH(i, rows) {
                a[i] = i == 0 ? (const float *)args->a + (int64_t)row * args->a_row_stride
                              : a[i - (i != 0)] + (row + i < args->m ? args->a_row_stride : 0);
                TL_OPAQUE(a[i]);
            }
        } else if (last == 0 && args->indirection[tap * args->m + row] == args->padding) {
            b += tl_divide_up(k, KR) * vectors * LANES;
            continue;
        } else {
            EACH(i, rows) {
                a[i] = args->indirection[tap * args->m + tl_min_size(row + i, args->m - 1)];
            }
        }
        b = add_tap(sums, rows, vectors, a, start + args->indirection_offset, k, b);
    }
    return b;
}

/* Gives a vector of sums for each row. A block of terms is `block_taps` whole taps, or part of
 * one. */
TL_INLINE void sum_tile(const tl_gemm_args *args, size_t row, size_t rows, size_t vectors,
                        size_t block_taps, vreal *by_row) {
    const size_t taps = args->indirection != NULL ? args->taps : 1,
                 count = (rows * vectors + 3) / 4;
    const float *b = args->b;
    vreal totals[MAX_SUMS / 4]; /* each has the columns of four vectors of sums, interleaved */
    EACH(t, count) {
        totals[t] = v_zero();
    }
    for (size_t tap = 0, start = 0; tap < taps;) {
        size_t k = tl_min_size(args->k - start, KC);
        vreal sums[MAX_SUMS];
        EACH(t, count) {
            sums[4 * t] = sums[4 * t + 1] = sums[4 * t + 2] = sums[4 * t + 3] = v_zero();
        }
        b = add_taps(args, row, rows, vectors, tap, tl_min_size(block_taps, taps - tap), start, k,
                     b, sums);
        EACH(t, count) {
            totals[t] += add_pairs(add_pairs(sums[4 * t], sums[4 * t + 1]),
                                   add_pairs(sums[4 * t + 2], sums[4 * t + 3]));
        }
        start = start + k < args->k ? start + k : 0;
        tap += start == 0 ? block_taps : 0;
    }
    EACH(i, rows) {
        const size_t first = i * vectors * COLUMNS, t = first / LANES;
        const vuint at = (vuint)v_lane_numbers() + (uinteger)(first % LANES),
                    within = at % (uinteger)LANES;
        by_row[i] = v_pick(
            totals[t], totals[tl_min_size(t + 1, count - 1)],
            (vint)(at - within + within % (uinteger)COLUMNS * KR + within / (uinteger)COLUMNS));
    }
}

TL_INLINE float *finish_rows(const tl_gemm_args *args, size_t row, size_t rows, vreal *sums) {
    float *c = (float *)args->c + (int64_t)row * args->c_row_stride;
    if (args->accumulates) {
        v_add_tile(sums, rows, 1, args->n, c, args->c_row_stride);
    }
    v_epilogue_tile(&args->epilogue, sums, rows, 1, args->n, row, 0);
    return c;
}

/* Masked stores are slow. If C has no gaps between rows, a whole vector is stored instead, as long
 * as later rows of the tile overwrite its excess. */
TL_INLINE void store_rows(const tl_gemm_args *args, size_t row, size_t rows, size_t vectors,
                          vreal *sums) {
    const size_t n = args->n, least = (vectors - 1) * COLUMNS + 1;
    const int64_t c_row_stride = args->c_row_stride;
    float *c = finish_rows(args, row, rows, sums);
    EACH(i, rows) {
        TL_OPAQUE(c);
        if ((rows - i) * least >= LANES && c_row_stride == (int64_t)n) {
            v_store(c, sums[i]);
        } else {
            v_store_up_to(c, sums[i], n);
        }
        c += i + 1 < rows ? c_row_stride : 0;
    }
}

static __attribute__((noinline)) void store_each(const tl_gemm_args *args, size_t row, size_t rows,
                                                 vreal *sums) {
    for (size_t i = 0; i < rows; i++) {
        float *c = finish_rows(args, row + i, 1, &sums[i]);
        v_store_up_to(c, sums[i], args->n);
    }
}

TL_INLINE void tile(const tl_gemm_args *args, size_t row, size_t rows, size_t vectors,
                    size_t block_taps) {
    vreal sums[MAX_ROWS];
    sum_tile(args, row, rows, vectors, block_taps, sums);
    if (rows > 2 && row + rows <= args->m) {
        store_rows(args, row, rows, vectors, sums);
    } else {
        vreal spilled[MAX_ROWS];
        EACH(i, rows) {
            spilled[i] = sums[i];
        }
        store_each(args, row, tl_min_size(rows, args->m - row), spilled);
    }
}

/* The last tile has two rows even if one is left: one row would be bound by FMA latency, and no
 * quicker. */
#define TILES(name, rows, vectors)                                 \
    static void name(const tl_gemm_args *args) {                   \
        size_t block_taps = tl_max_size(KC / args->k, 1), row = 0; \
        for (; row + 2 < args->m; row += (rows)) {                 \
            tile(args, row, rows, vectors, block_taps);            \
        }                                                          \
        if (row < args->m) {                                       \
            tile(args, row, 2, vectors, block_taps);               \
        }                                                          \
    }

TILES(tiles_1, 8, 1)
#if TL_TARGET_ISA == TL_ISA_AVX512
TILES(tiles_2, 8, 2)
static tl_gemm_kernel *const by_vectors[] = {tiles_1, tiles_2};
#else
TILES(tiles_2, 6, 2)
TILES(tiles_3, 4, 3)
TILES(tiles_4, 3, 4)
static tl_gemm_kernel *const by_vectors[] = {tiles_1, tiles_2, tiles_3, tiles_4};
#endif

static void multiply_part(const tl_gemm_args *args, size_t column) {
    const size_t taps = args->indirection != NULL ? args->taps : 1;
    tl_gemm_args part = *args;
    part.n = tl_min_size(args->n - column, LANES);
    part.b = (const float *)args->b + part_offset(args->k, taps, column);
    part.c = (float *)args->c + column;
    part.epilogue = tl_epilogue_at(args->epilogue, 0, column, sizeof(float));
    by_vectors[(part.n - 1) / COLUMNS](&part);
}

static void multiply(const tl_gemm_args *args) {
    if (LANES >= MAX_N) {
        by_vectors[(args->n - 1) / COLUMNS](args);
    }
    for (size_t column = 0; LANES < MAX_N && column < args->n; column += LANES) {
        multiply_part(args, column);
    }
    tl_activate(&args->epilogue, args->m, args->n, args->c, args->c_row_stride, sizeof(real));
}

TL_DEFINE_BY_ISA(tl_small_n_gemm) = {
    .id = TL_GEMM_SMALL_N_F32,
    .name = "small-n GEMM",
    .isa = TL_TARGET_ISA,
    .weights = TL_WEIGHTS_F32,
    .dtype = TL_F32,
    .b_dtype = TL_F32,
    .mr = TL_MR,
    .nr = MAX_N,
    .kr = KR,
    .mc = TL_MC,
    .kc = 2 * KC,
    .suits = suits,
    .matmul = {.min_rows = 4 * TL_MR, .min_rows_strided = SIZE_MAX, .blocks_per_thread = 2},
    .packed_bytes = packed_bytes,
    .b_offset = b_offset,
    .pack_b = pack_b,
    .unpack_b = unpack_b,
    .multiply = multiply,
};
