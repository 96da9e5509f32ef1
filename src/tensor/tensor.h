/* The inside of a tensor and of its storage, and the ways to make one inside a call. */
#ifndef TL_TENSOR_TENSOR_H
#define TL_TENSOR_TENSOR_H

#include "core/context.h"
#include "kernels/family.h"
#include "tenlane/tensor.h"

/* A tensor has at most 2^56 elements, so no count, stride or offset in bytes overflows. */
enum { TL_COUNT_BITS = 56 };

/* Memory that something other than the heap owns. */
typedef struct tl_foreign_memory {
    tl_release_fn release; /* may be NULL */
    void *user;
    /* For a mapping: the file's identity, and the address of its byte 0. They reveal overlap
     * between two mappings of one file. `inode` is zero for all other memory. */
    uint64_t device, inode;
    const char *file_start;
} tl_foreign_memory;

typedef struct tl_storage tl_storage;

/* A plain copy of this struct, with its shape, strides or data changed, is a view that holds no
 * reference: good for the length of a call, and never destroyed. */
struct tl_tensor {
    tl_storage *storage;
    char *data;
    tl_dtype dtype;
    bool read_only;
    size_t rank;
    int64_t shape[TL_MAX_RANK];
    int64_t strides[TL_MAX_RANK];
};

struct tl_storage {
    atomic_size_t holders;
    bool frozen; /* no handle can write it, now or later, so it can be kept in place of a copy */
    tl_foreign_memory foreign;
    tl_tensor first; /* the handle that was made with the storage, in the same block */
};

/* The order of the axes in memory. */
typedef enum {
    TL_LAYOUT_ANY,           /* any strides */
    TL_LAYOUT_ADJACENT_ROWS, /* the last axis has stride 1; row-major where a tensor is made */
    TL_LAYOUT_ROW_MAJOR,     /* no gaps */
    TL_LAYOUT_CHANNELS_LAST, /* no gaps, and axis 1 is innermost */
} tl_layout;

static inline int64_t tl_shape_count(const int64_t *shape, size_t rank) {
    int64_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        count *= shape[axis];
    }
    return count;
}

static inline int64_t tl_count(const tl_tensor *x) {
    return tl_shape_count(x->shape, x->rank);
}

static inline size_t tl_bytes(const tl_tensor *x) {
    return (size_t)tl_count(x) * tl_element_size(x->dtype);
}

static inline tl_text tl_shape_of(const tl_tensor *x) {
    return tl_shape_text(x->shape, x->rank);
}

/* Checks a dtype, rank and shape from outside, and describes a row-major tensor of them with no
 * storage and no data. Its size in bytes is below 2^60. */
tl_status tl_describe(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                      tl_tensor *description);

/* Gives `x` gapless strides: in a layout, or in the axis order of `like`, which has its rank. */
void tl_set_layout(tl_tensor *x, tl_layout layout);
void tl_set_layout_like(tl_tensor *x, const tl_tensor *like);

bool tl_has_layout(const tl_tensor *x, tl_layout layout);

/* The axes of `x` from the innermost in memory to the outermost. */
void tl_memory_order(const tl_tensor *x, size_t order[TL_MAX_RANK]);

/* The layout that an image operation's new result takes from its input `x`. */
tl_layout tl_image_layout(const tl_tensor *x);

/* A new, writable, uninitialised tensor with the dtype, shape and gapless strides described. */
tl_status tl_tensor_allocate(tl_context *ctx, const tl_tensor *description, tl_tensor **out);

/* tl_describe, then tl_tensor_allocate. */
tl_status tl_tensor_new(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                        tl_tensor **out);

/* A new tensor as described, data included, over `memory`. On failure that is not released. */
tl_status tl_tensor_wrap(tl_context *ctx, const tl_tensor *description,
                         const tl_foreign_memory *memory, tl_tensor **out);

/* A new handle equal to `view`, with its own reference to the storage. The view's dtype may differ
 * from that of other handles on the storage. */
tl_status tl_tensor_handle(tl_context *ctx, const tl_tensor *view, tl_tensor **out);

/* Makes `x` read-only for good. It must be the only handle on its storage. */
static inline void tl_freeze(tl_tensor *x) {
    x->read_only = true;
    x->storage->frozen = true;
}

/* Whether two tensors may have a byte in common. It can say yes when they only interleave. */
bool tl_may_overlap(const tl_tensor *a, const tl_tensor *b);

/* Whether two tensors have one shape, and the same strides on the axes longer than 1. */
static inline bool tl_lie_alike(const tl_tensor *a, const tl_tensor *b) {
    bool same = a->rank == b->rank;
    for (size_t axis = 0; same && axis < a->rank; axis++) {
        same = a->shape[axis] == b->shape[axis] &&
               (a->shape[axis] == 1 || a->strides[axis] == b->strides[axis]);
    }
    return same;
}

/* Whether two tensors are the same elements in the same order, if through two mappings of a file.
 */
bool tl_are_one_tensor(const tl_tensor *a, const tl_tensor *b);

/* Whether two positions of `x` may be one element. */
bool tl_may_overlap_itself(const tl_tensor *x);

#endif
