/* A worker's side of padded and packed fields. It keeps each sample's steps in private memory until
 * the batch's size is known, and then writes them to the file, where a lack of space is an error
 * and not a signal. */
#ifndef TL_SHM_LOADER_COLLATE_H
#define TL_SHM_LOADER_COLLATE_H

#include "shm/channel/slot.h"

/* Gives a new sample's slot what it needs for varying fields, and ends with it. */
tl_status tl_collation_attach(tl_context *ctx, tl_slot *sample);

/* The rest are only for a slot that has that. This one makes every length 0, for the next row. */
void tl_collation_begin_row(tl_slot *sample);

/* Writes the first `rows` samples to the slot's region. Returns 0 or an errno. */
int tl_collate(tl_slot *sample, size_t rows, const uint64_t *pad_values);

/* Frees the samples, unless a tensor still views one. */
void tl_collation_clear(tl_slot *sample);

#endif
