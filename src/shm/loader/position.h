/* A loader's saved position: the settings that it records, and whether it fits another loader. */
#ifndef TL_SHM_LOADER_POSITION_H
#define TL_SHM_LOADER_POSITION_H

#include "tenlane/loader.h"

/* Copies a user's position, and fails unless it has the settings of `own`. The order is left to the
 * caller, because it depends on the epoch. */
tl_status tl_read_position(tl_context *ctx, const tl_loader_position *given,
                           const tl_loader_position *own, tl_loader_position *position);

/* Fills in a user's position, whose `size` is set. */
tl_status tl_write_position(tl_context *ctx, tl_loader_position own, tl_loader_position *position);

#endif
