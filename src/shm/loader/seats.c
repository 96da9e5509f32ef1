/* Dividing a stream's shards among the workers that are running. */
#include "shm/loader/seats.h"

#include "shm/segment/member.h"
#include "shm/segment/wait.h"
#include "tenlane/loader.h"

/* No signal is needed, because shards move only to the taker. */
size_t tl_take_seat(const tl_loader_extras *extras, uint64_t member_id) {
    for (size_t seat = 0; seat < extras->seat_count; seat++) {
        if (atomic_compare_exchange_strong(&extras->seats[seat], &(uint64_t){0},
                                           tl_word_of(member_id, 0))) {
            return seat;
        }
    }
    return TL_NO_SEAT;
}

static void wake_workers(const tl_segment *segment) {
    tl_event_signal(&((tl_loader_control *)segment->control)->wanted);
}

void tl_leave_seat(const tl_segment *segment, const tl_loader_extras *extras, size_t seat) {
    if (seat != TL_NO_SEAT) {
        atomic_store(&extras->seats[seat], 0);
        wake_workers(segment);
    }
}

void tl_empty_seats_of_dead(const tl_segment *segment, const tl_loader_extras *extras) {
    for (size_t seat = 0; seat < extras->seat_count; seat++) {
        uint64_t seen = atomic_load(&extras->seats[seat]);
        if (seen != 0 && tl_replace_if_dead(&segment->mapping, &extras->seats[seat], seen, 0)) {
            wake_workers(segment);
        }
    }
}

typedef enum { OWN, ADOPTED, ANOTHERS } ownership;

/* The shards of an empty seat start their searches at different seats, and so are spread out. */
static ownership ownership_of(const tl_loader_extras *extras, size_t shard, size_t seat) {
    size_t count = extras->seat_count;
    if (count == 0 || shard % count == seat) {
        return OWN;
    }
    if (atomic_load(&extras->seats[shard % count]) != 0) {
        return ANOTHERS;
    }
    size_t other = (shard + shard / count + 1) % count;
    while (other != seat && atomic_load(&extras->seats[other]) == 0) {
        other = (other + 1) % count;
    }
    return other == seat ? ADOPTED : ANOTHERS;
}

typedef struct search {
    const tl_loader_control *control;
    const tl_loader_extras *extras;
    size_t slots, shards, seat;
    uint64_t passed_over[TL_MAX_SHARDS / 64]; /* a bit for each shard */
} search;

/* The earliest batch comes first, so that a reader only moves forward. A worker's own shards come
 * before those of an empty seat, whose worker may be about to start. */
static tl_batch_request scan(const search *job) {
    tl_batch_request found = {.slot = job->slots};
    ownership best = ANOTHERS;
    for (size_t slot = 0; slot < job->slots; slot++) {
        uint64_t state = atomic_load(&job->control->records[slot].state);
        uint64_t batch = atomic_load(&job->control->records[slot].batch);
        size_t shard = batch % job->shards;
        if (tl_word_tag(state) != TL_SLOT_WANTED ||
            job->passed_over[shard / 64] >> shard % 64 & 1) {
            continue;
        }
        ownership whose = ownership_of(job->extras, shard, job->seat);
        if (whose < best || (whose == best && batch < found.batch)) {
            found = (tl_batch_request){slot, state, batch, whose == ADOPTED};
            best = whose;
        }
    }
    return found;
}

static bool is_being_read(const search *job, size_t shard) {
    for (size_t slot = 0; slot < job->slots; slot++) {
        const tl_batch_record *record = &job->control->records[slot];
        if (tl_word_tag(atomic_load(&record->state)) == TL_SLOT_WRITING &&
            atomic_load(&record->batch) % job->shards == shard &&
            !atomic_load(&record->cancelled)) {
            return true;
        }
    }
    return false;
}

/* A scan can miss one new request and see a later one, but only if the tail moves meanwhile. A
 * shard that changes hands waits for its batch in progress, which may have a fatal item. */
tl_batch_request tl_find_request(const tl_segment *segment, const tl_loader_extras *extras,
                                 size_t shards, size_t seat) {
    search job = {segment->control, extras, segment->layout.buffer_count, shards, seat, {0}};
    for (;;) {
        uint64_t tail = atomic_load(&job.control->tail);
        tl_batch_request found = scan(&job);
        size_t shard = found.batch % shards;
        if (found.slot < job.slots && is_being_read(&job, shard)) {
            job.passed_over[shard / 64] |= UINT64_C(1) << shard % 64;
        } else if (atomic_load(&job.control->tail) == tail) {
            return found;
        }
    }
}
