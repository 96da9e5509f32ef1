/* Runtimes: options, allocator hooks, the memory limit and live counts. */
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

#define RUNTIME(...) OPTIONS(tl_runtime_options, __VA_ARGS__)

enum { MIB = 1 << 20 };

/* `user` counts the bytes. */
static void *counted_allocate(void *user, size_t size, size_t alignment) {
    void *memory = NULL;
    *(size_t *)user += posix_memalign(&memory, alignment, size) == 0 ? size : 0;
    return memory;
}

static void counted_deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)alignment;
    *(size_t *)user -= size;
    free(memory);
}

static tl_context *context_of(tl_runtime *owner) {
    tl_context *context;
    assert_ok(tl_context_create(owner, NULL, NULL, &context));
    return context;
}

TEST(runtime, the_tests_run_on_blis_where_it_has_kernels) {
    bool has_kernels = tl_runtime_isa(runtime) != TL_ISA_PORTABLE;
    cr_assert_eq(tl_runtime_uses_blis(runtime), has_kernels, "%s", tl_runtime_kernels(runtime));
    tl_runtime *plain;
    assert_ok(tl_runtime_create(RUNTIME(.max_isa = TL_ISA_PORTABLE), NULL, &plain));
    cr_assert_str_eq(tl_runtime_kernels(plain), "portable, no BLIS");
    cr_assert_str_eq(tl_runtime_shared_directory(plain), "/dev/shm");
    cr_assert_str_eq(tl_runtime_shared_namespace(plain), "");
    destroy_unleaked(plain);
}

static tl_isa isa_under(tl_isa cap) {
    tl_runtime *capped;
    assert_ok(tl_runtime_create(RUNTIME(.max_isa = cap), NULL, &capped));
    tl_isa isa = tl_runtime_isa(capped);
    destroy_unleaked(capped);
    return isa;
}

TEST(runtime, takes_the_best_that_the_cpu_has_and_the_cap_allows) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    tl_isa usual = avx2 ? TL_ISA_AVX2 : TL_ISA_PORTABLE;
    cr_assert_eq(isa_under(TL_ISA_BEST), avx512 ? TL_ISA_AVX512 : usual);
    cr_assert_eq(isa_under(TL_ISA_AVX2), usual);
    cr_assert_eq(isa_under(TL_ISA_AVX512), avx512 ? TL_ISA_AVX512 : usual);
    cr_assert_eq(isa_under(TL_ISA_NEON), TL_ISA_PORTABLE);
#else
    cr_assert_eq(isa_under(TL_ISA_BEST), TL_ISA_NEON);
    cr_assert_eq(isa_under(TL_ISA_NEON), TL_ISA_NEON);
    cr_assert_eq(isa_under(TL_ISA_AVX2), TL_ISA_PORTABLE);
    cr_assert_eq(isa_under(TL_ISA_AVX512), TL_ISA_PORTABLE);
#endif
}

TEST(runtime, names_what_is_wrong_with_its_options) {
    assert_runtime_refused(&(tl_runtime_options){.memory_limit = 1}, TL_ERR_ARGUMENT,
                           "options.size");
    assert_runtime_refused(RUNTIME(.allocate = counted_allocate), TL_ERR_ARGUMENT,
                           "both allocate and deallocate");
    assert_runtime_refused(RUNTIME(.max_isa = 77), TL_ERR_ARGUMENT, "max_isa");
    assert_runtime_refused(RUNTIME(.flags = 64), TL_ERR_ARGUMENT, "flags");
    assert_runtime_refused(RUNTIME(.shared_directory = ""), TL_ERR_ARGUMENT, "empty");
    assert_runtime_refused(RUNTIME(.flags = TL_RUNTIME_PRIVATE_NAMESPACE, .shared_namespace = "a"),
                           TL_ERR_ARGUMENT, "private");
}

TEST(runtime, it_and_a_context_need_their_arguments) {
    tl_error error;
    tl_context *made = ctx;
    cr_assert_eq(tl_runtime_create(NULL, &error, NULL), TL_ERR_ARGUMENT);
    cr_assert_str_eq(error.message, "runtime_create: out is NULL");
    cr_assert_eq(tl_context_create(runtime, NULL, &error, NULL), TL_ERR_ARGUMENT);
    cr_assert_str_eq(error.message, "context_create: out is NULL");
    cr_assert_eq(tl_context_create(NULL, NULL, &error, &made), TL_ERR_ARGUMENT);
    cr_assert_str_eq(error.message, "context_create: runtime is NULL");
    cr_assert_null(made);
    cr_assert_eq(tl_context_create(runtime, &(tl_context_options){0}, &error, &made),
                 TL_ERR_ARGUMENT);
    cr_assert_not_null(strstr(error.message, "options.size"));
}

TEST(runtime, takes_longer_options_only_if_their_tail_is_zero) {
    struct {
        tl_runtime_options known;
        uint64_t newer;
    } longer = {.known.size = sizeof longer};
    tl_runtime *made;
    assert_ok(tl_runtime_create(&longer.known, NULL, &made));
    tl_runtime_destroy(made);
    longer.newer = 1;
    assert_runtime_refused(&longer.known, TL_ERR_ARGUMENT, "this release does not have");
}

TEST(runtime, handles_can_be_destroyed_in_any_order) {
    for (int order = 0; order < 24; order++) {
        size_t bytes = 0;
        tl_runtime *owner;
        tl_tensor *tensors[2];
        assert_ok(tl_runtime_create(
            RUNTIME(.allocate = counted_allocate, .deallocate = counted_deallocate, .user = &bytes),
            NULL, &owner));
        tl_context *context = context_of(owner);
        assert_ok(tl_tensor_zeros(context, TL_F32, SHAPE(1000), &tensors[0]));
        assert_ok(tl_tensor_alias(context, tensors[0], &tensors[1]));
        int left[] = {0, 1, 2, 3};
        for (int count = 4, choices = order; count > 0; choices /= count--) {
            int next = left[choices % count];
            left[choices % count] = left[count - 1];
            cr_assert_gt(bytes, 0);
            next == 2   ? tl_context_destroy(context)
            : next == 3 ? tl_runtime_destroy(owner)
                        : tl_tensor_destroy(tensors[next]);
        }
        cr_assert_eq(bytes, 0);
    }
}

TEST(runtime, the_limit_holds_and_every_cache_is_emptied_before_a_refusal) {
    tl_runtime *owner;
    tl_tensor *tensor;
    assert_ok(tl_runtime_create(RUNTIME(.memory_limit = 4 * MIB + 65536), NULL, &owner));
    tl_context *first = context_of(owner);
    tl_context *second = context_of(owner);
    assert_ok(tl_tensor_zeros(first, TL_U8, SHAPE(3 * MIB), &tensor));
    cr_assert_eq(tl_tensor_zeros(second, TL_U8, SHAPE(2 * MIB), slot()), TL_ERR_MEMORY);
    cr_assert_not_null(strstr(tl_context_error(second), "memory limit"));
    tl_tensor_destroy(tensor);
    cr_assert_geq(live_counts(owner).cached_bytes, 3 * MIB);
    assert_ok(tl_tensor_zeros(second, TL_U8, SHAPE(4 * MIB), &tensor));
    cr_assert_leq(live_counts(owner).peak_bytes, 4 * MIB + 65536);
    tl_tensor_destroy(tensor);
    tl_context_destroy(first);
    tl_context_destroy(second);
    destroy_unleaked(owner);
}

TEST(runtime, counts_what_is_alive) {
    uint64_t before = live_counts(runtime).bytes;
    tl_tensor *x = RESULT(tl_tensor_zeros, TL_F32, SHAPE(100, 100));
    tl_linear *layer;
    RESULT(tl_tensor_alias, x);
    tl_live_counts counts = live_counts(runtime);
    cr_assert(counts.contexts == 1 && counts.tensors == 2 && counts.objects == 0);
    cr_assert_geq(counts.bytes, before + 40000);
    assert_ok(tl_linear_create(ctx, x, NULL, NULL, &layer));
    cr_assert_eq(live_counts(runtime).objects, 1);
    tl_linear_destroy(layer);
    drop_kept();
    cr_assert_eq(live_counts(runtime).bytes, before);
    cr_assert_eq(tl_runtime_live_counts(runtime, &(tl_live_counts){0}), TL_ERR_ARGUMENT);
}
