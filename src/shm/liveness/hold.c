/* Taking, sharing and finding holds. */
#include "shm/liveness/hold.h"

#include "core/memory.h"
#include "os/clock.h"
#include "os/witnessed_lock.h"

#include <errno.h>

/* A hold tries for a slot that has a released bit, and then for any. */
enum { RELEASED_SLOT_BITS = 12, TRIES_WITH_A_BIT = 64, TRIES = 1024 };

_Static_assert(TL_RELEASED_BYTES * 8 == 1 << RELEASED_SLOT_BITS, "a bit for each of those slots");

struct tl_hold {
    tl_record record;
    uint32_t slot;
    const char *first_base; /* identifies the handle whose descriptor took the lock */
    tl_held_file kept;      /* that handle's, once it has been released */
};

tl_hold *tl_hold_find(tl_runtime *runtime, const tl_shared_file *file) {
    return tl_record_find(runtime, file, TL_RECORD_HOLD);
}

static bool has_released_bit(size_t released_offset, uint32_t slot) {
    return released_offset != 0 && slot < 1U << RELEASED_SLOT_BITS;
}

static _Atomic uint8_t *released_byte(const tl_held_file *held, uint32_t slot) {
    return (_Atomic uint8_t *)(held->base + held->released_offset + slot / 8);
}

static int lock_a_free_slot(const tl_shared_file *file, tl_process_identity owner, uint32_t *slot) {
    uint64_t seed = (uint64_t)tl_os_now_ns() + ((uint64_t)owner.id << 32);
    int error = EAGAIN;
    for (uint32_t tried = 0; error == EAGAIN && tried < TRIES; tried++) {
        int bits = tried < TRIES_WITH_A_BIT ? RELEASED_SLOT_BITS : TL_LOCK_SLOT_BITS;
        *slot = TL_HOLDER_SLOTS.first + tl_scatter_number(seed + tried, bits);
        error = tl_os_lock_slot(file, *slot, owner);
    }
    return error;
}

tl_status tl_hold_take(tl_context *ctx, const char *name, const tl_held_file *held, tl_hold **out) {
    tl_hold *hold = tl_allocate(ctx, sizeof *hold);
    TL_TRY(tl_allocated(hold));
    *hold = (tl_hold){.first_base = held->base};
    int error = lock_a_free_slot(&held->file, tl_registry_identity(ctx->runtime), &hold->slot);
    if (error != 0) {
        tl_release(hold);
        TL_REQUIRE(ctx, error != EAGAIN, TL_ERR_LIMIT,
                   "%s is open in about %d processes, which is the limit", tl_quote(name).text,
                   TL_LOCK_SLOTS);
        return tl_fail_os(ctx, error, "cannot lock %s", tl_quote(name).text);
    }
    if (has_released_bit(held->released_offset, hold->slot)) {
        atomic_fetch_and(released_byte(held, hold->slot), ~(1U << hold->slot % 8));
    }
    tl_record_init(&hold->record, ctx->runtime, &held->file, TL_RECORD_HOLD);
    *out = hold;
    return TL_OK;
}

void tl_hold_share(tl_hold *hold) {
    tl_record_add(&hold->record);
}

/* The bit is set while the lock is still held, so that it cannot hide the slot's next hold. If
 * mprotect fails, a forked child can keep the name until this process ends. */
static void end(const tl_hold *hold) {
    const tl_held_file *held = &hold->kept;
    if (held->file.descriptor >= 0) {
        tl_os_unlock_slots(&held->file, (tl_lock_slots){hold->slot, 1});
    } else if (has_released_bit(held->released_offset, hold->slot) &&
               (!held->is_read_only || tl_os_shared_protect(held->base, held->bytes, false) == 0)) {
        atomic_fetch_or(released_byte(held, hold->slot), 1U << hold->slot % 8);
    }
}

bool tl_hold_release(tl_hold *hold, tl_held_file *held) {
    bool is_first = held->base == hold->first_base;
    if (is_first) {
        hold->kept = *held; /* published to the last handle by the release of the reference */
    }
    if (!tl_record_release(&hold->record)) {
        if (is_first) {
            *held = (tl_held_file){.file.descriptor = -1};
        }
        return false;
    }
    if (!tl_record_is_inherited(&hold->record)) {
        end(hold);
    }
    if (!is_first) {
        tl_os_shared_unmap(hold->kept.base, hold->kept.bytes);
        tl_os_shared_close(&hold->kept.file);
    }
    tl_release(hold);
    return true;
}

typedef struct released_bits {
    const tl_shared_file *file;
    size_t offset;
} released_bits;

static bool is_released(const void *user, uint32_t slot) {
    const released_bits *bits = user;
    uint8_t byte;
    return has_released_bit(bits->offset, slot) &&
           tl_os_shared_read(bits->file, bits->offset + slot / 8, &byte, 1) == 0 &&
           (byte >> slot % 8 & 1);
}

int tl_find_holder(const tl_shared_file *file, size_t released_offset, bool *found) {
    return tl_os_find_live_slot(file, TL_HOLDER_SLOTS, is_released,
                                &(released_bits){file, released_offset}, found);
}
