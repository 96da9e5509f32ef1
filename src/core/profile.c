/* The profiler's table of operations, kept sorted by total time. */
#include "core/profile.h"

#include "core/memory.h"
#include "core/options.h"
#include "os/clock.h"

#include <string.h>

/* More than the library has operations. */
enum { MAX_ENTRIES = 512 };

typedef struct tl_profile {
    size_t count;
    tl_profile_entry entries[MAX_ENTRIES];
} tl_profile;

void tl_profile_call(tl_context *ctx) {
    tl_profile *profile = ctx->profile;
    const char *operation = ctx->outermost.operation;
    int64_t now = tl_os_now_ns();
    size_t i = 0;
    while (i < profile->count && strcmp(profile->entries[i].operation, operation) != 0) {
        i++;
    }
    if (i == MAX_ENTRIES || ctx->started_ns == 0) {
        return;
    }
    tl_profile_entry entry = {.operation = operation};
    if (i < profile->count) {
        entry = profile->entries[i];
    } else {
        profile->count++;
    }
    entry.calls++;
    entry.nanoseconds += (uint64_t)(now - ctx->started_ns);
    entry.flops += ctx->flops;
    for (; i > 0 && profile->entries[i - 1].nanoseconds < entry.nanoseconds; i--) {
        profile->entries[i] = profile->entries[i - 1];
    }
    profile->entries[i] = entry;
}

tl_status tl_profile_reset(tl_context *ctx) {
    if (ctx->profile == NULL) {
        ctx->profile = tl_allocate(ctx, sizeof *ctx->profile);
        TL_TRY(tl_allocated(ctx->profile));
    }
    ctx->profile->count = 0;
    ctx->started_ns = 0; /* so that tl_profile_start itself is not counted */
    return TL_OK;
}

void tl_profile_discard(tl_context *ctx) {
    tl_profile *profile = ctx->profile;
    ctx->profile = NULL;
    tl_release(profile);
}

bool tl_profile_get(const tl_context *ctx, size_t index, tl_profile_entry *entry) {
    if (ctx == NULL || ctx->profile == NULL || index >= ctx->profile->count || entry == NULL ||
        entry->size < TL_SIZE_THROUGH(entry, flops)) {
        return false;
    }
    tl_profile_entry copy = ctx->profile->entries[index];
    copy.size = entry->size;
    memcpy(entry, &copy, tl_min_size(copy.size, sizeof copy));
    return true;
}
