/* A mutex's control block: see docs/internals/locks.md. */
#ifndef TL_SHM_CONTROL_MUTEX_H
#define TL_SHM_CONTROL_MUTEX_H

#include "shm/control/event.h"
#include "shm/control/word.h"

/* The control block of a mutex, and of a shared tensor. */
typedef struct tl_mutex_control {
    tl_word owner;
    tl_event unlocked;
} tl_mutex_control;

#endif
