/* Multiplying by a dropout mask, which is generated a buffer at a time. */
#include "kernels/train/dropout.h"

#include "kernels/prefetch.h"
#include "kernels/simd/loop.h"

enum { BUFFER_DRAWS = 1024, BLOCK_DRAWS = TL_BLOCK_BYTES / sizeof(uint32_t) };

/* A 32-bit draw for each lane. */
typedef uint32_t vdraws __attribute__((vector_size(LANES * sizeof(uint32_t))));

MAP_KERNEL(apply) {
    const tl_dropout_mask mask = *(const tl_dropout_mask *)parameters;
    const vint scale = (vint)v_splat((real)mask.scale);
    /* The padding lets a partial vector load whole draws. Those past its end go unused. */
    uint32_t draws[BUFFER_DRAWS + LANES];
    for (size_t done = 0, length; done < count; done += length) {
        const size_t first = (size_t)position + done, skip = first % BLOCK_DRAWS;
        length = tl_min_size(count - done, BUFFER_DRAWS - skip);
        TL_JOIN(tl_philox_kernels, TL_TARGET)
            .blocks(&mask.sequence, first / BLOCK_DRAWS, tl_divide_up(skip + length, BLOCK_DRAWS),
                    draws);
        real *y = (real *)operands[0] + done;
        const real *x = (const real *)operands[1] + done;
        for (size_t i = 0; i < length; i += LANES) {
            vdraws words;
            memcpy(&words, draws + skip + i, sizeof words);
            vint kept = __builtin_convertvector(words >= mask.threshold, vint);
            tl_prefetch((uintptr_t)(x + i) + BUFFER_DRAWS * sizeof(real));
            tl_prefetch((uintptr_t)(y + i) + BUFFER_DRAWS * sizeof(real));
            v_store_up_to(y + i, v_load_up_to(x + i, length - i) * (vreal)(kept & scale),
                          length - i);
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_dropout_kernels) = {apply};
