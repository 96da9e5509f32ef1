/* The end of a loader's control block: pad values, then seats, then rows. */
#include "shm/loader/extras.h"

typedef struct counts {
    size_t pad_values, seats, rows;
} counts;

static counts count_extras(const tl_sampling *settings, const tl_contents *contents) {
    return (counts){tl_count_varying(contents) > 0 ? contents->field_count : 0,
                    tl_min_size(settings->workers, settings->shards),
                    settings->is_ordered ? (size_t)contents->capacity * contents->extent : 0};
}

size_t tl_extras_bytes(const tl_sampling *settings, const tl_contents *contents) {
    counts has = count_extras(settings, contents);
    return (has.pad_values + has.seats) * sizeof(uint64_t) + has.rows * sizeof(tl_batch_row);
}

tl_loader_extras tl_extras_of(const tl_sampling *settings, const tl_segment *segment) {
    const tl_contents *contents = &segment->layout.contents;
    counts has = count_extras(settings, contents);
    uint64_t *first =
        (uint64_t *)((char *)segment->control + tl_loader_control_bytes(contents->capacity));
    return (tl_loader_extras){
        .pad_values = has.pad_values > 0 ? first : NULL,
        .seats = has.seats > 0 ? (tl_word *)(first + has.pad_values) : NULL,
        .rows = has.rows > 0 ? (tl_batch_row *)(first + has.pad_values + has.seats) : NULL,
        .seat_count = has.seats};
}
