/* The arithmetic of an all-reduce. */
#ifndef TL_SHM_GROUP_COMBINE_H
#define TL_SHM_GROUP_COMBINE_H

#include "shm/group/agreement.h"

/* Replaces a piece by the reduction of the ranks' elements, in rank order. They are in the incoming
 * payloads. If `is_split`, this rank's are still in the piece instead, and the result replaces the
 * other ranks' elements as well. */
void tl_combine_piece(const tl_collective *call, tl_stream_piece piece, bool is_split);

#endif
