/* What softmax within segments records for its backward rule. */
#ifndef TL_OPS_SCATTER_SEGMENT_SOFTMAX_H
#define TL_OPS_SCATTER_SEGMENT_SOFTMAX_H

#include <stddef.h>
#include <stdint.h>

/* The node keeps an i64 below `count` for each position along `axis`: its segment. */
typedef struct tl_segmenting {
    size_t axis;
    int64_t count;
} tl_segmenting;

#endif
