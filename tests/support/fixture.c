/* The fixture, and what it keeps until the end of a test. */
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

tl_runtime *runtime;
tl_context *ctx;

typedef struct kept {
    struct kept *next;
    tl_tensor *tensor;
    void *memory;
    size_t bytes;
} kept;

static kept *all_kept;

static kept *add_kept(void) {
    kept *entry = calloc(1, sizeof *entry);
    if (entry == NULL) {
        abort();
    }
    entry->next = all_kept;
    all_kept = entry;
    return entry;
}

tl_tensor **slot(void) {
    return &add_kept()->tensor;
}

tl_tensor *keep(tl_tensor *tensor) {
    return *slot() = tensor;
}

void *memory_guarded_on(guard_side side, size_t bytes) {
    kept *entry = add_kept();
    entry->bytes = bytes;
    return entry->memory = map_guarded(bytes, 1, side);
}

void *guarded_memory(size_t bytes) {
    return memory_guarded_on(usual_guard_side(), bytes);
}

void drop_kept(void) {
    while (all_kept != NULL) {
        kept *entry = all_kept;
        all_kept = entry->next;
        tl_tensor_destroy(entry->tensor);
        if (entry->memory != NULL) {
            unmap_guarded(entry->memory, entry->bytes);
        }
        free(entry);
    }
}

void fixture_open(void) {
    tl_error error;
    tl_runtime_options options = {.size = sizeof options, .flags = TL_RUNTIME_PRIVATE_NAMESPACE};
    cr_assert_eq(tl_runtime_create(&options, &error, &runtime), TL_OK, "%s", error.message);
    cr_assert_eq(tl_context_create(runtime, NULL, &error, &ctx), TL_OK, "%s", error.message);
}

tl_live_counts live_counts(const tl_runtime *of) {
    tl_live_counts counts = {.size = sizeof counts};
    cr_assert_eq(tl_runtime_live_counts(of, &counts), TL_OK);
    return counts;
}

void destroy_unleaked(tl_runtime *finished) {
    tl_live_counts left = live_counts(finished);
    cr_assert(left.contexts + left.tensors + left.objects + left.bytes + left.cached_bytes == 0,
              "leaked %zu contexts, %zu tensors, %zu objects and %zu bytes", (size_t)left.contexts,
              (size_t)left.tensors, (size_t)left.objects, (size_t)(left.bytes + left.cached_bytes));
    tl_runtime_destroy(finished);
}

void assert_runtime_refused(const tl_runtime_options *options, tl_status status, const char *text) {
    tl_error error;
    tl_runtime *made = runtime;
    cr_assert_eq(tl_runtime_create(options, &error, &made), status);
    cr_assert(made == NULL && error.status == status);
    cr_assert_not_null(strstr(error.message, text), "%s", error.message);
}

void fixture_close(void) {
    drop_kept();
    close_everywhere();
    tl_context_destroy(ctx);
    destroy_unleaked(runtime);
}
