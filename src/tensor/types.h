/* The structs of a tensor and of its storage. */
#ifndef TL_TENSOR_TYPES_H
#define TL_TENSOR_TYPES_H

#include "core/text.h"
#include "kernels/family.h"
#include "tenlane/tensor.h"

#include <stdatomic.h>

/* A tensor has at most 2^56 elements, so no count, stride or offset in bytes overflows. */
enum { TL_COUNT_BITS = 56 };

/* The use of a shared buffer that others reuse afterwards: a slot, or a board's version. The
 * process that took the lease keeps the buffer, but its forked children cannot. So they check, as
 * with a seqlock, that `generation` still has its `value`. It changes before the buffer does. */
typedef struct tl_lease {
    _Atomic uint64_t *generation;
    uint64_t value, process;
    tl_runtime *runtime; /* that numbered the process */
    /* If not NULL, it is called before anything may write the buffer, on any thread. */
    void (*before_write)(struct tl_lease *lease);
} tl_lease;

/* Memory that is not from a context's heap: borrowed, imported or mapped. */
typedef struct tl_foreign_memory {
    tl_release_fn release; /* may be NULL */
    void *user;
    /* For a mapped file: its identity, and the address of its byte 0. These let tl_may_overlap
     * compare two mappings of one file. `inode` is zero for all other memory. */
    uint64_t device, inode;
    const char *file_start;
    tl_lease *lease; /* NULL for memory that is never reused while it has a handle */
} tl_foreign_memory;

struct tl_tape_entry;

/* The part of a tape that its tracked handles see. It lasts as long as the tape or any of them. */
typedef struct tl_tracker {
    atomic_size_t references;
    _Atomic(const tl_context *) recorder; /* NULL once the handles are no longer tracked */
    tl_status (*record)(tl_context *ctx, const struct tl_tape_entry *entry);
} tl_tracker;

typedef struct tl_storage tl_storage;

/* A copy of this struct, with its shape, strides or data changed, is a view that holds no
 * reference. It is valid during the call, and is never destroyed. */
struct tl_tensor {
    tl_storage *storage;
    char *data;
    tl_dtype dtype;
    bool read_only;
    size_t rank;
    int64_t shape[TL_MAX_RANK];
    int64_t strides[TL_MAX_RANK];
    tl_tracker *tracker;          /* NULL unless the handle is or was tracked */
    struct tl_variable *variable; /* on that tape, and valid while the handle is tracked */
};

struct tl_storage {
    atomic_size_t references;
    bool frozen;     /* immutable from now on, so it can be shared instead of copied */
    bool is_foreign; /* the elements are not in this block */
    /* How often tapes have saved it, which forbids writes, and the last operation to need it. */
    _Atomic uint32_t pins;
    _Atomic(const char *) pinned_for;
    tl_foreign_memory foreign;
    tl_tensor first; /* the handle that was made with the storage, in the same block */
};

/* The order of the axes in memory. */
typedef enum {
    TL_LAYOUT_ANY,           /* any strides */
    TL_LAYOUT_ADJACENT_ROWS, /* the last axis has stride 1; a new tensor is row-major */
    TL_LAYOUT_ROW_MAJOR,     /* dense (C-contiguous): NCHW for images */
    TL_LAYOUT_CHANNELS_LAST, /* dense, with axis 1 innermost: NHWC for images */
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

#endif
