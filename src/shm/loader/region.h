/* Where a batch's padded and packed fields are: past the mapped part of the loader's file, which is
 * sparse there. Each slot has a region for each power of two, so processes need not agree on an
 * allocation. A batch is in the smallest one that holds it, and takes only the pages that it needs.
 *
 * It has each varying field's lengths, and then each one's elements, all aligned as tensors are. */
#ifndef TL_SHM_LOADER_REGION_H
#define TL_SHM_LOADER_REGION_H

#include "shm/control/loader.h"
#include "shm/segment/segment.h"

#define TL_MAX_VARYING_BYTES (UINT64_C(1) << 40)

/* The file offset of a slot's region for a batch of `bytes`, which are within that limit. */
uint64_t tl_region_offset(const tl_segment *segment, size_t slot, uint64_t bytes);

/* The size of that region. */
uint64_t tl_region_bytes(uint64_t bytes);

/* Both free the pages of the slot's region, unless it is the smallest. Only the slot's owner may.
 * The second also spares one of up to `kept_region`, since new pages cost far more than a copy. */
void tl_region_free(const tl_segment *segment, size_t slot);
void tl_region_trim(const tl_segment *segment, size_t slot);

/* The first, and the smallest region too. */
void tl_region_free_all(const tl_segment *segment, size_t slot);

/* Notes that the slot is to hold `bytes`. Returns whether it keeps its region, or has freed it. */
bool tl_region_reuse(const tl_segment *segment, size_t slot, uint64_t bytes);

/* The bytes of one step along a varying field's first axis. */
size_t tl_step_bytes(const tl_field *field);

/* The bytes of the lengths, and of one field's elements, before alignment. They saturate. */
size_t tl_lengths_bytes(const tl_contents *contents, size_t rows);
size_t tl_elements_bytes(const tl_field *field, size_t rows, size_t longest, size_t total);

#endif
