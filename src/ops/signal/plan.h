/* A complex FFT of one length, on tiles in scratch memory. Lengths with only small prime factors
 * use Stockham's algorithm, and the rest Bluestein's: a convolution by two longer FFTs. */
#ifndef TL_OPS_SIGNAL_PLAN_H
#define TL_OPS_SIGNAL_PLAN_H

#include "core/call.h"
#include "kernels/signal/fft.h"

typedef struct tl_fft_plan {
    const tl_fft_kernels *kernels;
    size_t size;         /* of a real number, in bytes */
    size_t length;       /* of a signal */
    size_t inner_length; /* of Stockham's FFT, which is longer if it is Bluestein's */
    void *roots, *chirp, *filter;
} tl_fft_plan;

/* Two buffers of tl_fft_buffer_bytes. For each element, `data` has the real parts of all the
 * signals, and then their imaginary parts. */
typedef struct tl_fft_buffers {
    char *data, *spare;
    size_t signals;
} tl_fft_buffers;

/* `dtype` is f32 or f64. The plan's tables are scratch. */
tl_status tl_plan_fft(tl_context *ctx, tl_dtype dtype, size_t length, tl_fft_plan *plan);

/* A multiple of 64, with room for one element more than the signals have. */
size_t tl_fft_buffer_bytes(const tl_fft_plan *plan, size_t signals);

/* Transforms `data`, with no scaling. It may swap the buffers. */
void tl_run_fft(const tl_fft_plan *plan, tl_fft_buffers *buffers, bool inverse);

/* The address of an element of `data`. */
static inline char *tl_fft_element(const tl_fft_plan *plan, const tl_fft_buffers *buffers,
                                   size_t index) {
    return buffers->data + 2 * index * buffers->signals * plan->size;
}

static inline tl_fft_tile tl_fft_tile_of(const tl_fft_plan *plan, const tl_fft_buffers *buffers) {
    return (tl_fft_tile){buffers->data, buffers->data + buffers->signals * plan->size,
                         2 * buffers->signals};
}

#endif
