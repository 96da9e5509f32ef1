/* Which batch each of a loader's slots is for. Only the consumer assigns them, and it keeps the
 * assignments in private memory, so a worker's death cannot disturb the order. */
#ifndef TL_SHM_CHANNEL_SCHEDULE_H
#define TL_SHM_CHANNEL_SCHEDULE_H

#include "shm/control/loader.h"
#include "shm/segment/segment.h"

typedef struct tl_assignment {
    uint64_t batch;
    int64_t fatal_sample;
    uint32_t deaths; /* while loading that sample */
    bool is_pending; /* requested in this epoch, and not yet taken */
} tl_assignment;

typedef struct tl_slot_list {
    uint32_t *slots;
    size_t count;
} tl_slot_list;

/* A slot is pending, idle, or busy: held by the consumer, or by a worker of an earlier epoch. */
typedef struct tl_schedule {
    tl_segment *segment;
    tl_loader_control *control;
    size_t slot_count;
    uint64_t epoch, batch_count;
    uint64_t next, requested;   /* batches taken so far, and requested so far */
    tl_assignment *assignments; /* by slot */
    uint32_t *slot_of_batch;    /* a ring */
    tl_slot_list idle, busy;
} tl_schedule;

/* `memory` has tl_schedule_bytes, and lasts as long as the schedule. */
size_t tl_schedule_bytes(size_t slots);
void tl_schedule_init(tl_schedule *schedule, tl_segment *segment, uint64_t batch_count,
                      void *memory);

/* Drops every pending batch, and makes `batch` the next. */
void tl_schedule_start(tl_schedule *schedule, uint64_t epoch, uint64_t batch);

/* The number of batches that the consumer still holds. */
uint32_t tl_schedule_count_held(tl_schedule *schedule);

/* Requests batches until `ahead` are pending, and the next again if a worker gave it back. */
void tl_schedule_request(tl_schedule *schedule, uint64_t ahead);

/* Requests each dead worker's batch again, or fails it once a sample has killed `attempts`. */
void tl_schedule_recover(tl_schedule *schedule, uint32_t attempts);

/* The state of the next batch's slot, or TL_SLOT_FREE if it has not been requested. */
uint32_t tl_schedule_next_state(const tl_schedule *schedule);

/* Advances past the next batch, which is ready or has failed, and returns its slot. */
size_t tl_schedule_take(tl_schedule *schedule);

#endif
