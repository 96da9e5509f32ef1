/* Finding overlap by a sweep over the tensors' spans. */
#include "tensor/overlap.h"

#include "core/heap_sort.h"
#include "tensor/extent.h"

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
