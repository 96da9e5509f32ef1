/* A list of regions of f32 NHWC images that are about to be used, to prefetch a part at a time. */
#ifndef TL_OPS_CONV_PREFETCH_LIST_H
#define TL_OPS_CONV_PREFETCH_LIST_H

#include "kernels/prefetch.h"
#include "ops/image/window.h"

/* winograd.c asserts that its largest block of tiles fits. */
enum { TL_MAX_PREFETCH_SPANS = 432, TL_PREFETCH_SHARE_UNIT = 256 };

typedef struct tl_pixel_position {
    int64_t image, row, column;
} tl_pixel_position;

/* The same range of channels in consecutive pixels of one row. */
typedef struct tl_prefetch_span {
    const float *first;
    uint32_t pixels, channels;
    int64_t step;
} tl_prefetch_span;

typedef struct tl_prefetch_list {
    size_t count;
    tl_prefetch_span spans[TL_MAX_PREFETCH_SPANS];
} tl_prefetch_list;

/* Adds the square with this top left corner, clipped to the image. */
static inline void tl_prefetch_list_add(tl_prefetch_list *list, const tl_tensor *image,
                                        tl_pixel_position at, int64_t side, size_t channel,
                                        size_t channels) {
    int64_t left = tl_max_int(at.column, 0);
    int64_t pixels = tl_min_int(at.column + side, image->shape[TL_W]) - left;
    int64_t end = pixels > 0 ? tl_min_int(at.row + side, image->shape[TL_H]) : 0;
    for (int64_t row = tl_max_int(at.row, 0); row < end; row++) {
        list->spans[list->count++] = (tl_prefetch_span){
            (const float *)image->data + at.image * image->strides[TL_N] +
                row * image->strides[TL_H] + left * image->strides[TL_W] + channel,
            (uint32_t)pixels, (uint32_t)channels, image->strides[TL_W]};
    }
}

/* `share` is the spans in each part, in fixed point: TL_PREFETCH_SHARE_UNIT is one span. */
static inline void tl_prefetch_part(const tl_prefetch_list *list, size_t part, size_t share) {
    for (size_t i = part * share / TL_PREFETCH_SHARE_UNIT;
         i < (part + 1) * share / TL_PREFETCH_SHARE_UNIT; i++) {
        const tl_prefetch_span *span = &list->spans[i];
        tl_prefetch_rows(span->first, span->pixels, span->channels, span->step);
    }
}

#endif
