/* The regions of a loader's file that hold varying fields. */
#include "shm/loader/region.h"

#include "os/allocator.h"

/* The limit keeps a damaged size in range. */
uint64_t tl_region_bytes(uint64_t bytes) {
    uint64_t room = TL_SMALLEST_REGION;
    while (room < bytes && room < TL_MAX_VARYING_BYTES) {
        room *= 2;
    }
    return room;
}

/* The regions of one size are side by side, after all the smaller ones. */
uint64_t tl_region_offset(const tl_segment *segment, size_t slot, uint64_t bytes) {
    uint64_t room = tl_region_bytes(bytes),
             first = tl_round_up(segment->layout.bytes, TL_SMALLEST_REGION);
    first += segment->layout.buffer_count * (room - TL_SMALLEST_REGION);
    return (room >= TL_HUGE_PAGE ? tl_round_up(first, TL_HUGE_PAGE) : first) + slot * room;
}

static _Atomic uint64_t *stored_bytes(const tl_segment *segment, size_t slot) {
    return &((tl_loader_control *)segment->control)->records[slot].varying_bytes;
}

static uint64_t present_region(const tl_segment *segment, size_t slot) {
    return tl_region_bytes(atomic_load(stored_bytes(segment, slot)));
}

/* The size is cleared last, so that the next owner frees what a killed one did not. */
void tl_region_free(const tl_segment *segment, size_t slot) {
    uint64_t room = present_region(segment, slot);
    if (room > TL_SMALLEST_REGION) {
        tl_os_shared_discard(&segment->mapping.file, tl_region_offset(segment, slot, room), room);
        atomic_store(stored_bytes(segment, slot), 0);
    }
}

void tl_region_free_all(const tl_segment *segment, size_t slot) {
    tl_region_free(segment, slot);
    tl_os_shared_discard(&segment->mapping.file, tl_region_offset(segment, slot, 0),
                         TL_SMALLEST_REGION);
}

void tl_region_trim(const tl_segment *segment, size_t slot) {
    const tl_loader_control *control = segment->control;
    if (present_region(segment, slot) > atomic_load(&control->kept_region)) {
        tl_region_free(segment, slot);
    }
}

bool tl_region_reuse(const tl_segment *segment, size_t slot, uint64_t bytes) {
    bool is_same = present_region(segment, slot) == tl_region_bytes(bytes);
    if (!is_same) {
        tl_region_free(segment, slot);
    }
    atomic_store(stored_bytes(segment, slot), bytes);
    return is_same;
}

size_t tl_step_bytes(const tl_field *field) {
    return (size_t)tl_shape_count(field->shape + 1, field->rank - 1) *
           tl_element_size(field->dtype);
}

size_t tl_lengths_bytes(const tl_contents *contents, size_t rows) {
    return tl_size_product(tl_count_varying(contents), rows * sizeof(int64_t));
}

size_t tl_elements_bytes(const tl_field *field, size_t rows, size_t longest, size_t total) {
    size_t steps = field->shape[0] == TL_PADDED ? tl_size_product(rows, longest) : total;
    return tl_size_product(steps, tl_step_bytes(field));
}
