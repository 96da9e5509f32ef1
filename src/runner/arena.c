/* The arena: a list of chunks that grow with it. */
#include "runner/arena.h"

#include "os/poison.h"

#include <string.h>

enum { SMALLEST_CHUNK = 8 << 10, LARGEST_CHUNK = 1 << 20 };

typedef struct tl_arena_chunk {
    struct tl_arena_chunk *previous;
} tl_arena_chunk;

typedef struct tl_arena_tensor {
    struct tl_arena_tensor *previous;
    tl_tensor *handle;
} tl_arena_tensor;

void *tl_arena_allocate(tl_context *ctx, tl_arena *arena, size_t count, size_t size) {
    const size_t used = tl_size_product(count, size);
    const size_t bytes = tl_size_sum(used, -used % sizeof(int64_t) + TL_RED_ZONE);
    if (bytes >= arena->left) {
        size_t usual = tl_min_size(arena->total / 2 + SMALLEST_CHUNK, LARGEST_CHUNK);
        size_t room = tl_max_size(bytes, usual);
        tl_arena_chunk *chunk = tl_allocate(ctx, tl_size_sum(sizeof *chunk, room));
        if (chunk == NULL) {
            return NULL;
        }
        tl_bypass_cache(chunk);
        chunk->previous = arena->chunks;
        arena->chunks = chunk;
        arena->next = (char *)(chunk + 1);
        arena->left = room;
        arena->total += room;
        ASAN_POISON_MEMORY_REGION(arena->next, room);
    }
    char *start = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    ASAN_UNPOISON_MEMORY_REGION(start, used);
    return memset(start, 0, used);
}

char *tl_arena_bytes(tl_context *ctx, tl_arena *arena, const void *bytes, size_t length) {
    char *copy = tl_arena_allocate(ctx, arena, tl_size_sum(length, 1), 1);
    return copy != NULL && length != 0 ? memcpy(copy, bytes, length) : copy;
}

tl_status tl_arena_keep_text(tl_context *ctx, tl_arena *arena, const char **text) {
    if (*text == NULL) {
        return TL_OK;
    }
    *text = **text == '\0' ? "" : tl_arena_bytes(ctx, arena, *text, strlen(*text));
    return tl_allocated(*text);
}

tl_status tl_arena_keep_tensor(tl_context *ctx, tl_arena *arena, const tl_tensor **tensor) {
    tl_arena_tensor *kept = tl_arena_allocate(ctx, arena, 1, sizeof *kept);
    TL_TRY(tl_allocated(kept));
    TL_TRY(tl_tensor_handle(ctx, *tensor, &kept->handle));
    kept->handle->read_only = true;
    kept->previous = arena->tensors;
    arena->tensors = kept;
    *tensor = kept->handle;
    return TL_OK;
}

void tl_arena_free(tl_arena *arena) {
    for (const tl_arena_tensor *kept = arena->tensors; kept != NULL; kept = kept->previous) {
        tl_tensor_destroy(kept->handle);
    }
    while (arena->chunks != NULL) {
        tl_arena_chunk *chunk = arena->chunks;
        arena->chunks = chunk->previous;
        tl_release(chunk);
    }
    *arena = (tl_arena){0};
}
