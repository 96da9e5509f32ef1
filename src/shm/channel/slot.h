/* The tl_slot handle, which queues and loaders share: exclusive use of one buffer of a segment. */
#ifndef TL_SHM_CHANNEL_SLOT_H
#define TL_SHM_CHANNEL_SLOT_H

#include "shm/control/slot.h"
#include "shm/sync/guard.h"

typedef enum {
    TL_FORM_RESERVED,
    TL_FORM_POPPED,
    TL_FORM_SENT, /* committed or put back */
    TL_FORM_BATCH,
    TL_FORM_SAMPLE, /* one row of a batch, lent to a tl_sample_fn */
} tl_slot_form;

/* Where a slot has a loader's padded or packed field. `steps` is the size of the varying axis. */
typedef struct tl_varying_view {
    char *data;
    int64_t steps;
} tl_varying_view;

/* The storage owns the slot, so the buffer is released only with the last tensor that views it. */
struct tl_slot {
    tl_guard guard;
    tl_tensor *storage_ref; /* the handle's reference to the storage */
    tl_slot_form form;
    uint32_t attempts;       /* this and the next two are for a popped message */
    _Atomic uint32_t backup; /* whether its contents must be saved before a write */
    bool is_rejected;
    size_t buffer, row, sample_count;
    tl_varying_view *varying; /* for each field, or NULL if none varies */
    int64_t indices[];
};

/* A slot that owns no buffer yet, with room for `indices` sample indices. It is destroyed if the
 * call fails. */
tl_status tl_slot_new(tl_context *ctx, tl_segment *segment, tl_slot_form form, size_t indices,
                      tl_slot **slot);

/* The index of a field, or the number of fields if none has that name. */
size_t tl_find_field(const tl_slot *slot, const char *name);

/* The same, but fails if there is none, or if the slot can no longer be used. */
tl_status tl_require_field(tl_context *ctx, const tl_slot *slot, const char *name, size_t *field);

/* For a reserved slot or a sample. */
void tl_zero_slot(const tl_slot *slot);

/* The number of live tensors that view the slot. */
size_t tl_slot_tensors_alive(const tl_slot *slot);

/* A slot's error text, copied out of the segment and NUL-terminated. */
typedef struct tl_error_text {
    char text[TL_ERROR_TEXT_LENGTH + 1];
} tl_error_text;

void tl_write_error_text(char *stored, const char *text);
tl_error_text tl_read_error_text(const char *stored);

#endif
