/* The profiler's two tables, of operations and of their kernels, kept sorted by total time. */
#include "core/profile.h"

#include "core/memory.h"
#include "core/options.h"
#include "os/clock.h"

#include <string.h>

/* More than the library has operations, or pairs of an operation and a kernel. */
enum { MAX_ENTRIES = 512 };

typedef struct table {
    size_t count;
    tl_profile_entry entries[MAX_ENTRIES];
} table;

typedef struct tl_profile {
    table operations; /* whose entries have no kernel */
    table kernels;
    tl_profile_by_node nodes;
} tl_profile;

/* The index of the first entry for `operation` and, unless that is NULL, `kernel`; or the count. */
static size_t find(const table *in, const char *operation, const char *kernel) {
    size_t i = 0;
    while (i < in->count && (strcmp(in->entries[i].operation, operation) != 0 ||
                             (kernel != NULL && strcmp(in->entries[i].kernel, kernel) != 0))) {
        i++;
    }
    return i;
}

/* Adds the totals of `entry` to those that the table has for its operation and kernel. */
static void add(table *to, tl_profile_entry entry) {
    size_t i = find(to, entry.operation, entry.kernel);
    if (i == MAX_ENTRIES) {
        return;
    }
    if (i < to->count) {
        entry.calls += to->entries[i].calls;
        entry.nanoseconds += to->entries[i].nanoseconds;
        entry.flops += to->entries[i].flops;
    } else {
        to->count++;
    }
    for (; i > 0 && to->entries[i - 1].nanoseconds < entry.nanoseconds; i--) {
        to->entries[i] = to->entries[i - 1];
    }
    to->entries[i] = entry;
}

void tl_profile_call(tl_context *ctx) {
    if (ctx->started_ns == 0) {
        return;
    }
    tl_profile_entry call = {.operation = ctx->outermost.operation,
                             .calls = 1,
                             .nanoseconds = (uint64_t)(tl_os_now_ns() - ctx->started_ns),
                             .flops = ctx->flops};
    add(&ctx->profile->operations, call);
    ctx->profile->nodes.flops += ctx->flops;
    if (ctx->kernel != NULL) {
        ctx->profile->nodes.kernel = ctx->kernel;
        call.kernel = ctx->kernel;
        add(&ctx->profile->kernels, call);
    }
}

tl_profile_by_node *tl_profile_nodes(const tl_context *ctx) {
    return ctx->profile != NULL ? &ctx->profile->nodes : NULL;
}

static void release_nodes(const tl_profile *profile) {
    if (profile != NULL && profile->nodes.table != NULL) {
        profile->nodes.release(profile->nodes.table);
    }
}

tl_status tl_profile_reset(tl_context *ctx) {
    release_nodes(ctx->profile);
    if (ctx->profile == NULL) {
        ctx->profile = tl_allocate(ctx, sizeof *ctx->profile);
        TL_TRY(tl_allocated(ctx->profile));
    }
    ctx->profile->operations.count = 0;
    ctx->profile->kernels.count = 0;
    ctx->profile->nodes = (tl_profile_by_node){0};
    ctx->started_ns = 0; /* so that tl_profile_start itself is not counted */
    return TL_OK;
}

void tl_profile_discard(tl_context *ctx) {
    tl_profile *profile = ctx->profile;
    ctx->profile = NULL;
    release_nodes(profile);
    tl_release(profile);
}

static bool get(const tl_profile *profile, const table *from, size_t index,
                tl_profile_entry *entry) {
    if (index >= from->count || entry == NULL || entry->size < TL_SIZE_THROUGH(entry, flops)) {
        return false;
    }
    tl_profile_entry copy = from->entries[index];
    const size_t longest = find(&profile->kernels, copy.operation, copy.kernel);
    copy.kernel =
        longest < profile->kernels.count ? profile->kernels.entries[longest].kernel : NULL;
    copy.size = entry->size;
    memcpy(entry, &copy, tl_min_size(copy.size, sizeof copy));
    return true;
}

bool tl_profile_get(const tl_context *ctx, size_t index, tl_profile_entry *entry) {
    return ctx != NULL && ctx->profile != NULL &&
           get(ctx->profile, &ctx->profile->operations, index, entry);
}

bool tl_profile_get_by_kernel(const tl_context *ctx, size_t index, tl_profile_entry *entry) {
    return ctx != NULL && ctx->profile != NULL &&
           get(ctx->profile, &ctx->profile->kernels, index, entry);
}
