/* A loader's control block: see docs/internals/loader.md. */
#ifndef TL_SHM_CONTROL_LOADER_H
#define TL_SHM_CONTROL_LOADER_H

#include "shm/control/event.h"
#include "shm/control/members.h"
#include "shm/control/slot.h"

/* The settings that decide which samples each batch has. They never change. */
typedef struct tl_sampling {
    uint64_t samples, seed;
    uint32_t flags, rank, world_size, workers;
} tl_sampling;

typedef struct tl_batch_record {
    tl_word state;
    _Atomic uint64_t epoch;
    _Atomic int64_t sample; /* being loaded, or -1 */
    _Atomic uint64_t cancelled;
    char error_text[TL_ERROR_TEXT_BYTES];
    uint64_t unused;
} tl_batch_record;

typedef struct tl_loader_control {
    tl_sampling sampling;
    _Atomic uint64_t consumer; /* its member id, or zero once it has closed the loader */
    tl_event wanted, loaded;
    tl_member_table workers;
    uint32_t no_zeroing;
    _Alignas(64) tl_batch_record records[];
} tl_loader_control;

static inline size_t tl_loader_control_bytes(size_t slots) {
    return sizeof(tl_loader_control) + slots * sizeof(tl_batch_record);
}

#endif
