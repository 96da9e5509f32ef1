/* An epilogue, up to its clamp, on one vector of sums or on a tile of them. */
#ifndef TL_KERNELS_SIMD_FINISH_H
#define TL_KERNELS_SIMD_FINISH_H

#include "kernels/epilogue.h"
#include "kernels/simd/vector.h"

#define EACH(index, count) TL_UNROLL for (size_t index = 0; (index) < (count); (index)++)

/* Hides how a loop changes an address or offset. The compiler would otherwise step a pointer of its
 * own for each load that is based on it, and run out of registers. */
#define TL_OPAQUE(variable) __asm__("" : "+r"(variable))

/* Asks for a line in the second-level cache. Unlike a pointer, the address may be anywhere. */
TL_INLINE void tl_fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* Over a tile: `rows` rows of `vectors` whole vectors, all in registers. */
#define EACH_SUM(i, v) EACH(i, rows) EACH(v, vectors)

/* Keeps NaN. */
TL_INLINE vreal v_rectify(vreal x, real ceiling) {
    return v_min(v_splat(ceiling), v_max(v_zero(), x));
}

/* For the `count` or LANES sums from `column` of `row`. */
TL_INLINE vreal v_finish(const tl_epilogue *epilogue, vreal sums, size_t row, size_t column,
                         size_t count) {
    if (epilogue->bias != NULL) {
        sums += v_load_up_to((const real *)epilogue->bias + column, count);
    }
    if (epilogue->residual != NULL) {
        const real *residual = epilogue->residual;
        sums += v_load_up_to(residual + (int64_t)row * epilogue->residual_row + column, count);
    }
    return epilogue->clamps ? v_rectify(sums, epilogue->ceiling) : sums;
}

TL_INLINE void v_add_tile(vreal *sums, size_t rows, size_t vectors, const real *from,
                          int64_t stride) {
    EACH_SUM(i, v) {
        sums[i * vectors + v] += v_load(from + (int64_t)i * stride + v * LANES);
    }
}

TL_INLINE void v_store_tile(const vreal *sums, size_t rows, size_t vectors, real *to,
                            int64_t stride) {
    EACH_SUM(i, v) {
        v_store(to + (int64_t)i * stride + v * LANES, sums[i * vectors + v]);
    }
}

/* As v_finish, with each test made once for the tile. */
TL_INLINE void v_finish_tile(const tl_epilogue *epilogue, vreal *sums, size_t rows, size_t vectors,
                             size_t row, size_t column) {
    if (epilogue->bias != NULL) {
        v_add_tile(sums, rows, vectors, (const real *)epilogue->bias + column, 0);
    }
    if (epilogue->residual != NULL) {
        int64_t stride = epilogue->residual_row;
        v_add_tile(sums, rows, vectors,
                   (const real *)epilogue->residual + (int64_t)row * stride + column, stride);
    }
    if (epilogue->clamps) {
        EACH_SUM(i, v) {
            sums[i * vectors + v] = v_rectify(sums[i * vectors + v], epilogue->ceiling);
        }
    }
}

#endif
