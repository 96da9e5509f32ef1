/* Memory for many small things that are freed together. A zeroed struct is an empty arena. */
#ifndef TL_RUNNER_ARENA_H
#define TL_RUNNER_ARENA_H

#include "tensor/tensor.h"

typedef struct tl_arena {
    struct tl_arena_chunk *chunks;
    char *next;
    size_t left, total; /* bytes in the current chunk, and in all */
    struct tl_arena_tensor *tensors;
} tl_arena;

/* Zeroed memory for `count` items, aligned to 8 bytes, or NULL as from tl_allocate. */
void *tl_arena_allocate(tl_context *ctx, tl_arena *arena, size_t count, size_t size);

/* A copy of `length` bytes with a NUL after them, or NULL as from tl_allocate. */
char *tl_arena_bytes(tl_context *ctx, tl_arena *arena, const void *bytes, size_t length);

/* Replaces `*text`, unless it is NULL, by a copy. */
tl_status tl_arena_keep_text(tl_context *ctx, tl_arena *arena, const char **text);

/* Replaces `*tensor` by a read-only handle that is destroyed with the arena. */
tl_status tl_arena_keep_tensor(tl_context *ctx, tl_arena *arena, const tl_tensor **tensor);

void tl_arena_free(tl_arena *arena);

#endif
