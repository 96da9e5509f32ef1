/* Which worker reads which shard of a stream. A running worker has a seat, a word with its member
 * id, and shard `s` belongs to seat `s % seat_count`. If that is empty, it goes to another.
 *
 * Seats only save work: any worker can load any batch, by opening its shard and skipping to it. */
#ifndef TL_SHM_LOADER_SEATS_H
#define TL_SHM_LOADER_SEATS_H

#include "shm/loader/extras.h"

#define TL_NO_SEAT SIZE_MAX

/* Takes an empty seat, or returns TL_NO_SEAT. */
size_t tl_take_seat(const tl_loader_extras *extras, uint64_t member_id);

/* Both wake the workers, who take over the shards. */
void tl_leave_seat(const tl_segment *segment, const tl_loader_extras *extras, size_t seat);
void tl_empty_seats_of_dead(const tl_segment *segment, const tl_loader_extras *extras);

typedef struct tl_batch_request {
    size_t slot; /* the number of slots if there is none */
    uint64_t state, batch;
    bool is_adopted; /* its shard is another seat's, whose worker must be woken once it is loaded */
} tl_batch_request;

/* The request that this seat is to load first. With no seats, every request is the caller's. */
tl_batch_request tl_find_request(const tl_segment *segment, const tl_loader_extras *extras,
                                 size_t shards, size_t seat);

#endif
