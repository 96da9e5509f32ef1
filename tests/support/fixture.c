/* The fixture, and what it keeps until the end of a test. */
#include "support/support.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

tl_runtime *runtime;
tl_context *ctx;

typedef struct kept {
    struct kept *next;
    tl_tensor *tensor;
    void *mapping;
    size_t mapped_bytes;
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

void *guarded_memory(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = (bytes + page - 1) / page * page;
    kept *entry = add_kept();
    entry->mapped_bytes = usable + page;
    entry->mapping =
        mmap(NULL, entry->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *end = (char *)entry->mapping + usable;
    if (entry->mapping == MAP_FAILED || mprotect(end, page, PROT_NONE) != 0) {
        abort();
    }
    return end - bytes;
}

void drop_kept(void) {
    while (all_kept != NULL) {
        kept *entry = all_kept;
        all_kept = entry->next;
        tl_tensor_destroy(entry->tensor);
        if (entry->mapping != NULL) {
            munmap(entry->mapping, entry->mapped_bytes);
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

void fixture_close(void) {
    drop_kept();
    close_everywhere();
    tl_context_destroy(ctx);
    destroy_unleaked(runtime);
}
