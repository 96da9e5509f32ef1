/* What slicing and padding work out from their arguments, and record for their backward rules. */
#ifndef TL_OPS_BASIC_ATTRIBUTES_H
#define TL_OPS_BASIC_ATTRIBUTES_H

#include "kernels/arithmetic.h"
#include "tenlane/move.h"

/* `count` indices of an axis, from `start`, `step` apart. */
typedef struct tl_slicing {
    size_t axis;
    int64_t start, count, step;
} tl_slicing;

typedef struct tl_padding {
    tl_pad_mode mode;
    double value;
    int64_t before[TL_MAX_RANK];
} tl_padding;

/* Along an axis, a padded tensor has three parts, of which any may be empty. */
enum { TL_PAD_BEFORE, TL_PAD_INSIDE, TL_PAD_AFTER, TL_PAD_PARTS };

/* A part starts at `offset`. Unless it is constant, it repeats the slice `source` of the input,
 * whose step is -1 to reflect and 0 to replicate. */
typedef struct tl_pad_part {
    int64_t offset;
    tl_slicing source;
} tl_pad_part;

static inline tl_pad_part tl_part_of_padding(const tl_padding *padding, size_t axis, size_t part,
                                             int64_t size, int64_t padded_size) {
    const int64_t before = padding->before[axis];
    const int64_t bounds[] = {0, tl_clamp_int(before, 0, padded_size),
                              tl_clamp_int(before + size, 0, padded_size), padded_size};
    tl_slicing source = {axis, bounds[part] - before, bounds[part + 1] - bounds[part], 1};
    if (part != TL_PAD_INSIDE) {
        const int64_t edge = part == TL_PAD_BEFORE ? 0 : size - 1;
        source.step = padding->mode == TL_PAD_REFLECT ? -1 : 0;
        source.start = edge + source.step * (source.start - edge);
    }
    return (tl_pad_part){bounds[part], source};
}

#endif
