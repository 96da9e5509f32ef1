/* Creating and destroying contexts, and their settings: threads, CPUs, seed, cache and profiler. */
#include "core/context.h"

#include "core/options.h"
#include "core/parallel.h"
#include "core/profile.h"
#include "os/entropy.h"
#include "os/quota.h"
#include "tenlane/affinity.h"

#include <string.h>

enum { DEFAULT_CACHE_LIMIT = 128 << 20 };

static tl_status read_cpus(tl_context *ctx, const uint32_t *cpus, size_t count, tl_cpu_set *set) {
    TL_REQUIRE(ctx, cpus != NULL || count == 0, TL_ERR_ARGUMENT, "cpus is NULL");
    *set = (tl_cpu_set){0};
    for (size_t i = 0; i < count; i++) {
        TL_REQUIRE(ctx, cpus[i] < TL_MAX_CPUS, TL_ERR_LIMIT,
                   "CPU %" PRIu32 " is not below the limit of %d (TL_MAX_CPUS)", cpus[i],
                   TL_MAX_CPUS);
        set->words[cpus[i] / 64] |= (uint64_t)1 << cpus[i] % 64;
    }
    return TL_OK;
}

static uint32_t automatic_threads(const tl_cpu_set *cpus) {
    uint32_t threads = tl_cpu_set_count(cpus);
    tl_cpu_set allowed;
    if (threads == 0) {
        threads = tl_os_get_affinity(&allowed) == 0 ? tl_cpu_set_count(&allowed) : 1;
    }
    uint32_t quota = tl_os_cpu_quota("");
    threads = quota < threads ? quota : threads;
    return threads < TL_MAX_THREADS ? threads : TL_MAX_THREADS;
}

static tl_status set_threads(tl_context *ctx, uint32_t threads) {
    threads = threads == TL_THREADS_AUTO ? automatic_threads(&ctx->cpus) : threads;
    TL_REQUIRE(ctx, threads != 0, TL_ERR_ARGUMENT,
               "threads is 0: give 1 or more, or TL_THREADS_AUTO");
    TL_REQUIRE(ctx, threads <= TL_MAX_THREADS, TL_ERR_LIMIT,
               "%" PRIu32 " threads are past the limit of %d (TL_MAX_THREADS)", threads,
               TL_MAX_THREADS);
    return threads == ctx->threads ? TL_OK : tl_pool_replace(ctx, threads, &ctx->cpus);
}

static tl_status set_cpus(tl_context *ctx, const uint32_t *cpus, size_t cpu_count) {
    tl_cpu_set set;
    TL_TRY(read_cpus(ctx, cpus, cpu_count, &set));
    TL_TRY(tl_pool_replace(ctx, ctx->threads, &set));
    ctx->cpus = set;
    return TL_OK;
}

static tl_status pin_calling_thread(tl_context *ctx, const uint32_t *cpus, size_t cpu_count) {
    tl_cpu_set set;
    TL_TRY(read_cpus(ctx, cpus, cpu_count, &set));
    int os_error = tl_os_set_affinity(&set);
    return os_error == 0 ? TL_OK : tl_fail_unusable_cpus(ctx, os_error);
}

static tl_status seed_generator(tl_context *ctx, uint64_t seed, uint64_t stream) {
    ctx->generator = (tl_generator){
        .seed = seed, .stream = stream, .process = tl_process_number(ctx->runtime), .seeded = true};
    return TL_OK;
}

tl_status tl_draw(tl_context *ctx, uint64_t blocks, tl_generator *start) {
    uint64_t process = tl_process_number(ctx->runtime);
    if (ctx->generator.process != process) {
        TL_REQUIRE(ctx, !ctx->generator.seeded, TL_ERR_FORKED,
                   "this generator was seeded before a fork and would repeat the parent's "
                   "numbers: seed it again, with another stream");
        uint64_t entropy[2];
        int os_error = tl_os_entropy(entropy, sizeof entropy);
        if (os_error != 0) {
            return tl_fail_os(ctx, os_error, "no entropy for the generator");
        }
        ctx->generator =
            (tl_generator){.seed = entropy[0], .stream = entropy[1], .process = process};
    }
    *start = ctx->generator;
    ctx->generator.counter += blocks;
    return TL_OK;
}

static tl_status apply_options(tl_context *ctx, const tl_context_options *options) {
    TL_TRY(tl_check_flags(ctx, options->flags, TL_CONTEXT_SEEDED | TL_CONTEXT_NO_CACHE));
    if (options->flags & TL_CONTEXT_SEEDED) {
        seed_generator(ctx, options->seed, options->stream);
    } else {
        TL_REQUIRE(ctx, options->seed == 0 && options->stream == 0, TL_ERR_ARGUMENT,
                   "a seed or stream is set without the flag TL_CONTEXT_SEEDED");
    }
    TL_TRY(read_cpus(ctx, options->cpus, options->cpu_count, &ctx->cpus));
    return set_threads(ctx, options->threads != 0 ? options->threads : 1);
}

static tl_context *new_context(tl_runtime *runtime, const tl_context_options *options) {
    size_t cache_limit = options->cache_limit != 0 ? options->cache_limit : DEFAULT_CACHE_LIMIT;
    bool caches = !(options->flags & TL_CONTEXT_NO_CACHE);
    tl_heap *heap =
        tl_heap_open(runtime, caches ? cache_limit : 0, caches && options->cache_limit == 0);
    if (heap == NULL) {
        return NULL;
    }
    tl_context *ctx = tl_heap_allocate(heap, sizeof *ctx);
    if (ctx == NULL) {
        tl_heap_close(heap);
        return NULL;
    }
    memset(ctx, 0, sizeof *ctx);
    ctx->runtime = runtime;
    ctx->heap = heap;
    ctx->isa = runtime->isa;
    ctx->threads = 1;
    ctx->frame = &ctx->outermost;
    ctx->grain = tl_grain_for(runtime->isa);
    tl_count_made(ctx, TL_LIVE_CONTEXTS);
    return ctx;
}

tl_status tl_context_create(tl_runtime *runtime, const tl_context_options *options, tl_error *error,
                            tl_context **out) {
    const char *operation = "context_create";
    if (out == NULL) {
        return tl_report_to(error, operation, TL_ERR_ARGUMENT, 0, "out is NULL");
    }
    *out = NULL;
    tl_context_options settings;
    const char *problem = tl_copy_options(options, &settings, sizeof settings,
                                          TL_SIZE_THROUGH(&settings, cache_limit));
    if (problem != NULL || runtime == NULL) {
        return tl_report_to(error, operation, TL_ERR_ARGUMENT, 0, "%s",
                            problem != NULL ? problem : "runtime is NULL");
    }
    tl_context *ctx = new_context(runtime, &settings);
    if (ctx == NULL) {
        return tl_report_to(error, operation, TL_ERR_MEMORY, 0,
                            "the allocator or the memory limit refused a context");
    }
    tl_status status = TL_CALL(ctx, operation, apply_options(ctx, &settings));
    if (error != NULL) {
        *error = ctx->error;
    }
    if (status != TL_OK) {
        tl_context_destroy(ctx);
        return status;
    }
    *out = ctx;
    return TL_OK;
}

void tl_cancellation_release(struct tl_cancellation *cancellation) {
    if (cancellation != NULL && atomic_fetch_sub(&cancellation->references, 1) == 1) {
        tl_object_release(cancellation);
    }
}

/* If another thread was in a call on this context at a fork, the child's copy of that call's
 * cleanup list may be half updated. Pending cleanups are therefore not run: their memory is freed
 * when the process exits. */
void tl_context_destroy(tl_context *ctx) {
    if (ctx == NULL) {
        return;
    }
    tl_heap *heap = ctx->heap;
    tl_pool_stop(ctx);
    tl_profile_discard(ctx);
    tl_cancellation_release(ctx->cancellation);
    tl_release(ctx->long_error);
    tl_count_destroyed(ctx, TL_LIVE_CONTEXTS);
    tl_release(ctx);
    tl_heap_close(heap);
}

tl_runtime *tl_context_runtime(const tl_context *ctx) {
    return ctx != NULL ? ctx->runtime : NULL;
}

const char *tl_context_error(const tl_context *ctx) {
    const char *message = ctx != NULL ? ctx->error.message : "";
    const bool is_cut = message[0] != '\0' && ctx->long_error != NULL &&
                        strncmp(ctx->long_error, message, strlen(message)) == 0;
    return is_cut ? ctx->long_error : message;
}

int32_t tl_context_os_error(const tl_context *ctx) {
    return ctx != NULL ? ctx->error.os_error : 0;
}

tl_status tl_context_set_threads(tl_context *ctx, uint32_t threads) {
    return TL_CALL(ctx, "context_set_threads", set_threads(ctx, threads));
}

uint32_t tl_context_threads(const tl_context *ctx) {
    return ctx != NULL ? ctx->threads : 0;
}

tl_status tl_context_set_cpus(tl_context *ctx, const uint32_t *cpus, size_t cpu_count) {
    return TL_CALL(ctx, "context_set_cpus", set_cpus(ctx, cpus, cpu_count));
}

static size_t list_cpus(const tl_cpu_set *set, uint32_t *cpus, size_t capacity) {
    size_t count = 0;
    for (uint32_t cpu = 0; cpu < TL_MAX_CPUS; cpu++) {
        if (!tl_cpu_set_has(set, cpu)) {
            continue;
        }
        if (cpus != NULL && count < capacity) {
            cpus[count] = cpu;
        }
        count++;
    }
    return count;
}

size_t tl_context_cpus(const tl_context *ctx, uint32_t *cpus, size_t capacity) {
    return ctx != NULL ? list_cpus(&ctx->cpus, cpus, capacity) : 0;
}

size_t tl_calling_thread_cpus(uint32_t *cpus, size_t capacity) {
    tl_cpu_set set;
    return tl_os_get_affinity(&set) == 0 ? list_cpus(&set, cpus, capacity) : 0;
}

tl_status tl_pin_calling_thread(tl_context *ctx, const uint32_t *cpus, size_t cpu_count) {
    return TL_CALL(ctx, "pin_calling_thread", pin_calling_thread(ctx, cpus, cpu_count));
}

tl_status tl_context_seed(tl_context *ctx, uint64_t seed, uint64_t stream) {
    return TL_CALL(ctx, "context_seed", seed_generator(ctx, seed, stream));
}

static tl_status empty_cache(tl_context *ctx) {
    tl_heap_empty_cache(ctx->heap);
    return TL_OK;
}

tl_status tl_context_empty_cache(tl_context *ctx) {
    return TL_CALL(ctx, "context_empty_cache", empty_cache(ctx));
}

tl_status tl_profile_start(tl_context *ctx) {
    return TL_CALL(ctx, "profile_start", tl_profile_reset(ctx));
}

static tl_status stop_profile(tl_context *ctx) {
    tl_profile_discard(ctx);
    return TL_OK;
}

tl_status tl_profile_stop(tl_context *ctx) {
    return TL_CALL(ctx, "profile_stop", stop_profile(ctx));
}
