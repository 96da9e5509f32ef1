/* One version of a board: a buffer's tensors, with metadata of their own. */
#ifndef TL_SHM_CHANNEL_VERSION_H
#define TL_SHM_CHANNEL_VERSION_H

#include "shm/control/board.h"
#include "shm/segment/segment.h"

static inline tl_version_record *tl_version_records(const tl_segment *board) {
    const tl_contents *contents = &board->layout.contents;
    tl_board_control *control = board->control;
    return (tl_version_record *)(control->words + contents->capacity + contents->extent);
}

/* Fails unless `bundle` has the board's tensors, and metadata that fits. */
tl_status tl_check_version(tl_context *ctx, const tl_segment *board, const tl_bundle *bundle);

/* Copies a checked bundle into a buffer that the caller owns, and that no reader has pinned. */
tl_status tl_write_version(tl_context *ctx, const tl_segment *board, const tl_bundle *bundle,
                           size_t buffer);

/* A bundle of a pinned buffer's tensors in `storage`, and a copy of its metadata. */
tl_status tl_read_version(tl_context *ctx, const tl_segment *board, size_t buffer,
                          tl_storage *storage, tl_bundle **out);

#endif
