/* The end of a loader's control block, which it has only for padding, a stream or an order. */
#ifndef TL_SHM_LOADER_EXTRAS_H
#define TL_SHM_LOADER_EXTRAS_H

#include "shm/control/loader.h"
#include "shm/segment/segment.h"

/* Each is NULL if the loader has none. */
typedef struct tl_loader_extras {
    uint64_t *pad_values; /* for each field, an element in the first bytes; if any field varies */
    tl_word *seats;       /* see seats.h */
    tl_batch_row *rows;   /* for each slot, a whole batch's */
    size_t seat_count;
} tl_loader_extras;

size_t tl_extras_bytes(const tl_sampling *settings, const tl_contents *contents);

/* The segment's `metadata_bytes` must be tl_extras_bytes. */
tl_loader_extras tl_extras_of(const tl_sampling *settings, const tl_segment *segment);

#endif
