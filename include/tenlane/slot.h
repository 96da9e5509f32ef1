/* Slots: sets of named tensors in shared memory that one owner at a time uses in place. */
#ifndef TENLANE_SLOT_H
#define TENLANE_SLOT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The maximum number of slots in a queue or loader. */
#define TL_MAX_SLOTS 65536

/**
 * As the first size of a loader's field, these say that each sample has its own length along that
 * axis. A padded batch is `[samples, longest, ...]`. A packed one is `[total, ...]`, with its
 * samples end to end.
 */
#define TL_PADDED (-1)
/** See `TL_PADDED`. */
#define TL_PACKED (-2)

/**
 * Describes one tensor of a slot or segment. It is passed in arrays, so it will never gain members.
 */
typedef struct tl_field {
    /** The tensor's name, in UTF-8. */
    const char *name;
    /** The type of its elements. */
    tl_dtype dtype;
    /** The number of its axes. */
    uint32_t rank;
    /** The size of each of the first `rank` axes, and then zeros. */
    int64_t shape[TL_MAX_RANK];
} tl_field;

/**
 * A message of a queue, or a batch or sample of a loader. Its owner has exclusive access for as
 * long as the handle or any tensor that came from it is alive. A forked child's copy holds nothing:
 * once the parent has let the slot go, using its tensors fails with `TL_ERR_FORKED`. One thread at
 * a time may use a slot.
 */
typedef struct tl_slot tl_slot;

/**
 * Destroys the handle. The slot is released for reuse once its tensors are destroyed too. A slot
 * that was reserved and never committed sends nothing, and a popped message is finished.
 */
void tl_slot_destroy(tl_slot *slot);

/** A writable, contiguous view of a field, with no copy. Fails with `TL_ERR_NOT_FOUND`. */
tl_status tl_slot_get(tl_context *ctx, const tl_slot *slot, const char *name, tl_tensor **out);

/**
 * The same for field `index`, but the view does not keep the slot, or stop it from being committed.
 * Once the slot is committed, put back or destroyed, the view and those made from it can only be
 * destroyed. It is for bindings whose language enforces that.
 */
tl_status tl_slot_borrow(tl_context *ctx, const tl_slot *slot, size_t index, tl_tensor **out);

/** The number of fields. */
size_t tl_slot_field_count(const tl_slot *slot);

/**
 * Field `index` as it was declared to the queue or loader, or NULL past the end. Valid until the
 * slot is destroyed.
 */
const tl_field *tl_slot_field(const tl_slot *slot, size_t index);

/**
 * The number of samples in a loader's batch, which is the first size of its tensors unless they are
 * packed. It is 1 for the slot that a `tl_sample_fn` gets, and 0 for a queue's.
 */
size_t tl_slot_sample_count(const tl_slot *slot);

/** The dataset index of each sample in a loader's batch. Valid until the slot is destroyed. */
const int64_t *tl_slot_indices(const tl_slot *slot);

/**
 * In a `tl_sample_fn`, gives a padded or packed field its length, once. `tl_slot_get` then gives
 * that many zeroed steps. Until then the length is 0.
 */
tl_status tl_slot_set_length(tl_context *ctx, tl_slot *sample, const char *name, int64_t length);

/**
 * The length of each sample in a batch's padded or packed field, or NULL if it has no such field.
 * Valid until the slot is destroyed.
 */
const int64_t *tl_slot_lengths(const tl_slot *batch, const char *name);

/**
 * The same for the running sums of the lengths, from 0, of which there is one more. Sample `i` of a
 * packed field has the steps from `offsets[i]` up to `offsets[i + 1]`.
 */
const int64_t *tl_slot_offsets(const tl_slot *batch, const char *name);

#ifdef __cplusplus
}
#endif

#endif
