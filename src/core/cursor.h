/* Reading little-endian binary data from memory, with bounds checks. */
#ifndef TL_CORE_CURSOR_H
#define TL_CORE_CURSOR_H

#include "kernels/arithmetic.h"

#include <stdbool.h>
#include <string.h>

typedef struct tl_cursor {
    const char *data;
    size_t bytes, at;
    /* Zero until a read runs past the end, and then the least `bytes` that would have served it.
     * All later reads fail too, so a parser can check once after several. */
    size_t needed;
} tl_cursor;

/* Whether `count` items of `size` bytes follow. */
static inline bool tl_cursor_has(tl_cursor *cursor, size_t count, size_t size) {
    size_t end = tl_size_sum(cursor->at, tl_size_product(count, size));
    if (cursor->needed == 0 && end > cursor->bytes) {
        cursor->needed = end;
    }
    return cursor->needed == 0;
}

/* Moves past them, and returns their address or NULL. */
static inline const char *tl_cursor_take(tl_cursor *cursor, size_t count, size_t size) {
    if (!tl_cursor_has(cursor, count, size)) {
        return NULL;
    }
    const char *start = cursor->data + cursor->at;
    cursor->at += count * size;
    return start;
}

/* An unsigned number of up to 8 bytes, or zero past the end. */
static inline uint64_t tl_cursor_number(tl_cursor *cursor, size_t size) {
    uint64_t number = 0;
    const char *start = tl_cursor_take(cursor, 1, size);
    if (start != NULL) {
        memcpy(&number, start, size);
    }
    return number;
}

#endif
