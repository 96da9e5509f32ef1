/* What a context's cache keeps, and how heaps pass between contexts. */
#include "tensor/tensor.h" /* first, as its parameters would shadow the fixture's globals */

#include "os/allocator.h"
#include "support/process.h"
#include "support/support.h"

#include <pthread.h>
#include <stdatomic.h>

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)

static _Atomic int64_t allocations, allocated_bytes;

static void *count_and_allocate(void *user, size_t size, size_t alignment) {
    allocations++;
    allocated_bytes += (int64_t)size;
    return tl_os_allocate(user, size, alignment);
}

static void deallocate(void *user, void *memory, size_t size, size_t alignment) {
    allocated_bytes -= (int64_t)size;
    tl_os_deallocate(user, memory, size, alignment);
}

/* A context on a new runtime, which is freed with it. */
static tl_context *counted_context(uint64_t memory_limit) {
    tl_runtime *owner;
    tl_context *context;
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .allocate = count_and_allocate,
                                        .deallocate = deallocate, .memory_limit = memory_limit),
                                NULL, &owner));
    assert_ok(tl_context_create(owner, NULL, NULL, &context));
    tl_runtime_destroy(owner);
    return context;
}

static tl_live_counts counts_of(const tl_context *context) {
    return live_counts(tl_context_runtime(context));
}

/* A tensor whose pages are never touched. */
static tl_tensor *buffer(tl_context *context, int64_t bytes) {
    tl_tensor *x;
    CHECK(tl_tensor_new(context, TL_U8, &bytes, 1, &x) == TL_OK);
    return x;
}

static void destroy_all(tl_tensor **tensors, size_t count) {
    for (size_t index = 0; index < count; index++) {
        tl_tensor_destroy(tensors[index]);
    }
}

/* Allocates `count` buffers together, and then frees them. */
static void use(tl_context *context, size_t count, int64_t bytes) {
    tl_tensor *buffers[256];
    for (size_t index = 0; index < count; index++) {
        buffers[index] = buffer(context, bytes);
    }
    destroy_all(buffers, count);
}

TEST(memory, contexts_that_take_turns_each_cache_about_one_request) {
    tl_context *contexts[16];
    for (size_t parts = 1; parts <= 256; parts *= 16) {
        for (size_t index = 0; index < COUNT_OF(contexts); index++) {
            assert_ok(tl_context_create(runtime, NULL, NULL, &contexts[index]));
        }
        uint64_t state = parts;
        for (size_t turn = 0; turn < 1600; turn++) {
            use(contexts[turn % 16], parts, (int64_t)pick(&state, 32 * MIB / parts));
        }
        double requests = (double)live_counts(runtime).cached_bytes / (16 * 32 * MIB);
        cr_assert_leq(requests, parts == 1 ? 1.3 : 1.8, "%.2f in %zu parts", requests, parts);
        for (size_t index = 0; index < COUNT_OF(contexts); index++) {
            tl_context_destroy(contexts[index]);
        }
    }
}

TEST(memory, requests_of_random_size_are_served_from_the_cache) {
    tl_context *context = counted_context(0);
    uint64_t state = 1;
    for (int request = 0; request < 2000; request++) {
        allocations = request == 1000 ? 0 : allocations;
        use(context, 2, MIB + (int64_t)pick(&state, 15 * MIB));
    }
    cr_assert_leq(allocations, 5);
    tl_context_destroy(context);
}

/* Each layer has a scratch buffer and a result, and some results are held as skip connections. */
static void run_model(tl_context *context, uint64_t seed) {
    tl_tensor *held[4] = {0};
    for (int layer = 0; layer < 100; layer++) {
        int64_t bytes = (int64_t)pick(&seed, 12 * MIB) >> pick(&seed, 6);
        tl_tensor *result = buffer(context, bytes);
        use(context, 1 + pick(&seed, 2), (int64_t)pick(&seed, 8 * MIB) >> pick(&seed, 10));
        size_t place = pick(&seed, COUNT_OF(held));
        tl_tensor_destroy(held[place]);
        held[place] = result;
    }
    destroy_all(held, COUNT_OF(held));
}

TEST(memory, a_step_that_repeats_stops_allocating) {
    for (uint64_t model = 1; model <= 40; model++) {
        tl_context *context = counted_context(model % 2 ? 0 : 1024 * MIB);
        int last = 0;
        for (int step = 0; step < 40; step++) {
            allocations = 0;
            run_model(context, model);
            last = allocations != 0 ? step : last;
        }
        cr_assert_lt(last, 4, "model %d allocated in step %d", (int)model, last);
        tl_context_destroy(context);
    }
}

static void use_little(tl_context *context, int times) {
    while (times-- > 0) {
        use(context, 1, KIB);
    }
}

TEST(memory, the_cache_shrinks_when_the_work_does) {
    use(ctx, 3, 30 * MIB);
    cr_assert_geq(live_counts(runtime).cached_bytes, 90 * MIB);
    use_little(ctx, 7000);
    cr_assert_lt(live_counts(runtime).cached_bytes, MIB);
}

TEST(memory, a_step_with_a_long_quiet_part_stops_allocating) {
    tl_context *context = counted_context(0);
    for (int step = 0; step < 8; step++) {
        allocations = step == 2 ? 0 : allocations;
        use(context, 3, 30 * MIB);
        use_little(context, 15000);
    }
    cr_assert_eq(allocations, 0);
    tl_context_destroy(context);
}

TEST(memory, results_that_are_kept_do_not_hold_on_to_larger_blocks) {
    static tl_tensor *kept[1000];
    for (uint64_t limit = 0; limit <= 1280 * MIB; limit += 1280 * MIB) {
        tl_context *context = counted_context(limit);
        uint64_t state = 1;
        for (size_t step = 0; step < COUNT_OF(kept); step++) {
            use(context, 1 + step % 4, (int64_t)pick(&state, 32 * MIB / (1 + step % 4)));
            kept[step] = buffer(context, MIB - KIB);
        }
        cr_assert_leq(counts_of(context).bytes, (1000 + 80) * MIB);
        destroy_all(kept, COUNT_OF(kept));
        tl_context_destroy(context);
    }
}

enum { REQUESTS = 2000, SERVERS = 3 };

/* Each result outlives its context, and is destroyed by whichever server comes next. */
static void *serve(void *owner) {
    static _Atomic(tl_tensor *) last;
    for (int request = 0; request < REQUESTS; request++) {
        tl_context *context;
        CHECK(tl_context_create(owner, NULL, NULL, &context) == TL_OK);
        tl_tensor *result = buffer(context, request);
        tl_context_destroy(context);
        tl_tensor_destroy(atomic_exchange(&last, result));
    }
    tl_tensor_destroy(atomic_exchange(&last, NULL));
    return NULL;
}

TEST(memory, threads_pass_heaps_on_while_their_results_are_destroyed) {
    tl_context *context = counted_context(0);
    uint64_t before = counts_of(context).bytes;
    pthread_t threads[SERVERS];
    for (size_t index = 0; index < SERVERS; index++) {
        cr_assert_eq(pthread_create(&threads[index], NULL, serve, tl_context_runtime(context)), 0);
    }
    for (size_t index = 0; index < SERVERS; index++) {
        pthread_join(threads[index], NULL);
    }
    tl_live_counts counts = counts_of(context);
    cr_assert(counts.contexts == 1 && counts.tensors == 0 && counts.bytes == before);
    tl_context_destroy(context);
    cr_assert_eq(allocated_bytes, 0);
}

TEST(memory, a_kept_result_keeps_nothing_of_its_context) {
    static tl_tensor *kept[REQUESTS];
    tl_context *first = counted_context(0), *context;
    int64_t before = allocated_bytes - (int64_t)counts_of(first).bytes;
    for (size_t request = 0; request < REQUESTS; request++) {
        assert_ok(tl_context_create(tl_context_runtime(first), NULL, NULL, &context));
        kept[request] = buffer(context, 1);
        tl_context_destroy(context);
    }
    cr_assert_leq(allocated_bytes - (int64_t)counts_of(first).bytes, before + 4 * KIB);
    destroy_all(kept, REQUESTS);
    tl_context_destroy(first);
}
