/* Strides: laying a tensor out, recognising a layout, and finding overlap. */
#include "tensor/layout.h"

#include "core/call.h"
#include "core/heap_sort.h"
#include "tensor/extent.h"

#include <stdlib.h>

/* The axis that is `place` steps from the innermost. */
static size_t axis_at(size_t rank, tl_layout layout, size_t place) {
    if (layout != TL_LAYOUT_CHANNELS_LAST || rank < 3 || place == rank - 1) {
        return rank - 1 - place;
    }
    return place == 0 ? 1 : rank - place;
}

void tl_set_layout(tl_tensor *x, tl_layout layout) {
    int64_t stride = 1;
    for (size_t place = 0; place < x->rank; place++) {
        size_t axis = axis_at(x->rank, layout, place);
        x->strides[axis] = stride;
        stride *= tl_max_int(x->shape[axis], 1);
    }
}

bool tl_has_layout(const tl_tensor *x, tl_layout layout) {
    size_t fixed = layout == TL_LAYOUT_ANY ? 0 : layout == TL_LAYOUT_ADJACENT_ROWS ? 1 : x->rank;
    int64_t stride = 1;
    for (size_t place = 0; place < fixed && place < x->rank; place++) {
        size_t axis = axis_at(x->rank, layout, place);
        if (x->shape[axis] != 1 && x->strides[axis] != stride) {
            return tl_count(x) == 0;
        }
        stride *= x->shape[axis];
    }
    return true;
}

/* Whether axis `a` varies faster in memory than axis `b`. For equal strides, the shorter does. */
static bool is_inner_to(const tl_tensor *x, size_t a, size_t b) {
    int64_t stride_a = llabs(x->strides[a]);
    int64_t stride_b = llabs(x->strides[b]);
    return stride_a != stride_b ? stride_a < stride_b : x->shape[a] < x->shape[b];
}

void tl_memory_order(const tl_tensor *x, size_t order[TL_MAX_RANK]) {
    for (size_t place = 0; place < x->rank; place++) {
        order[place] = x->rank - 1 - place;
    }
    /* A broadcast axis says nothing about the order, so it keeps its place. */
    for (size_t i = 0; i < x->rank; i++) {
        for (size_t j = i + 1; j < x->rank && x->strides[order[i]] != 0; j++) {
            if (x->strides[order[j]] != 0 && is_inner_to(x, order[j], order[i])) {
                size_t outer = order[i];
                order[i] = order[j];
                order[j] = outer;
            }
        }
    }
}

void tl_set_layout_like(tl_tensor *x, const tl_tensor *like) {
    size_t order[TL_MAX_RANK] = {0};
    tl_memory_order(like, order);
    int64_t stride = 1;
    for (size_t place = 0; place < x->rank; place++) {
        x->strides[order[place]] = stride;
        stride *= tl_max_int(x->shape[order[place]], 1);
    }
}

tl_layout tl_image_layout(const tl_tensor *x) {
    if (x->rank < 3 || x->strides[1] == 0) {
        return TL_LAYOUT_ROW_MAJOR;
    }
    bool has_pixels = false;
    for (size_t axis = 2; axis < x->rank; axis++) {
        if (x->shape[axis] > 1 && !is_inner_to(x, 1, axis)) {
            return TL_LAYOUT_ROW_MAJOR;
        }
        has_pixels |= x->shape[axis] > 1;
    }
    return has_pixels ? TL_LAYOUT_CHANNELS_LAST : TL_LAYOUT_ROW_MAJOR;
}

static bool share_a_file(const tl_tensor *a, const tl_tensor *b) {
    return a->storage != NULL && b->storage != NULL && a->storage->foreign.inode != 0 &&
           a->storage->foreign.inode == b->storage->foreign.inode &&
           a->storage->foreign.device == b->storage->foreign.device;
}

bool tl_may_overlap(const tl_tensor *a, const tl_tensor *b) {
    if (tl_count(a) == 0 || tl_count(b) == 0) {
        return false;
    }
    bool by_offset = share_a_file(a, b);
    tl_extent of_a = tl_extent_of(a, by_offset ? a->storage->foreign.file_start : NULL);
    tl_extent of_b = tl_extent_of(b, by_offset ? b->storage->foreign.file_start : NULL);
    return of_a.begin < of_b.end && of_b.begin < of_a.end;
}

bool tl_is_same_view(const tl_tensor *a, const tl_tensor *b) {
    bool same = a->dtype == b->dtype && tl_same_shape_and_strides(a, b);
    return same && (share_a_file(a, b) ? a->data - a->storage->foreign.file_start ==
                                             b->data - b->storage->foreign.file_start
                                       : a->data == b->data);
}

/* There is no overlap if each axis's stride exceeds the span of the axes inside it. If a tensor
 * passes this test, so does every view of it. */
bool tl_may_overlap_itself(const tl_tensor *x) {
    if (tl_has_layout(x, TL_LAYOUT_ROW_MAJOR)) {
        return false;
    }
    size_t order[TL_MAX_RANK];
    tl_memory_order(x, order);
    int64_t reach = 0;
    for (size_t place = 0; place < x->rank; place++) {
        int64_t size = x->shape[order[place]];
        int64_t stride = llabs(x->strides[order[place]]);
        if (size > 1 && stride <= reach) {
            return true;
        }
        reach += (size - 1) * stride;
    }
    return false;
}

/* The bytes of a tensor, as addresses, or as offsets in a file if `inode` is not zero. */
typedef struct span {
    uint64_t device, inode;
    tl_extent bytes;
    bool is_written;
} span;

static bool span_precedes(const void *first, const void *second) {
    const span *a = first, *b = second;
    return a->inode != b->inode     ? a->inode < b->inode
           : a->device != b->device ? a->device < b->device
                                    : a->bytes.begin < b->bytes.begin;
}

/* A tensor in a mapped file has both kinds of span, since the file may be mapped twice. */
static size_t list_spans(const tl_use *uses, size_t count, span *spans) {
    size_t listed = 0;
    for (const tl_use *use = uses; use < uses + count; use++) {
        const tl_tensor *x = use->tensor;
        if (tl_count(x) == 0) {
            continue;
        }
        const tl_foreign_memory *file = &x->storage->foreign;
        spans[listed++] = (span){0, 0, tl_extent_of(x, NULL), use->is_written};
        if (file->inode != 0) {
            spans[listed++] = (span){file->device, file->inode, tl_extent_of(x, file->file_start),
                                     use->is_written};
        }
    }
    return listed;
}

tl_status tl_find_overlap(tl_context *ctx, const tl_use *uses, size_t count, bool *overlaps) {
    const size_t most = 2 * count;
    span *spans = tl_scratch(ctx, most * (sizeof(span) + sizeof(void *)));
    TL_TRY(tl_allocated(spans));
    void **sorted = (void **)(spans + most);
    const size_t listed = list_spans(uses, count, spans);
    for (size_t i = 0; i < listed; i++) {
        sorted[i] = &spans[i];
    }
    tl_heap_sort(sorted, listed, span_precedes);
    int64_t used_until = INT64_MIN, written_until = INT64_MIN;
    *overlaps = false;
    for (size_t i = 0; i < listed && !*overlaps; i++) {
        const span *next = sorted[i], *last = sorted[i > 0 ? i - 1 : 0];
        if (next->inode != last->inode || next->device != last->device) {
            used_until = INT64_MIN;
            written_until = INT64_MIN;
        }
        *overlaps = next->bytes.begin < (next->is_written ? used_until : written_until);
        used_until = tl_max_int(used_until, next->bytes.end);
        if (next->is_written) {
            written_until = tl_max_int(written_until, next->bytes.end);
        }
    }
    return TL_OK;
}
