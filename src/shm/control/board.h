/* A board's control block: see docs/internals/board.md. */
#ifndef TL_SHM_CONTROL_BOARD_H
#define TL_SHM_CONTROL_BOARD_H

#include "shm/control/event.h"
#include "shm/control/word.h"

/* `words` has a pin for each reader, then a word for each active writer, then each buffer's owner.
 * The tag of `current`, and of a pin, is a buffer's index. */
typedef struct tl_board_control {
    tl_word current; /* its number is the version */
    tl_event published;
    _Alignas(64) tl_word words[];
} tl_board_control;

static inline size_t tl_board_buffers(size_t readers, size_t writers) {
    return readers + writers + 1;
}

static inline size_t tl_board_control_bytes(size_t readers, size_t writers) {
    return sizeof(tl_board_control) +
           (readers + writers + tl_board_buffers(readers, writers)) * sizeof(tl_word);
}

#endif
