/* Staging the input of an 8-bit integer layer. A thread copies the part of an NHWC image that a
 * block of the result reads, with its padding, in the form that the microkernel multiplies. It is
 * a stack of lines. A line is part of one row of the image, or for a depthwise layer of several
 * rows, interleaved. */
#ifndef TL_OPS_INT8_STAGING_H
#define TL_OPS_INT8_STAGING_H

#include "ops/image/window.h"
#include "ops/int8/layer.h"

/* Dense NHWC images of bytes. */
typedef struct tl_int8_images {
    const char *data;
    int64_t count, height, width;
    size_t channels;
} tl_int8_images;

/* A rectangle of one image of the result. */
typedef struct tl_int8_block {
    size_t image, row, rows, column, columns;
} tl_int8_block;

typedef struct tl_int8_staging {
    const tl_int8_plan *plan;
    tl_int8_images x;
    tl_window window;
    bool is_pointwise; /* each pixel of the result reads its own, so there is no padding */
    uint8_t flip;      /* that turns its bytes into terms of A */

    bool shares_lines;    /* between rows of the result, whose windows overlap */
    size_t lines_per_row; /* that each further row adds */
    int64_t skip;         /* from one staged pixel to the next, in the image */
    size_t stride;        /* from one window to the next, in staged pixels */
    size_t pixel_bytes, line_bytes, bytes;
    const size_t *runs; /* see tl_int8_args */
    const char *blank;  /* a line's worth of the zero point */
} tl_int8_staging;

tl_int8_staging tl_int8_staging_for(const tl_int8_plan *plan, tl_int8_images x, tl_affine input,
                                    const tl_window *window, bool is_pointwise);

/* Fills in the last four fields, for blocks of at most this size. `bytes` is the scratch for one.
 */
tl_status tl_int8_prepare_staging(tl_context *ctx, tl_int8_staging *staging, int32_t zero_point,
                                  size_t rows, size_t columns);

void tl_int8_stage(const tl_int8_staging *staging, tl_int8_block block, char *to);

/* The `rows` of tl_int8_args. */
void tl_int8_list_windows(const tl_int8_staging *staging, tl_int8_block block, size_t *offsets);

#endif
