/* Which batch each of a loader's slots is for. Only the consumer assigns them, and it keeps the
 * assignments in private memory, so a worker's death cannot disturb the order. */
#ifndef TL_SHM_LOADER_SCHEDULE_H
#define TL_SHM_LOADER_SCHEDULE_H

#include "shm/loader/extras.h"
#include "shm/loader/order.h"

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

/* A slot is pending, idle, or busy: held by the consumer, or by a worker whose batch is no longer
 * wanted. */
typedef struct tl_schedule {
    tl_segment *segment;
    tl_loader_control *control;
    tl_loader_extras extras;
    size_t slot_count;
    tl_epoch_order order;
    uint64_t epoch, pass;
    uint64_t next, requested;   /* the number after the last batch taken, and the next to request */
    tl_assignment *assignments; /* by slot */
    tl_slot_list pending;       /* a ring in the batches' order, from `first_pending` */
    size_t first_pending;
    tl_slot_list idle, busy;
    uint64_t *ends; /* for each shard of a stream, the number from which it has no batches */
    size_t shards;
    bool awaits_writers; /* nothing is requested while a busy slot is being written */
} tl_schedule;

/* `memory` has tl_schedule_bytes, and lasts as long as the schedule. */
size_t tl_schedule_bytes(size_t slots, size_t shards);
void tl_schedule_init(tl_schedule *schedule, tl_segment *segment, const tl_sampler *sampler,
                      void *memory);

/* Drops every pending batch, and makes `batch` the next. The schedule takes over `order`. */
void tl_schedule_start(tl_schedule *schedule, tl_epoch_order order, uint64_t epoch, uint64_t batch);

/* Drops every pending batch, to request it again once their memory is free. */
void tl_schedule_retry(tl_schedule *schedule);

/* Drops the pending batches of a stream's shard from number `end` on, and requests no more. */
void tl_schedule_end_shard(tl_schedule *schedule, uint64_t batch_of_shard, uint64_t end);

/* Lets free slots keep regions of up to this size, and frees the larger. */
void tl_schedule_keep_regions(tl_schedule *schedule, uint64_t bytes);

bool tl_schedule_is_over(const tl_schedule *schedule);

/* The number of batches that the consumer still holds. */
uint32_t tl_schedule_count_held(tl_schedule *schedule);

/* Requests batches until `ahead` are pending, and the next again if a worker gave it back. */
void tl_schedule_request(tl_schedule *schedule, uint64_t ahead);

/* Requests each dead worker's batch again, or fails it once a sample has killed `attempts`. */
void tl_schedule_recover(tl_schedule *schedule, uint32_t attempts);

/* The state of the next batch's slot, or TL_SLOT_FREE if it has not been requested. */
uint32_t tl_schedule_next_state(const tl_schedule *schedule);

/* The slot of the next batch, which has been requested. */
size_t tl_schedule_next_slot(const tl_schedule *schedule);

/* Advances past the next batch, which is ready or has failed. */
void tl_schedule_take(tl_schedule *schedule);

#endif
