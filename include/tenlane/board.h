/* The board: a versioned bundle in shared memory, which writers publish and readers use in
 * place. */
#ifndef TENLANE_BOARD_H
#define TENLANE_BOARD_H

#include "shared.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Holds the latest version of a set of tensors, such as a policy's weights. No reader sees a mix of
 * two versions, and no killed or stopped process blocks another. Any number of threads, and forked
 * children, may use one handle.
 */
typedef struct tl_board tl_board;

/**
 * Creates a board whose version 1 is a copy of `first`, which fixes the names, dtypes, shapes and
 * metadata of every version. Up to `readers` versions can be held at once, and up to `writers` can
 * be in the middle of being published. Each is from 1 to `TL_MAX_PARTICIPANTS`. A reader that takes
 * a new version before it releases the old one counts twice. The segment has room for
 * `readers + writers + 1` copies.
 */
tl_status tl_board_create(tl_context *ctx, const char *name, const tl_bundle *first,
                          uint32_t readers, uint32_t writers, const tl_shared_options *options,
                          tl_board **out);

/** Opens a board. */
tl_status tl_board_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_board **out);

/** Destroys the handle. The versions that were read through it stay valid. */
void tl_board_destroy(tl_board *board);

/**
 * Publishes a copy of `bundle`, which has the board's tensors in any order, and returns its version
 * number in `version`, which may be NULL. It never waits. Fails with `TL_ERR_LIMIT` if too many
 * writers are publishing at once.
 */
tl_status tl_board_publish(tl_context *ctx, tl_board *board, const tl_bundle *bundle,
                           uint64_t *version);

/**
 * Waits until the latest version number is above `after`. Returns that version with no copy, and
 * its number in `version`, which may be NULL. With `after` 0 it never waits.
 *
 * The version is pinned: it does not change while the bundle or any tensor that came from it is
 * alive. That does not hold for a copy inherited over `fork`, which the parent may release at any
 * time. Fails with `TL_ERR_TIMEOUT`, or with `TL_ERR_LIMIT` if too many versions are held.
 */
tl_status tl_board_read(tl_context *ctx, tl_board *board, uint64_t after, int64_t timeout_ns,
                        uint64_t *version, tl_bundle **out);

/** The number of the latest version, or 0 for NULL. */
uint64_t tl_board_version(const tl_board *board);

#ifdef __cplusplus
}
#endif

#endif
