/* A loader's control block: see docs/internals/loader.md. */
#ifndef TL_SHM_CONTROL_LOADER_H
#define TL_SHM_CONTROL_LOADER_H

#include "shm/control/event.h"
#include "shm/control/members.h"
#include "shm/control/slot.h"

/* The smallest region for a batch's varying fields, which keeps its pages from batch to batch. It
 * is a multiple of any page size. */
enum { TL_SMALLEST_REGION = 1 << 18 };

/* The settings that decide which samples each batch has. They never change. */
typedef struct tl_sampling {
    uint64_t samples, seed;
    uint32_t flags, rank, world_size, workers;
    uint32_t shards;     /* of a stream, on this rank, or zero */
    uint32_t is_ordered; /* by the user, so that the consumer lists each batch's samples */
} tl_sampling;

typedef struct tl_batch_record {
    _Alignas(64) tl_word state; /* while it is wanted, its number is that of the request */
    _Atomic uint64_t epoch, batch;
    _Atomic int64_t sample; /* being loaded, or -1 */
    _Atomic uint64_t cancelled;
    _Atomic uint64_t generation; /* see tl_lease */
    _Atomic uint64_t
        varying_bytes;           /* that the slot may have in the file: see shm/loader/region.h */
    _Atomic uint32_t rows;       /* set by the consumer for an order, and by a stream's worker */
    _Atomic int32_t os_error;    /* if it failed because the varying fields could not be stored */
    _Atomic uint64_t pass;       /* counts the consumer's starts */
    _Atomic uint32_t is_reading; /* `sample` is being read from a stream, and not yet loaded */
    char error_text[TL_ERROR_TEXT_BYTES];
} tl_batch_record;

/* A sample of a batch, and the stream of its generator. */
typedef struct tl_batch_row {
    uint64_t index, stream;
} tl_batch_row;

/* Requests are numbered in the order of posting. Those from `head` up to `tail` are still wanted,
 * except perhaps the first. `records` is followed by a ring that gives each one's slot, and then by
 * the extras of shm/loader/extras.h. */
typedef struct tl_loader_control {
    tl_sampling sampling;
    _Atomic uint64_t consumer; /* its member id, or zero once it has closed the loader */
    uint32_t no_zeroing;
    _Atomic uint64_t kept_region; /* the size up to which a free slot keeps its region's pages */
    _Alignas(64) _Atomic uint64_t head;
    _Atomic uint64_t tail;
    tl_event wanted, loaded;
    _Alignas(64) tl_member_table workers;
    tl_batch_record records[];
} tl_loader_control;

static inline _Atomic uint32_t *tl_slot_of_request(tl_loader_control *control, size_t slots,
                                                   uint64_t request) {
    return (_Atomic uint32_t *)(control->records + slots) + request % slots;
}

/* Without the extras. */
static inline size_t tl_loader_control_bytes(size_t slots) {
    size_t ring_bytes = (slots + slots % 2) * sizeof(uint32_t);
    return sizeof(tl_loader_control) + slots * sizeof(tl_batch_record) + ring_bytes;
}

#endif
