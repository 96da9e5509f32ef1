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
 * Creates a board whose version 1 is a copy of `first`, which fixes the names, dtypes and shapes of
 * every version. Up to `readers` versions can be held at once, and up to `writers` can be in the
 * middle of being published. Each is from 1 to `TL_MAX_PARTICIPANTS`. A reader that takes a new
 * version before it releases the old one counts twice. The segment has room for
 * `readers + writers + 1` copies.
 *
 * Each version has its own metadata, of up to the option `metadata_bytes`. The default is twice the
 * size of the first's, plus 256 KiB, or plus an equal share of 4 MiB if there are over 16 copies.
 * An entry takes 20 bytes more than its key and text.
 */
tl_status tl_board_create(tl_context *ctx, const char *name, const tl_bundle *first,
                          uint32_t readers, uint32_t writers, const tl_shared_options *options,
                          tl_board **out);

/** Opens a board. */
tl_status tl_board_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_board **out);

/**
 * Destroys the handle. The versions that were read through it stay valid. It is not a death, so
 * readers keep waiting.
 */
void tl_board_destroy(tl_board *board);

/**
 * Makes the handle a publisher without publishing, so that readers learn of its death from now on.
 * A writer calls it right after creating or opening the board. Joining again does nothing. Fails
 * with `TL_ERR_LIMIT` if there are `TL_MAX_PARTICIPANTS` publishers.
 */
tl_status tl_board_join(tl_context *ctx, tl_board *board);

/**
 * Publishes a copy of `bundle`, which has the board's tensors in any order and any metadata, and
 * returns its version number in `version`, which may be NULL. It never waits. The handle is a
 * publisher from then on, of which there can be `TL_MAX_PARTICIPANTS`. Fails with `TL_ERR_CLOSED`,
 * or with `TL_ERR_LIMIT` if too many writers are publishing at once or the metadata is too large.
 */
tl_status tl_board_publish(tl_context *ctx, tl_board *board, const tl_bundle *bundle,
                           uint64_t *version);

/**
 * Makes the latest version the last, for every handle. It can still be read, but publishing and
 * waiting for a newer one fail with `TL_ERR_CLOSED`. Closing again does nothing.
 */
tl_status tl_board_close(tl_context *ctx, tl_board *board);

/**
 * Waits until the latest version number is above `after`. Returns that version with no copy, and
 * its number in `version`, which may be NULL. With `after` 0 it never waits.
 *
 * The version is pinned: it does not change while the bundle or any tensor that came from it is
 * alive. A forked child's copy pins nothing. Once the parent has let the version go and its memory
 * is reused, using that copy fails with `TL_ERR_FORKED`.
 *
 * Fails with `TL_ERR_LIMIT` if too many versions are held. If there is no such version, it fails
 * with `TL_ERR_TIMEOUT`, `TL_ERR_CANCELLED` or `TL_ERR_CLOSED`, or with `TL_ERR_PEER_DIED` from the
 * death of the last publisher until someone publishes or joins. Creating a board does neither.
 */
tl_status tl_board_read(tl_context *ctx, tl_board *board, uint64_t after, int64_t timeout_ns,
                        uint64_t *version, tl_bundle **out);

/** Waits as `tl_board_read` does, but pins and returns nothing. */
tl_status tl_board_wait(tl_context *ctx, tl_board *board, uint64_t after, int64_t timeout_ns);

/** The number of the latest version, or 0 for NULL. */
uint64_t tl_board_version(const tl_board *board);

#ifdef __cplusplus
}
#endif

#endif
