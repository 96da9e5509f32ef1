/* The inside of a slot, which queues and loaders share. */
#ifndef TL_SHM_CHANNEL_SLOT_H
#define TL_SHM_CHANNEL_SLOT_H

#include "shm/sync/guard.h"

typedef enum {
    TL_FORM_RESERVED,
    TL_FORM_COMMITTED,
    TL_FORM_POPPED,
    TL_FORM_BATCH,
    TL_FORM_SAMPLE, /* one row of a batch, lent to a tl_sample_fn */
} tl_slot_form;

/* The storage owns the slot, so that it is given back only with the last tensor on it. */
struct tl_slot {
    tl_guard guard;
    tl_tensor *anchor; /* the handle's own reference to the storage */
    tl_slot_form form;
    size_t buffer, row, sample_count;
    int64_t indices[];
};

/* A slot that holds nothing yet, with room for `indices`. It is destroyed if the call fails. */
tl_status tl_slot_new(tl_context *ctx, tl_segment *segment, tl_slot_form form, size_t indices,
                      tl_slot **slot);

void tl_zero_slot(const tl_slot *slot);

/* The tensors from the slot that are alive. */
size_t tl_slot_tensors_alive(const tl_slot *slot);

/* Checks fields from the user, and puts them in `*contents`. */
tl_status tl_contents_of_fields(tl_context *ctx, const tl_field *fields, size_t field_count,
                                tl_contents *contents);

/* A note holds an error's text. Reading it copies it out and terminates it. */
typedef struct tl_note {
    char text[TL_NOTE_LENGTH + 1];
} tl_note;

void tl_write_note(char *note, const char *text);
tl_note tl_read_note(const char *note);

#endif
