/* The consumer's side of padded and packed fields. */
#ifndef TL_SHM_LOADER_VARYING_H
#define TL_SHM_LOADER_VARYING_H

#include "shm/channel/slot.h"

/* Maps the varying fields of a batch that is ready, whose `buffer` and `sample_count` are set. The
 * lengths are copied and checked, so nothing in the segment can change a tensor's extent. Releasing
 * the slot then trims its region. */
tl_status tl_map_varying(tl_context *ctx, tl_slot *batch);

/* Backs that mapping with huge pages, which are cheaper to map again. Returns whether it could. */
bool tl_take_huge_pages(const tl_slot *batch);

#endif
