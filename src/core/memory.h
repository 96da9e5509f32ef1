/* All heap memory comes from a context's heap, in blocks aligned to TL_ALIGNMENT. A block keeps its
 * heap and runtime alive, and may be released on any thread, even after its context is
 * destroyed. */
#ifndef TL_CORE_MEMORY_H
#define TL_CORE_MEMORY_H

#include "core/error.h"
#include "core/state.h"
#include "kernels/arithmetic.h"

enum { TL_ALIGNMENT = 64 };

typedef enum { TL_LIVE_CONTEXTS, TL_LIVE_TENSORS, TL_LIVE_OBJECTS, TL_LIVE_KINDS } tl_live_kind;

/* An uninitialised block. On failure it sets the context's message and returns NULL, and the
 * caller returns TL_ERR_MEMORY: TL_TRY(tl_allocated(block)). */
void *tl_allocate(tl_context *ctx, size_t bytes);

/* NULL is allowed. */
void tl_release(void *block);

/* Makes tl_release return the block to the allocator, and not to the cache. */
void tl_bypass_cache(void *block);

static inline tl_status tl_allocated(const void *block) {
    return block != NULL ? TL_OK : TL_ERR_MEMORY;
}

/* The same for a handle: the block is zeroed, and counts as a live object. */
void *tl_object_allocate(tl_context *ctx, size_t bytes);
void tl_object_release(void *block);

tl_runtime *tl_runtime_of(const void *block);

/* Update the counts of tl_runtime_live_counts. tl_count_made is only for the call that allocated
 * `block`, and tl_count_destroyed is for any thread. */
void tl_count_made(const void *block, tl_live_kind kind);
void tl_count_destroyed(const void *block, tl_live_kind kind);

static inline size_t tl_size_aligned(size_t bytes) {
    return tl_size_sum(bytes, -bytes % TL_ALIGNMENT);
}

/* Lifts the cache's limit, unless the user set it. Only the recent working set then bounds it. */
void tl_lift_default_cache_limit(tl_context *ctx);

/* Only context.c and runtime.c call these. */
tl_heap *tl_heap_open(tl_runtime *runtime, size_t cache_limit, bool is_default_limit);
void tl_heap_close(tl_heap *heap);
void *tl_heap_allocate(tl_heap *heap, size_t bytes);
void tl_heap_empty_cache(tl_heap *heap);
void tl_heaps_count(const tl_runtime *runtime, tl_live_counts *counts);

/* A runtime's reference count. The last release frees its heaps and the runtime itself. */
void tl_runtime_retain(tl_runtime *runtime);
void tl_runtime_release(tl_runtime *runtime);

#endif
