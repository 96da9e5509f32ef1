/* Heaps: each context's accounts and its cache of freed blocks.
 *
 * A cache is one lock-free list for each class of size. Any thread pushes, and a thread that wants
 * blocks exchanges the whole list, so no one follows a link that another may free, and a fork can
 * inherit no held lock. A heap lasts as long as its runtime and is used again by later contexts,
 * which lets any thread empty every cache before an allocation is refused.
 *
 * The atomics are sequentially consistent. A block passes between threads through a list, and a
 * heap through `holds` and `taken`, so those need at least release and acquire. */
#include "core/memory.h"

#include "core/context.h"

#include <string.h>

/* gcc tells of AddressSanitizer with a macro, and clang with a feature. */
#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(bugprone-reserved-identifier) */
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

/* Eight classes for each doubling from 2^9 to 2^40 bytes: rounding up wastes an eighth at most. */
enum { CLASS_BITS = 3, FIRST_POWER = 9, LAST_POWER = 40 };
enum { CLASSES = (LAST_POWER - FIRST_POWER + 1) << CLASS_BITS, UNCACHED = CLASSES };

/* Sits in the TL_ALIGNMENT bytes before what the caller sees. */
typedef struct header {
    tl_heap *heap;
    size_t bytes; /* with the header */
    size_t size_class;
    struct header *next;
} header;

/* A count in two parts, so that the context, which alone allocates, needs no locked instruction. */
typedef struct tally {
    _Atomic int64_t own, shared;
} tally;

/* The context holds its heap this many times, and passes one hold to each block that it gives. */
#define CONTEXT_HOLDS (INT64_C(1) << 62)

struct tl_heap {
    tl_runtime *runtime;
    tl_heap *next;
    atomic_bool taken;
    _Atomic int64_t holds; /* of the context, and of each block that is not in the cache */
    _Atomic int64_t holds_passed;
    atomic_size_t cache_limit;
    tally cached_bytes, live[TL_LIVE_KINDS];
    _Atomic(header *) cache[CLASSES];
};

/* No other thread writes the count. Release, so that whoever sees it sees what led to it. */
static void add_own(_Atomic int64_t *count, int64_t change) {
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
                          memory_order_release);
}

/* Here and for the live counts, what is taken away is read first, so the sum is never too low. */
static size_t cached_bytes(const tl_heap *heap) {
    int64_t reused = atomic_load(&heap->cached_bytes.own);
    return (size_t)(reused + atomic_load(&heap->cached_bytes.shared));
}

static uint64_t live_count(const tl_heap *heap, tl_live_kind kind) {
    int64_t destroyed = atomic_load(&heap->live[kind].shared);
    return (uint64_t)(destroyed + atomic_load(&heap->live[kind].own));
}

static header *header_of(const void *block) {
    return (header *)((const char *)block - TL_ALIGNMENT);
}

/* Rounds `*bytes`, which is from 1 to 2^LAST_POWER, up to the size of its class. */
static size_t size_class_of(size_t *bytes) {
    size_t last = *bytes - 1;
    size_t power = 63 - (size_t)__builtin_clzll(last | (size_t)1 << FIRST_POWER);
    size_t steps = last >> (power - CLASS_BITS);
    *bytes = (steps + 1) << (power - CLASS_BITS);
    return ((power - FIRST_POWER) << CLASS_BITS) + steps;
}

static header *take_from_allocator(tl_heap *heap, size_t bytes, size_t size_class) {
    tl_runtime *runtime = heap->runtime;
    uint64_t before = atomic_load(&runtime->bytes);
    do {
        if (bytes > runtime->memory_limit - before) {
            return NULL;
        }
    } while (!atomic_compare_exchange_weak(&runtime->bytes, &before, before + bytes));

    header *block = runtime->allocate(runtime->user, bytes, TL_ALIGNMENT);
    if (block == NULL) {
        atomic_fetch_sub(&runtime->bytes, bytes);
        return NULL;
    }
    uint64_t peak = atomic_load(&runtime->peak_bytes);
    while (peak < before + bytes &&
           !atomic_compare_exchange_weak(&runtime->peak_bytes, &peak, before + bytes)) {
    }
    *block = (header){.heap = heap, .bytes = bytes, .size_class = size_class};
    return block;
}

static void give_to_allocator(tl_runtime *runtime, header *block) {
    size_t bytes = block->bytes;
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    runtime->deallocate(runtime->user, block, bytes, TL_ALIGNMENT);
    atomic_fetch_sub(&runtime->bytes, bytes);
}

static void push(_Atomic(header *) *list, header *block) {
    block->next = atomic_load(list);
    while (!atomic_compare_exchange_weak(list, &block->next, block)) {
    }
}

static header *take_from_cache(tl_heap *heap, size_t size_class) {
    _Atomic(header *) *list = &heap->cache[size_class];
    header *block = atomic_exchange(list, NULL);
    if (block == NULL) {
        return NULL;
    }
    /* Put the rest back, and on top of it whatever other threads pushed in between. */
    header *pushed = block->next != NULL ? atomic_exchange(list, block->next) : NULL;
    while (pushed != NULL) {
        header *next = pushed->next;
        push(list, pushed);
        pushed = next;
    }
    add_own(&heap->cached_bytes.own, -(int64_t)block->bytes);
    return block;
}

static bool give_to_cache(tl_heap *heap, header *block) {
    if (block->size_class == UNCACHED) {
        return false;
    }
    int64_t bytes = (int64_t)block->bytes, reused = atomic_load(&heap->cached_bytes.own);
    int64_t cached = reused + atomic_fetch_add(&heap->cached_bytes.shared, bytes) + bytes;
    if ((size_t)cached > atomic_load(&heap->cache_limit)) {
        atomic_fetch_sub(&heap->cached_bytes.shared, bytes);
        return false;
    }
    ASAN_POISON_MEMORY_REGION((char *)block + TL_ALIGNMENT, block->bytes - TL_ALIGNMENT);
    push(&heap->cache[block->size_class], block);
    return true;
}

void tl_heap_empty_cache(tl_heap *heap) {
    for (size_t i = 0; i < CLASSES && cached_bytes(heap) != 0; i++) {
        for (header *block = atomic_exchange(&heap->cache[i], NULL); block != NULL;) {
            header *next = block->next;
            atomic_fetch_sub(&heap->cached_bytes.shared, (int64_t)block->bytes);
            give_to_allocator(heap->runtime, block);
            block = next;
        }
    }
}

static header *take_reusable(tl_heap *heap, size_t bytes) {
    size_t limit = atomic_load(&heap->cache_limit);
    if (bytes > limit || bytes > (size_t)1 << LAST_POWER) {
        return take_from_allocator(heap, bytes, UNCACHED);
    }
    size_t size_class = size_class_of(&bytes);
    header *block = take_from_cache(heap, size_class);
    if (block != NULL) {
        return block;
    }
    /* A full cache that misses holds the sizes of some earlier work. */
    if (cached_bytes(heap) + bytes > limit) {
        tl_heap_empty_cache(heap);
    }
    return take_from_allocator(heap, bytes, size_class);
}

void *tl_heap_allocate(tl_heap *heap, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) {
        return NULL;
    }
    bytes += TL_ALIGNMENT;
    header *block = take_reusable(heap, bytes);
    if (block == NULL) {
        for (tl_heap *each = atomic_load(&heap->runtime->heaps); each != NULL; each = each->next) {
            tl_heap_empty_cache(each);
        }
        block = take_from_allocator(heap, bytes, UNCACHED);
    }
    if (block == NULL) {
        return NULL;
    }
    ASAN_POISON_MEMORY_REGION((char *)block + bytes, block->bytes - bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    add_own(&heap->holds_passed, 1);
    return (char *)block + TL_ALIGNMENT;
}

static void drop_holds(tl_heap *heap, int64_t count) {
    if (atomic_fetch_sub(&heap->holds, count) == count) {
        tl_runtime *runtime = heap->runtime;
        tl_heap_empty_cache(heap); /* of blocks that raced with tl_heap_close */
        atomic_store(&heap->taken, false);
        tl_runtime_destroy(runtime);
    }
}

void *tl_allocate(tl_context *ctx, size_t bytes) {
    void *block = tl_heap_allocate(ctx->heap, bytes);
    if (block != NULL) {
        return block;
    }
    uint64_t limit = ctx->runtime->memory_limit;
    uint64_t used = atomic_load(&ctx->runtime->bytes);
    if (limit != UINT64_MAX && tl_size_sum(bytes, TL_ALIGNMENT) > limit - used) {
        tl_report(ctx, TL_ERR_MEMORY, 0,
                  "%zu more bytes would pass the memory limit: %" PRIu64 " of %" PRIu64
                  " are in use",
                  bytes, used, limit);
    } else {
        tl_report(ctx, TL_ERR_MEMORY, 0, "the allocator refused %zu bytes", bytes);
    }
    return NULL;
}

void tl_release(void *block) {
    if (block == NULL) {
        return;
    }
    tl_heap *heap = header_of(block)->heap;
    if (!give_to_cache(heap, header_of(block))) {
        give_to_allocator(heap->runtime, header_of(block));
    }
    drop_holds(heap, 1);
}

void *tl_object_allocate(tl_context *ctx, size_t bytes) {
    void *block = tl_allocate(ctx, bytes);
    if (block != NULL) {
        memset(block, 0, bytes);
        tl_count_made(block, TL_LIVE_OBJECTS);
    }
    return block;
}

void tl_object_release(void *block) {
    if (block != NULL) {
        tl_count_destroyed(block, TL_LIVE_OBJECTS);
        tl_release(block);
    }
}

tl_runtime *tl_runtime_of(const void *block) {
    return header_of(block)->heap->runtime;
}

void tl_count_made(const void *block, tl_live_kind kind) {
    add_own(&header_of(block)->heap->live[kind].own, 1);
}

void tl_count_destroyed(const void *block, tl_live_kind kind) {
    atomic_fetch_sub(&header_of(block)->heap->live[kind].shared, 1);
}

tl_heap *tl_heap_open(tl_runtime *runtime, size_t cache_limit) {
    tl_heap *heap = atomic_load(&runtime->heaps);
    while (heap != NULL && atomic_exchange(&heap->taken, true)) {
        heap = heap->next;
    }
    if (heap == NULL) {
        heap = runtime->allocate(runtime->user, sizeof *heap, TL_ALIGNMENT);
        if (heap == NULL) {
            return NULL;
        }
        memset(heap, 0, sizeof *heap);
        heap->runtime = runtime;
        atomic_store(&heap->taken, true);
        heap->next = atomic_load(&runtime->heaps);
        while (!atomic_compare_exchange_weak(&runtime->heaps, &heap->next, heap)) {
        }
    }
    atomic_store(&heap->holds, CONTEXT_HOLDS);
    atomic_store(&heap->holds_passed, 0);
    atomic_store(&heap->cache_limit, cache_limit);
    tl_runtime_retain(runtime);
    return heap;
}

void tl_heap_close(tl_heap *heap) {
    atomic_store(&heap->cache_limit, 0);
    tl_heap_empty_cache(heap);
    drop_holds(heap, CONTEXT_HOLDS - atomic_load(&heap->holds_passed));
}

void tl_heaps_count(const tl_runtime *runtime, tl_live_counts *counts) {
    for (tl_heap *heap = atomic_load(&runtime->heaps); heap != NULL; heap = heap->next) {
        counts->contexts += live_count(heap, TL_LIVE_CONTEXTS);
        counts->tensors += live_count(heap, TL_LIVE_TENSORS);
        counts->objects += live_count(heap, TL_LIVE_OBJECTS);
        counts->cached_bytes += cached_bytes(heap);
    }
    uint64_t all = atomic_load(&runtime->bytes);
    counts->bytes = all > counts->cached_bytes ? all - counts->cached_bytes : 0;
    counts->peak_bytes = atomic_load(&runtime->peak_bytes);
}

void tl_heaps_free(tl_runtime *runtime) {
    for (tl_heap *heap = atomic_load(&runtime->heaps); heap != NULL;) {
        tl_heap *next = heap->next;
        runtime->deallocate(runtime->user, heap, sizeof *heap, TL_ALIGNMENT);
        heap = next;
    }
}
