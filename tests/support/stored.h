/* Reading and changing the bytes of a segment's file. */
#ifndef TESTS_SUPPORT_STORED_H
#define TESTS_SUPPORT_STORED_H

#include "support/scratch_shm.h"

/* The file that the functions below use. */
extern const char *stored_path;

uint64_t peek(off_t offset, size_t bytes);
void poke(off_t offset, size_t bytes, uint64_t value);
off_t stored_bytes(void);

#define assert_stored(offset, bytes, value)                             \
    cr_assert_eq(peek(offset, bytes), (uint64_t)(value), "found %#llx", \
                 (unsigned long long)peek(offset, bytes))

#define WORD(number, tag) ((uint64_t)(number) << 16 | (tag))

/* Where the control block starts with no fields, and after the two stamped fields, and the size of
 * their buffer. */
enum { CONTROL = 448, STAMPED_CONTROL = 640, STAMPED_BUFFER = 128 };

#endif
