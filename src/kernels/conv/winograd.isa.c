/* Winograd's transforms for 3x3 convolution. F(2, 3) interpolates at 0, 1, -1 and infinity. */
#include "kernels/conv/winograd.h"

#include "kernels/conv/winograd_points.h"
#include "kernels/gemm/epilogue_simd.h"
#include "kernels/simd/chains.h"

/* One dimension of the input transform, in place. */
TL_INLINE void to_points(size_t side, vreal d[6]) {
    if (side == 2) {
        vreal first = d[1];
        d[0] -= d[2];
        d[3] -= first;
        d[1] = d[2] + first;
        d[2] -= first;
        return;
    }
    vreal even_a = plus_times(d[4], -B * B, d[2]), odd_a = plus_times(d[3], -B * B, d[1]);
    vreal even_b = plus_times(d[4], -A * A, d[2]), odd_b = plus_times(d[3], -A * A, d[1]);
    d[0] = plus_times(plus_times(even_a, -A * A, d[2]), A * A * B * B, d[0]);
    d[5] = plus_times(plus_times(d[5], -B * B, d[3]), -A * A, odd_a);
    d[1] = plus_times(even_a, A, odd_a);
    d[2] = plus_times(even_a, -A, odd_a);
    d[3] = plus_times(even_b, B, odd_b);
    d[4] = plus_times(even_b, -B, odd_b);
}

/* One dimension of the output transform, into the first `side` places. */
TL_INLINE void from_points(size_t side, vreal m[6]) {
    vreal sum_a = m[1] + m[2], difference_a = m[1] - m[2];
    if (side == 2) {
        m[0] += sum_a;
        m[1] = difference_a + m[3];
        return;
    }
    vreal sum_b = m[3] + m[4], difference_b = m[3] - m[4];
    m[0] += sum_a + sum_b;
    m[1] = plus_times(difference_a * (float)A, B, difference_b);
    m[2] = plus_times(sum_a * (float)(A * A), B * B, sum_b);
    m[3] = plus_times(plus_times(m[5], A * A * A, difference_a), B * B * B, difference_b);
}

/* The four quarters of a tile's inner pixels, and the pixels around them. */
enum { BORDER = 4, REGIONS };

TL_INLINE size_t region_of(size_t side, size_t row, size_t column) {
    bool inner = row - 1 < side && column - 1 < side;
    return inner ? (row - 1) / (side / 2) * 2 + (column - 1) / (side / 2) : BORDER;
}

TL_INLINE void input_vector(size_t side, const float *const *pixels, size_t channel, size_t lanes,
                            const float *importance, float *points, size_t point_stride,
                            vreal totals[REGIONS][SHORT_VECTORS]) {
    const size_t span = side + 2;
    vreal halfway[6][6], squares[REGIONS];
    EACH(region, REGIONS) {
        squares[region] = v_zero();
    }
    EACH(column, span) {
        vreal line[6];
        EACH(row, span) {
            line[row] = v_load_up_to(pixels[row * span + column] + channel, lanes);
            size_t region = region_of(side, row, column);
            squares[region] = v_fma(line[row], line[row], squares[region]);
        }
        to_points(side, line);
        EACH(row, span) {
            halfway[row][column] = line[row];
        }
    }
    EACH(region, REGIONS) {
        vreal *chains = &totals[region][channel / LANES % SHORT_VECTORS];
        *chains = v_fma(squares[region], v_load(importance + channel), *chains);
    }
    for (size_t row = 0; row < span; row++) {
        vreal line[6];
        EACH(column, span) {
            line[column] = halfway[row][column];
        }
        to_points(side, line);
        EACH(column, span) {
            v_store(points + (row * span + column) * point_stride + channel, line[column]);
        }
    }
}

TL_INLINE void input(size_t side, const float *const *pixels, size_t channels,
                     const float *importance, float *points, size_t point_stride,
                     tl_winograd_squares *squares) {
    /* These sums choose a tile's method, so their order must not follow the vector width. */
    vreal totals[REGIONS][SHORT_VECTORS];
    EACH(region, REGIONS) {
        EACH(v, SHORT_VECTORS) {
            totals[region][v] = v_zero();
        }
    }
    size_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES) {
        input_vector(side, pixels, channel, LANES, importance, points, point_stride, totals);
    }
    if (channel < channels) {
        input_vector(side, pixels, channel, channels - channel, importance, points, point_stride,
                     totals);
    }
    float whole = v_sum_chains(totals[BORDER], SHORT_VECTORS);
    EACH(quarter, BORDER) {
        const float sum = v_sum_chains(totals[quarter], SHORT_VECTORS);
        squares->quarters[quarter / 2][quarter % 2] = sum;
        whole += sum;
    }
    squares->whole = whole;
}

TL_INLINE void output_vector(size_t side, const float *points, size_t point_stride, size_t channel,
                             size_t lanes, const tl_winograd_tile *tile,
                             const tl_epilogue *epilogue) {
    const size_t span = side + 2;
    vreal halfway[4][6];
    for (size_t column = 0; column < span; column++) {
        vreal line[6];
        EACH(row, span) {
            line[row] = v_load(points + (row * span + column) * point_stride + channel);
        }
        from_points(side, line);
        EACH(row, side) {
            halfway[row][column] = line[row];
        }
    }
    for (size_t row = 0; row < tl_min_size(tile->rows, side); row++) {
        vreal line[6];
        EACH(column, span) {
            line[column] = halfway[row][column];
        }
        from_points(side, line);
        EACH(column, side) {
            size_t pixel = row * tile->width + column;
            if (column < tile->columns) {
                v_store_up_to(tile->y + (int64_t)pixel * tile->y_pixel + channel,
                              v_epilogue(epilogue, line[column], pixel, channel, lanes), lanes);
            }
        }
    }
}

TL_INLINE void output(size_t side, const float *points, size_t point_stride, size_t channels,
                      const tl_winograd_tile *place, const tl_epilogue *given_epilogue) {
    /* Local copies, which the compiler knows that no store aliases. They are made field by field,
     * because one wide load would defeat store forwarding from the caller's writes. */
    const tl_winograd_tile tile = {place->y, place->y_pixel, place->width, place->rows,
                                   place->columns};
    const tl_epilogue epilogue = {given_epilogue->bias,
                                  given_epilogue->residual,
                                  given_epilogue->residual_row_stride,
                                  given_epilogue->clamps,
                                  given_epilogue->ceiling,
                                  NULL,
                                  0};
    size_t channel = 0;
    for (; channel + LANES <= channels; channel += LANES) {
        output_vector(side, points, point_stride, channel, LANES, &tile, &epilogue);
    }
    if (channel < channels) {
        output_vector(side, points, point_stride, channel, channels - channel, &tile, &epilogue);
    }
    for (size_t row = 0; given_epilogue->activate != NULL && row < tile.rows; row++) {
        tl_activate(given_epilogue, tile.columns, channels,
                    tile.y + (int64_t)(row * tile.width) * tile.y_pixel, tile.y_pixel,
                    sizeof(real));
    }
}

#define TRANSFORMS(side, input_name, output_name)                                                \
    static void input_name(const float *const *pixels, size_t channels, const float *importance, \
                           float *points, size_t stride, tl_winograd_squares *squares) {         \
        input(side, pixels, channels, importance, points, stride, squares);                      \
    }                                                                                            \
    static void output_name(const float *points, size_t stride, size_t channels,                 \
                            const tl_winograd_tile *tile, const tl_epilogue *epilogue) {         \
        output(side, points, stride, channels, tile, epilogue);                                  \
    }

TRANSFORMS(2, input_2, output_2)
TRANSFORMS(4, input_4, output_4)

/* A row of G. */
#define AT(p, other) \
    { 1 / DISTANCES(p, other), (p) / DISTANCES(p, other), (p) * (p) / DISTANCES(p, other) }

/* With side 2, an output depends on no pixel outside its window, so it tolerates a higher ratio. */
TL_DEFINE_BY_ISA(tl_winograd_kernels) = {
    .lanes = LANES,
    .side_2 =
        {2, 0x1p12F, {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}, input_2, output_2},
    .side_4 = {4,
               0x1p8F,
               {{1 / (A * A * B * B), 0, 0}, AT(A, B), AT(-A, B), AT(B, A), AT(-B, A), {0, 0, 1}},
               input_4,
               output_4},
};
