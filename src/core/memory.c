/* The allocator: each context has a heap, with its statistics and a cache of freed blocks.
 *
 * The cache is one lock-free stack for each size class. Any thread can push. To pop, a thread takes
 * the whole list with an atomic exchange, so no thread follows a link that another may free (there
 * is no ABA problem), and a forked child cannot inherit a held lock. A heap lives as long as its
 * runtime, so any thread can empty every cache before an allocation is refused. When its context is
 * destroyed, a heap is reused by a later one, along with its outstanding blocks. There are thus
 * only as many heaps as there have been contexts at one time.
 *
 * The cache grows freely up to the recent working set (core/demand.h). Beyond that, a request that
 * misses takes the cached block nearest in size. A larger block is used as it is, and its unused
 * tail is "slack". A smaller one is freed, and replaced by a new block. The number of blocks then
 * stays the same and their sizes only rise, so a repeating workload soon allocates nothing.
 *
 * The atomics are sequentially consistent unless marked. A block passes between threads through a
 * list, and a heap through `references` and `taken`, so those need at least release and acquire. */
#include "core/memory.h"

#include "core/demand.h"
#include "os/poison.h"

#include <string.h>

/* Eight classes for each doubling from 2^9 to 2^40 bytes: rounding up wastes an eighth at most. */
enum { CLASS_BITS = 3, FIRST_POWER = 9, LAST_POWER = 40 };
enum { CLASSES = (LAST_POWER - FIRST_POWER + 1) << CLASS_BITS, UNCACHED = CLASSES };

/* A tensor's elements are often a round size, so from this size up each class also has room for the
 * block's header and the tensor's own struct. */
enum { ROOMY_CLASS = 4096, HEADER_ROOM = 5 * TL_ALIGNMENT };

/* The search for the nearest cached block covers sizes up to 32 times larger or smaller. */
enum { NEAR_CLASSES = 5 << CLASS_BITS };

/* A heap's slack is at most this multiple of its need, and a runtime's at most this fraction of its
 * memory limit. */
enum { MAX_SLACK_PER_NEED = 2, SLACK_LIMIT_DIVISOR = 16 };

/* Occupies the TL_ALIGNMENT bytes before the pointer that the caller gets. */
typedef struct header {
    tl_heap *heap;
    size_t bytes; /* with the header */
    size_t size_class;
    int64_t slack; /* bytes beyond the size class that was requested */
    struct header *next;
} header;

/* A counter that is the sum of two parts. Only the context's thread writes `local`, so allocating
 * needs no atomic read-modify-write. Any thread can change `shared`. */
typedef struct split_counter {
    _Atomic int64_t local, shared;
} split_counter;

/* A biased reference count: the context starts with this many references to its heap, and transfers
 * one to each block that it allocates, which needs no atomic read-modify-write. */
#define CONTEXT_REFERENCES (INT64_C(1) << 62)

struct tl_heap {
    tl_runtime *runtime;
    tl_heap *next;
    atomic_bool taken;
    _Atomic int64_t references; /* from the context, and from each block in use */
    _Atomic int64_t references_transferred;
    atomic_size_t cache_limit;
    bool has_default_limit; /* only the context's thread uses it */
    _Atomic int64_t bytes;  /* from the allocator, less the slack */
    _Atomic int64_t slack_bytes;
    tl_demand demand;
    split_counter cached_bytes, live[TL_LIVE_KINDS];
    _Atomic(header *) cache[CLASSES];
};

/* For a counter with a single writer. Release, so that a reader also sees the writes before it. */
static void add_local(_Atomic int64_t *count, int64_t change) {
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
                          memory_order_release);
}

/* Here and in live_count, the part that decreases is read first, so that a concurrent update cannot
 * make the sum too low. */
static size_t cached_bytes(const tl_heap *heap) {
    int64_t reused = atomic_load(&heap->cached_bytes.local);
    return (size_t)(reused + atomic_load(&heap->cached_bytes.shared));
}

static int64_t bytes_in_use(const tl_heap *heap) {
    return atomic_load(&heap->bytes) - (int64_t)cached_bytes(heap);
}

static void add_slack(tl_heap *heap, int64_t change) {
    atomic_fetch_sub(&heap->bytes, change);
    atomic_fetch_add(&heap->slack_bytes, change);
    atomic_fetch_add(&heap->runtime->slack_bytes, change);
}

static uint64_t live_count(const tl_heap *heap, tl_live_kind kind) {
    int64_t destroyed = atomic_load(&heap->live[kind].shared);
    return (uint64_t)(destroyed + atomic_load(&heap->live[kind].local));
}

static header *header_of(const void *block) {
    return (header *)((const char *)block - TL_ALIGNMENT);
}

/* Rounds `*bytes`, which is from 1 to 2^LAST_POWER, up to the size of its class. */
static size_t size_class_of(size_t *bytes) {
    size_t last =
        (*bytes > ROOMY_CLASS ? tl_max_size(*bytes - HEADER_ROOM, ROOMY_CLASS) : *bytes) - 1;
    size_t power = 63 - (size_t)__builtin_clzll(last | (size_t)1 << FIRST_POWER);
    size_t steps = last >> (power - CLASS_BITS);
    *bytes = (steps + 1) << (power - CLASS_BITS);
    *bytes += *bytes >= ROOMY_CLASS ? HEADER_ROOM : 0;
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
    atomic_fetch_add(&heap->bytes, (int64_t)bytes);
    *block = (header){.heap = heap, .bytes = bytes, .size_class = size_class};
    return block;
}

static void give_to_allocator(header *block) {
    tl_runtime *runtime = block->heap->runtime;
    size_t bytes = block->bytes;
    atomic_fetch_sub(&block->heap->bytes, (int64_t)bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    runtime->deallocate(runtime->user, block, bytes, TL_ALIGNMENT);
    atomic_fetch_sub(&runtime->bytes, bytes);
}

static void push(_Atomic(header *) *list, header *block) {
    block->next = atomic_load(list);
    while (!atomic_compare_exchange_weak(list, &block->next, block)) {
    }
}

static inline header *take_from_cache(tl_heap *heap, size_t size_class) {
    _Atomic(header *) *list = &heap->cache[size_class];
    header *block = atomic_exchange(list, NULL);
    if (block == NULL) {
        return NULL;
    }
    /* Put the rest of the list back, and then re-push what other threads pushed meanwhile. */
    header *pushed = block->next != NULL ? atomic_exchange(list, block->next) : NULL;
    while (pushed != NULL) {
        header *next = pushed->next;
        push(list, pushed);
        pushed = next;
    }
    add_local(&heap->cached_bytes.local, -(int64_t)block->bytes);
    return block;
}

static bool give_to_cache(tl_heap *heap, header *block) {
    if (block->size_class == UNCACHED) {
        return false;
    }
    int64_t bytes = (int64_t)block->bytes, reused = atomic_load(&heap->cached_bytes.local);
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
            give_to_allocator(block);
            block = next;
        }
    }
}

static header *take_nearest(tl_heap *heap, size_t size_class, bool larger) {
    for (size_t step = 1; step <= NEAR_CLASSES; step++) {
        size_t other = larger ? size_class + step : size_class - step;
        if (other < CLASSES && atomic_load(&heap->cache[other]) != NULL) {
            return take_from_cache(heap, other);
        }
    }
    return NULL;
}

/* A long-lived tensor pins its slack, which cannot be reclaimed, so total slack is bounded. */
static bool may_add_slack(const tl_heap *heap, int64_t slack) {
    const tl_runtime *runtime = heap->runtime;
    return atomic_load(&heap->slack_bytes) + slack <=
               MAX_SLACK_PER_NEED * tl_demand_need(&heap->demand) &&
           (uint64_t)(atomic_load(&runtime->slack_bytes) + slack) <=
               runtime->memory_limit / SLACK_LIMIT_DIVISOR;
}

/* After a cache miss: returns a larger cached block, or else NULL. If the cache is over its budget,
 * it then also frees a cached block to make room for the new one. */
static header *take_larger_or_make_room(tl_heap *heap, size_t bytes, size_t size_class) {
    int64_t peak = tl_demand_peak(&heap->demand), wanted = bytes_in_use(heap) + (int64_t)bytes;
    int64_t room = tl_max_int(peak - wanted, 0) + tl_demand_margin(&heap->demand);
    if ((int64_t)cached_bytes(heap) <= room) {
        return NULL;
    }
    /* An allocation that sets a new peak is probably a weight, which would pin its slack. */
    header *block = wanted <= peak ? take_nearest(heap, size_class, true) : NULL;
    if (block != NULL && may_add_slack(heap, (int64_t)(block->bytes - bytes))) {
        block->slack = (int64_t)(block->bytes - bytes);
        add_slack(heap, block->slack);
        return block;
    }
    block = block != NULL ? block : take_nearest(heap, size_class, false);
    if (block != NULL) {
        give_to_allocator(block);
    }
    return NULL;
}

static bool is_reusable(const tl_heap *heap, size_t bytes) {
    return bytes <= atomic_load(&heap->cache_limit) && bytes <= (size_t)1 << LAST_POWER;
}

static header *take_reusable(tl_heap *heap, size_t bytes) {
    size_t size_class = size_class_of(&bytes);
    header *block = take_larger_or_make_room(heap, bytes, size_class);
    if (block != NULL) {
        return block;
    }
    /* A full cache that misses holds the sizes of an earlier workload. */
    if (cached_bytes(heap) + bytes > atomic_load(&heap->cache_limit)) {
        tl_heap_empty_cache(heap);
    }
    return take_from_allocator(heap, bytes, size_class);
}

/* Not inlined, so that the path of a cache hit saves fewer registers. */
__attribute__((noinline)) static header *take_after_miss(tl_heap *heap, size_t bytes) {
    header *block = is_reusable(heap, bytes) ? take_reusable(heap, bytes)
                                             : take_from_allocator(heap, bytes, UNCACHED);
    if (block != NULL) {
        return block;
    }
    for (tl_heap *each = atomic_load(&heap->runtime->heaps); each != NULL; each = each->next) {
        tl_heap_empty_cache(each);
    }
    return take_from_allocator(heap, bytes, UNCACHED);
}

void *tl_heap_allocate(tl_heap *heap, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) {
        return NULL;
    }
    bytes += TL_ALIGNMENT;
    int64_t in_use = bytes_in_use(heap);
    if (tl_demand_before(&heap->demand, in_use) && tl_demand_end_period(&heap->demand, in_use)) {
        tl_heap_empty_cache(heap);
    }
    size_t rounded = bytes;
    header *block =
        is_reusable(heap, bytes) ? take_from_cache(heap, size_class_of(&rounded)) : NULL;
    block = block != NULL ? block : take_after_miss(heap, bytes);
    if (block == NULL) {
        return NULL;
    }
    ASAN_POISON_MEMORY_REGION((char *)block + bytes, block->bytes - bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    tl_demand_after(&heap->demand, in_use + (int64_t)block->bytes - block->slack);
    add_local(&heap->references_transferred, 1);
    return (char *)block + TL_ALIGNMENT;
}

static void drop_references(tl_heap *heap, int64_t count) {
    if (atomic_fetch_sub(&heap->references, count) == count) {
        tl_runtime *runtime = heap->runtime;
        tl_heap_empty_cache(heap); /* blocks cached in a race with tl_heap_close */
        tl_runtime_release(runtime);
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
    header *head = header_of(block);
    tl_heap *heap = head->heap;
    if (head->slack != 0) {
        add_slack(heap, -head->slack);
        head->slack = 0;
    }
    if (!give_to_cache(heap, head)) {
        give_to_allocator(head);
    }
    drop_references(heap, 1);
}

void tl_bypass_cache(void *block) {
    header_of(block)->size_class = UNCACHED;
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
    add_local(&header_of(block)->heap->live[kind].local, 1);
}

void tl_count_destroyed(const void *block, tl_live_kind kind) {
    atomic_fetch_sub(&header_of(block)->heap->live[kind].shared, 1);
}

/* Reserves an idle heap by decrementing their count, and then scans the list, wrapping around,
 * until it wins one. */
static tl_heap *take_idle_heap(tl_runtime *runtime) {
    int64_t idle = atomic_load(&runtime->idle_heaps);
    while (idle != 0 && !atomic_compare_exchange_weak(&runtime->idle_heaps, &idle, idle - 1)) {
    }
    if (idle == 0) {
        return NULL;
    }
    tl_heap *heap = atomic_load(&runtime->idle_hint);
    while (atomic_exchange(&heap->taken, true)) {
        heap = heap->next != NULL ? heap->next : atomic_load(&runtime->heaps);
    }
    atomic_store(&runtime->idle_hint, heap);
    return heap;
}

tl_heap *tl_heap_open(tl_runtime *runtime, size_t cache_limit, bool is_default_limit) {
    tl_heap *heap = take_idle_heap(runtime);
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
    if (atomic_fetch_add(&heap->references, CONTEXT_REFERENCES) == 0) {
        tl_runtime_retain(runtime);
    }
    atomic_store(&heap->references_transferred, 0);
    atomic_store(&heap->cache_limit, cache_limit);
    heap->has_default_limit = is_default_limit;
    heap->demand = (tl_demand){.period = TL_FIRST_PERIOD, .remaining = TL_FIRST_PERIOD};
    return heap;
}

void tl_lift_default_cache_limit(tl_context *ctx) {
    if (ctx->heap->has_default_limit) {
        ctx->heap->has_default_limit = false;
        atomic_store(&ctx->heap->cache_limit, PTRDIFF_MAX);
    }
}

void tl_heap_close(tl_heap *heap) {
    atomic_store(&heap->cache_limit, 0);
    tl_heap_empty_cache(heap);
    /* Keep one reference until the heap is marked idle, because it keeps the runtime alive. */
    drop_references(heap, CONTEXT_REFERENCES - atomic_load(&heap->references_transferred) - 1);
    atomic_store(&heap->taken, false);
    atomic_store(&heap->runtime->idle_hint, heap);
    atomic_fetch_add(&heap->runtime->idle_heaps, 1);
    drop_references(heap, 1);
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

void tl_runtime_retain(tl_runtime *runtime) {
    atomic_fetch_add(&runtime->references, 1);
}

void tl_runtime_release(tl_runtime *runtime) {
    if (atomic_fetch_sub(&runtime->references, 1) != 1) {
        return;
    }
    for (tl_heap *heap = atomic_load(&runtime->heaps); heap != NULL;) {
        tl_heap *next = heap->next;
        runtime->deallocate(runtime->user, heap, sizeof *heap, TL_ALIGNMENT);
        heap = next;
    }
    tl_os_fork_watch_close(&runtime->fork_watch);
    runtime->deallocate(runtime->user, runtime, sizeof *runtime, TL_ALIGNMENT);
}
