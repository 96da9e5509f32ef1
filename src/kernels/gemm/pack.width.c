/* The kernel that packs a matrix of any strides into panels. */
#include "kernels/gemm/pack.h"

#include "kernels/gemm/tile_size.h"

/* The `mr` of BLIS's microkernels on x86-64, which is not a multiple of LANES. */
enum {
    BLIS_MR = TL_TARGET_ISA == TL_ISA_AVX2     ? 6
              : TL_TARGET_ISA != TL_ISA_AVX512 ? 0
              : TL_WIDTH == 32                 ? 12
                                               : 14
};

/* Stores the part of a panel's row from `j`. Partial stores are slow, so a whole vector is stored
 * if its excess falls in a next row, which the caller writes later. */
TL_INLINE void store_in_panel(real *row, size_t width, size_t j, vreal part, bool has_next) {
    v_store_up_to(row + j, part, has_next && j + LANES <= 2 * width ? LANES : width - j);
}

/* Each packs `terms` <= LANES elements of `lines` <= `width` lines into one panel. */
TL_INLINE void pack_across(size_t width, size_t lines, size_t terms, const real *from, int64_t step,
                           real *to) {
    for (size_t term = 0; term < terms; term++, from += step, to += width) {
        for (size_t j = 0; j < width; j += LANES) {
            store_in_panel(to, width, j, j < lines ? v_load_up_to(from + j, lines - j) : v_zero(),
                           term + 1 < terms);
        }
    }
}

TL_INLINE void pack_along(size_t width, size_t lines, size_t terms, const real *from,
                          int64_t line_stride, real *to) {
    /* A partial vector goes first, so that the others overwrite its excess. */
    for (size_t done = 0; done < width; done += LANES) {
        const size_t j = width % LANES == 0 ? done : width / LANES * LANES - done;
        vreal square[LANES];
        TL_UNROLL
        for (size_t i = 0; i < LANES; i++) {
            square[i] = j + i < lines ? v_load_up_to(from + (int64_t)(j + i) * line_stride, terms)
                                      : v_zero();
        }
        v_transpose(square);
        TL_UNROLL
        for (size_t term = 0; term < LANES; term++) {
            if (term < terms) {
                store_in_panel(to + term * width, width, j, square[term], term + 1 < terms);
            }
        }
    }
}

static __attribute__((noinline)) void pack_part(size_t width, size_t lines, size_t terms,
                                                const real *from, int64_t line_stride, int64_t step,
                                                real *to) {
    if (line_stride == 1) {
        pack_across(width, lines, terms, from, step, to);
    } else if (step == 1) {
        pack_along(width, lines, terms, from, line_stride, to);
    } else {
        for (size_t term = 0; term < terms; term++, from += step, to += width) {
            for (size_t j = 0; j < width; j++) {
                to[j] = j < lines ? from[(int64_t)j * line_stride] : 0;
            }
        }
    }
}

/* The loops are ordered so that the source is read sequentially. */
TL_INLINE void pack_as(size_t width, size_t count, size_t k, const real *from, int64_t line_stride,
                       int64_t step, real *to) {
    size_t panels = tl_divide_up(count, width);
    size_t groups = tl_divide_up(k, LANES);
    bool across = line_stride == 1;
    for (size_t outer = 0; outer < (across ? groups : panels); outer++) {
        for (size_t inner = 0; inner < (across ? panels : groups); inner++) {
            size_t line = (across ? inner : outer) * width;
            size_t term = (across ? outer : inner) * LANES;
            const real *source = from + (int64_t)line * line_stride + (int64_t)term * step;
            real *target = to + line * k + term * width;
            bool whole = line + width <= count && term + LANES <= k;
            if (whole && across) {
                pack_across(width, width, LANES, source, step, target);
            } else if (whole && step == 1) {
                pack_along(width, width, LANES, source, line_stride, target);
            } else {
                pack_part(width, tl_min_size(count - line, width), tl_min_size(k - term, LANES),
                          source, line_stride, step, target);
            }
        }
    }
}

static void pack(size_t width, size_t count, size_t k, const void *from, int64_t line_stride,
                 int64_t step, void *to) {
    if (width == NR) {
        pack_as(NR, count, k, from, line_stride, step, to);
    } else if (BLIS_MR != 0 && width == BLIS_MR) {
        pack_as(BLIS_MR, count, k, from, line_stride, step, to);
    } else {
        pack_as(width, count, k, from, line_stride, step, to);
    }
}

TL_DEFINE_BY_WIDTH(tl_pack_kernels) = {.pack = pack};
