/* Creating, describing and destroying runtimes. */
#include "core/memory.h"
#include "core/options.h"
#include "kernels/gemm/bf16_dot.h"
#include "kernels/gemm/blis.h"
#include "os/allocator.h"
#include "os/directory.h"
#include "os/entropy.h"
#include "os/file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define FAIL(status, os_error, ...) \
    tl_failure(tl_report_to(error, "runtime_create", status, os_error, __VA_ARGS__))

static tl_status check_options(const tl_runtime_options *options, tl_error *error) {
    if ((options->allocate == NULL) != (options->deallocate == NULL)) {
        return FAIL(TL_ERR_ARGUMENT, 0, "set both allocate and deallocate, or neither");
    }
    if (options->max_isa >= TL_ISA_END) {
        return FAIL(TL_ERR_ARGUMENT, 0, "unknown max_isa: %" PRIu32, options->max_isa);
    }
    if (options->flags & ~(uint32_t)(TL_RUNTIME_PRIVATE_NAMESPACE | TL_RUNTIME_NO_BLIS)) {
        return FAIL(TL_ERR_ARGUMENT, 0, "unknown flags: 0x%" PRIx32, options->flags);
    }
    if ((options->flags & TL_RUNTIME_PRIVATE_NAMESPACE) && options->shared_namespace != NULL) {
        return FAIL(TL_ERR_ARGUMENT, 0, "a private namespace cannot also be given a name");
    }
    if (options->shared_directory != NULL && options->shared_directory[0] == '\0') {
        return FAIL(TL_ERR_ARGUMENT, 0, "shared_directory is empty");
    }
    return TL_OK;
}

static tl_status copy_text(const char *name, const char *text, char *copy, size_t capacity,
                           tl_error *error) {
    size_t length = strlen(text);
    if (length >= capacity) {
        return FAIL(TL_ERR_LIMIT, 0, "%s has %zu bytes, and the limit is %zu", name, length,
                    capacity - 1);
    }
    memcpy(copy, text, length + 1);
    return TL_OK;
}

/* The path is made absolute, so that segments are not lost when the working directory changes. */
static tl_status choose_directory(tl_runtime *runtime, const char *path, tl_error *error) {
    char *directory = runtime->shared_directory;
    size_t capacity = sizeof runtime->shared_directory;
    if (path[0] == '/') {
        return copy_text("shared_directory", path, directory, capacity, error);
    }
    int os_error = tl_os_working_directory(directory, capacity);
    if (os_error != 0 && os_error != ERANGE) {
        return FAIL(tl_status_of_errno(os_error), os_error,
                    "shared_directory is relative, and the working directory cannot be found");
    }
    size_t start = os_error == 0 ? strlen(directory) : capacity;
    if (start + strlen("/") + strlen(path) >= capacity) {
        return FAIL(TL_ERR_LIMIT, 0,
                    "shared_directory, made absolute, is past the limit of %zu bytes",
                    capacity - 1);
    }
    snprintf(directory + start, capacity - start, "%s%s", start > 1 ? "/" : "", path);
    return TL_OK;
}

static tl_status choose_names(tl_runtime *runtime, const tl_runtime_options *options,
                              tl_error *error) {
    const char *directory =
        options->shared_directory ? options->shared_directory : tl_os_default_shared_directory();
    TL_TRY(choose_directory(runtime, directory, error));
    if (options->flags & TL_RUNTIME_PRIVATE_NAMESPACE) {
        uint64_t random[2];
        int os_error = tl_os_entropy(random, sizeof random);
        if (os_error != 0) {
            return FAIL(tl_status_of_errno(os_error), os_error, "no entropy for a namespace");
        }
        snprintf(runtime->shared_namespace, sizeof runtime->shared_namespace,
                 "%016" PRIx64 "%08" PRIx32, random[0], (uint32_t)random[1]);
    } else if (options->shared_namespace != NULL) {
        TL_TRY(copy_text("shared_namespace", options->shared_namespace, runtime->shared_namespace,
                         sizeof runtime->shared_namespace, error));
    }
    return TL_OK;
}

static void choose_kernels(tl_runtime *runtime, const tl_runtime_options *options) {
    tl_cpu cpu = tl_cpu_capped(tl_os_detect_cpu(), options->max_isa);
    runtime->isa = cpu.isa;
    runtime->features = cpu.features;
    const char *blis = tl_blis_family(runtime->isa);
    runtime->use_blis = blis != NULL && !(options->flags & TL_RUNTIME_NO_BLIS);
    snprintf(runtime->kernels, sizeof runtime->kernels, "%s, %s%s", tl_isa_name(runtime->isa),
             runtime->use_blis ? "BLIS " : "no BLIS", runtime->use_blis ? blis : "");
}

tl_status tl_runtime_create(const tl_runtime_options *options, tl_error *error, tl_runtime **out) {
    if (out == NULL) {
        return FAIL(TL_ERR_ARGUMENT, 0, "out is NULL");
    }
    *out = NULL;
    tl_runtime_options settings;
    const char *problem = tl_copy_options(options, &settings, sizeof settings,
                                          TL_SIZE_THROUGH(&settings, shared_namespace));
    if (problem != NULL) {
        return FAIL(TL_ERR_ARGUMENT, 0, "%s", problem);
    }
    TL_TRY(check_options(&settings, error));

    tl_runtime initial = {
        .allocate = settings.allocate ? settings.allocate : tl_os_allocate,
        .deallocate = settings.deallocate ? settings.deallocate : tl_os_deallocate,
        .user = settings.user,
        .memory_limit = settings.memory_limit ? settings.memory_limit : UINT64_MAX,
        .references = 1,
    };
    TL_TRY(choose_names(&initial, &settings, error));
    choose_kernels(&initial, &settings);

    tl_runtime *runtime = initial.allocate(settings.user, sizeof *runtime, TL_ALIGNMENT);
    if (runtime == NULL) {
        return FAIL(TL_ERR_MEMORY, 0, "the allocator refused %zu bytes", sizeof *runtime);
    }
    memcpy(runtime, &initial, sizeof initial);
    tl_os_fork_watch_open(&runtime->fork_watch);
    if (error != NULL) {
        *error = (tl_error){0};
    }
    *out = runtime;
    return TL_OK;
}

void tl_runtime_destroy(tl_runtime *runtime) {
    if (runtime != NULL) {
        tl_runtime_release(runtime);
    }
}

tl_status tl_runtime_live_counts(const tl_runtime *runtime, tl_live_counts *counts) {
    if (runtime == NULL || counts == NULL || counts->size < TL_SIZE_THROUGH(counts, peak_bytes)) {
        return TL_ERR_ARGUMENT;
    }
    tl_live_counts totals = {.size = counts->size};
    tl_heaps_count(runtime, &totals);
    memcpy(counts, &totals, tl_min_size(totals.size, sizeof totals));
    return TL_OK;
}

tl_isa tl_runtime_isa(const tl_runtime *runtime) {
    return runtime != NULL ? runtime->isa : TL_ISA_BEST;
}

bool tl_runtime_uses_blis(const tl_runtime *runtime) {
    return runtime != NULL && runtime->use_blis;
}

bool tl_runtime_has_bf16_dot(const tl_runtime *runtime) {
    return runtime != NULL && tl_has_bf16_dot(runtime->features);
}

const char *tl_runtime_kernels(const tl_runtime *runtime) {
    return runtime != NULL ? runtime->kernels : "";
}

uint64_t tl_runtime_memory_limit(const tl_runtime *runtime) {
    return runtime != NULL && runtime->memory_limit != UINT64_MAX ? runtime->memory_limit : 0;
}

const char *tl_runtime_shared_directory(const tl_runtime *runtime) {
    return runtime != NULL ? runtime->shared_directory : "";
}

const char *tl_runtime_shared_namespace(const tl_runtime *runtime) {
    return runtime != NULL ? runtime->shared_namespace : "";
}
