/* Planning and running a complex FFT of any length. */
#include "ops/signal/plan.h"

#include "ops/signal/roots.h"

#include <string.h>

/* Between the real and imaginary planes, and after them, so that they use different cache sets. */
enum { GAP_BYTES = 192 };

/* The radix of the next pass, or 0 if `length` has no small factor. */
static size_t radix_of(size_t length) {
    if (length % 4 == 0) {
        return 4;
    }
    for (size_t radix = 2; radix <= TL_FFT_MAX_RADIX; radix++) {
        if (length % radix == 0) {
            return radix;
        }
    }
    return 0;
}

static bool is_smooth(size_t length) {
    for (size_t radix; (radix = radix_of(length)) != 0;) {
        length /= radix;
    }
    return length == 1;
}

/* The least 2^a, 3 * 2^a or 5 * 2^a that is `least` or more. */
static size_t fast_length(size_t least) {
    size_t best = SIZE_MAX;
    for (size_t odd = 1; odd <= 5; odd += 2) {
        size_t length = odd;
        while (length < least) {
            length *= 2;
        }
        best = tl_min_size(best, length);
    }
    return best;
}

size_t tl_fft_buffer_bytes(const tl_fft_plan *plan, size_t signals) {
    return tl_round_up(2 * (plan->inner_length + 1) * signals * plan->size, 64) + 2 * GAP_BYTES;
}

static tl_fft_tile swapped_if(bool inverse, tl_fft_tile tile) {
    return inverse ? (tl_fft_tile){tile.imaginary, tile.real, tile.step} : tile;
}

/* Between passes the tile is two planes, with no gaps between its elements. */
static void stockham(const tl_fft_plan *plan, tl_fft_buffers *buffers, bool inverse) {
    const size_t length = plan->inner_length, signals = buffers->signals;
    const size_t plane_bytes = length * signals * plan->size + GAP_BYTES;
    tl_fft_pass pass = {length, signals, .span = 1, .roots = plan->roots,
                        .to = swapped_if(inverse, tl_fft_tile_of(plan, buffers))};
    for (; pass.span < length; pass.span *= pass.radix) {
        *buffers = (tl_fft_buffers){buffers->spare, buffers->data, signals};
        pass.radix = radix_of(length / pass.span);
        pass.from = pass.to;
        pass.to = pass.span * pass.radix == length
                      ? swapped_if(inverse, tl_fft_tile_of(plan, buffers))
                      : (tl_fft_tile){buffers->data, buffers->data + plane_bytes, signals};
        plan->kernels->pass(&pass);
    }
}

static void multiply(const tl_fft_plan *plan, const tl_fft_buffers *buffers, bool inverse,
                     size_t length, const void *factors) {
    plan->kernels->multiply(swapped_if(inverse, tl_fft_tile_of(plan, buffers)), length,
                            buffers->signals, factors);
}

void tl_run_fft(const tl_fft_plan *plan, tl_fft_buffers *buffers, bool inverse) {
    if (plan->chirp == NULL) {
        stockham(plan, buffers, inverse);
        return;
    }
    multiply(plan, buffers, inverse, plan->length, plan->chirp);
    char *end = tl_fft_element(plan, buffers, plan->length);
    memset(end, 0, (size_t)(tl_fft_element(plan, buffers, plan->inner_length) - end));
    stockham(plan, buffers, inverse);
    multiply(plan, buffers, inverse, plan->inner_length, plan->filter);
    stockham(plan, buffers, !inverse);
    multiply(plan, buffers, inverse, plan->length, plan->chirp);
}

/* The chirp is exp(-pi i j^2 / length), and the filter is the spectrum of its conjugate. */
static tl_status plan_bluestein(tl_context *ctx, tl_dtype dtype, tl_fft_plan *plan) {
    const size_t length = plan->length, inner = plan->inner_length;
    const size_t bytes = tl_fft_buffer_bytes(plan, 1), pair = 2 * plan->size;
    char *block = tl_scratch(ctx, tl_size_product(3, bytes));
    TL_TRY(tl_allocated(block));
    tl_fft_buffers buffers = {memset(block + bytes, 0, bytes), block + 2 * bytes, 1};
    plan->chirp = block;
    tl_roots_of_unity(2 * length, 2 * length, dtype, buffers.spare);
    for (size_t j = 0, square = 0; j < length; j++) {
        const char *conjugate = buffers.spare + (square != 0 ? 2 * length - square : 0) * pair;
        memcpy(block + j * pair, buffers.spare + square * pair, pair);
        memcpy(buffers.data + j * pair, conjugate, pair);
        memcpy(buffers.data + (inner - j) * pair, conjugate, pair);
        square += 2 * j + 1;
        square -= square >= 2 * length ? 2 * length : 0;
    }
    stockham(plan, &buffers, false);
    plan->filter = buffers.data;
    plan->kernels->scale(plan->filter, 2 * inner, 1 / (double)inner);
    return TL_OK;
}

tl_status tl_plan_fft(tl_context *ctx, tl_dtype dtype, size_t length, tl_fft_plan *plan) {
    const size_t inner = is_smooth(length) ? length : fast_length(2 * length - 1);
    *plan = (tl_fft_plan){tl_fft_kernels_for(ctx->isa, dtype), tl_element_size(dtype), length,
                          .inner_length = inner};
    plan->roots = tl_scratch(ctx, tl_size_product(inner, 2 * plan->size));
    TL_TRY(tl_allocated(plan->roots));
    tl_roots_of_unity(inner, inner, dtype, plan->roots);
    return inner == length ? TL_OK : plan_bluestein(ctx, dtype, plan);
}
