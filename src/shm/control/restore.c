/* Restoring a migrated mutex, semaphore, barrier or board. */
#include "shm/control/restore.h"

#include "shm/control/barrier.h"
#include "shm/control/board.h"
#include "shm/control/mutex.h"
#include "shm/control/semaphore.h"

_Static_assert(sizeof(tl_mutex_control) <= 64 && offsetof(tl_mutex_control, owner) == 0,
               "a shared tensor of format 1 is migrated in place");

void tl_mutex_restore(void *block, bool holder_died) {
    tl_mutex_control *control = block;
    atomic_store(&control->owner, holder_died ? tl_word_of(TL_DEAD_MEMBER, 0) : 0);
}

void tl_semaphore_restore(void *block, uint32_t limit, uint32_t permits) {
    (void)limit;
    tl_semaphore_control *control = block;
    for (uint32_t index = 0; index < permits; index++) {
        atomic_store(&control->permits[index], TL_PERMIT_EXISTS);
    }
}

void tl_barrier_restore(void *block, uint32_t parties, bool broken) {
    (void)parties;
    tl_barrier_control *control = block;
    atomic_store(&control->state, broken ? TL_BARRIER_BROKEN : 0);
}

void tl_board_restore(void *block, const tl_restored_board *state) {
    tl_board_control *control = block;
    atomic_store(&control->current, tl_word_of(state->version, state->buffer));
}
