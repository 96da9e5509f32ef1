/* What the control blocks of queues and loaders store for each slot. */
#ifndef TL_SHM_CONTROL_SLOT_H
#define TL_SHM_CONTROL_SLOT_H

#include "shm/control/word.h"

enum { TL_ERROR_TEXT_BYTES = 408, TL_ERROR_TEXT_LENGTH = 400 };

/* A slot's state, which is the tag of its word. The comments say what the word's number is. */
enum {
    TL_SLOT_FREE,
    TL_SLOT_WRITING, /* a member id */
    TL_SLOT_READY,   /* in a queue, a sequence number */
    TL_SLOT_FAILED,  /* likewise; the slot's error text says why */
    TL_SLOT_READING, /* a member id */
    TL_SLOT_WANTED,  /* in a loader, the batch to load */
};

#endif
