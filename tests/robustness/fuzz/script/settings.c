/* Calls on runtimes, contexts and the profile. */
#include "robustness/fuzz/script/operands.h"

#include <string.h>

static void check_error(tl_status status, const tl_error *error, const void *out) {
    if (out != NULL) {
        check_out(status, out);
    }
    REQUIRE(status == TL_OK || error == NULL ||
            (error->status == status && error->message[0] != '\0' && is_utf8(error->message)));
}

/* Any count but those that would start hundreds of threads. */
static uint32_t any_threads(void) {
    uint32_t threads = (uint32_t)mostly_between(0, 3);
    return threads > 4 && threads <= TL_MAX_THREADS ? TL_MAX_THREADS + 1 : threads;
}

/* Rarely a list of CPUs, which rarely has one that can be used. */
static const uint32_t *any_cpus(size_t *count) {
    *count = rarely() ? choose(3) : 0;
    uint32_t *cpus = buffer_of(*count * sizeof *cpus);
    for (size_t index = 0; index < *count; index++) {
        cpus[index] = (uint32_t)mostly(TL_MAX_CPUS - 1);
    }
    return OR_NULL(cpus);
}

static void runtime(void) {
    tl_error *error = OR_NULL(&(tl_error){0});
    tl_runtime *made = UNSET, **place = OR_NULL(&made);
    tl_runtime_options *options =
        SIZED(tl_runtime_options, .memory_limit = (uint64_t)mostly(0),
              .max_isa = (tl_isa)mostly_between(0, TL_ISA_NEON), .flags = (uint32_t)flags_of(3),
              .shared_directory = choose(2) ? text_like(path_of("").text) : NULL,
              .shared_namespace = choose(2) ? text_like("space") : NULL);
    tl_status status = tl_runtime_create(options, error, place);
    check_error(status, error, place);
    made = status == TL_OK ? made : NULL;

    size_t cpu_count;
    const uint32_t *cpus = any_cpus(&cpu_count);
    uint32_t flags = (uint32_t)flags_of(TL_CONTEXT_SEEDED | TL_CONTEXT_NO_CACHE);
    tl_context *context = UNSET;
    status = tl_context_create(made,
                               SIZED(tl_context_options, .threads = any_threads(), .flags = flags,
                                     .cpus = cpus, .cpu_count = cpu_count,
                                     .seed = (uint64_t)mostly(flags & TL_CONTEXT_SEEDED),
                                     .cache_limit = (uint64_t)mostly(choose(4) * 1000)),
                               error, &context);
    check_error(status, error, &context);

    /* Handles may be destroyed in any order, and a cache may have blocks at the end. */
    tl_tensor *blocks[3] = {0};
    for (unsigned count = choose(8); count > 0; count--) {
        tl_tensor **block = &CHOOSE_FROM(blocks);
        tl_tensor_destroy(*block);
        tl_tensor_zeros(context, TL_F32, &(int64_t){1 << choose(12)}, 1, block);
    }
    REQUIRE(made == NULL || (tl_runtime_isa(made) != TL_ISA_BEST &&
                             strlen(tl_runtime_shared_namespace(made)) <= TL_MAX_NAMESPACE &&
                             strlen(tl_runtime_shared_directory(made)) != 0));
    REQUIRE(made != NULL || !tl_runtime_uses_blis(made));
    tl_runtime_live_counts(made, TO_FILL(tl_live_counts));
    tl_runtime_destroy(made);
    tl_tensor_destroy(blocks[0]);
    tl_context_destroy(context);
    tl_tensor_destroy(blocks[1]);
    tl_tensor_destroy(blocks[2]);
}

static void context(void) {
    size_t count;
    const uint32_t *cpus = any_cpus(&count);
    unsigned kind = choose(5);
    if (kind == 3) {
        tl_context_set_threads(ctx,
                               2); /* only workers are pinned to CPUs, so one thread cannot fail */
    }
    step(kind == 0   ? tl_context_seed(ctx, (uint64_t)mostly(1), (uint64_t)mostly(2))
         : kind == 1 ? tl_context_empty_cache(ctx)
         : kind == 2 ? tl_context_set_threads(ctx, any_threads())
         : kind == 3 ? tl_context_set_cpus(ctx, cpus, count)
                     : tl_pin_calling_thread(ctx, OR_NULL(&(uint32_t){TL_MAX_CPUS}), choose(2)));
    size_t capacity = choose(3);
    tl_context_cpus(ctx, buffer_of(capacity * sizeof *cpus), capacity);
}

static void profile(void) {
    tl_profile_entry *entry = TO_FILL(tl_profile_entry);
    if ((choose(2) ? tl_profile_get : tl_profile_get_by_kernel)(ctx, (size_t)mostly_between(0, 2),
                                                                entry)) {
        REQUIRE(strlen(entry->operation) != 0 && entry->calls != 0 && entry->flops >= 0);
    }
    step(choose(4) == 3 ? tl_profile_stop(ctx) : tl_profile_start(ctx));
}

/* The context keeps it for the rest of the script, whose waits all have a zero timeout. */
static void cancellation(void) {
    tl_cancellation *made = NULL;
    step(tl_cancellation_create(ctx, out_to(&made)));
    step(tl_context_set_cancellation(ctx, OR_NULL(made)));
    for (unsigned count = choose(4); count > 0; count--) {
        bool cancels = choose(2);
        (cancels ? tl_cancellation_cancel : tl_cancellation_reset)(made);
        REQUIRE(tl_cancellation_is_cancelled(made) == (cancels && made != NULL));
    }
    tl_cancellation_destroy(made);
}

FAMILY(setting_family, NULL, runtime, context, profile, cancellation);
