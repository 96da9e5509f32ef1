/* The first round of a collective call, in which the ranks find out whether they were all called in
 * the same way. Each reads every request, so all come to the same verdict. */
#ifndef TL_SHM_GROUP_AGREEMENT_H
#define TL_SHM_GROUP_AGREEMENT_H

#include "shm/group/round.h"
#include "shm/group/stream.h"

#include <string.h>

enum { TL_GROUP_BARRIER = 1, TL_GROUP_ALL_REDUCE, TL_GROUP_BROADCAST, TL_GROUP_ALL_GATHER };

typedef struct tl_collective {
    tl_group *group;
    uint32_t kind, parameter;
    int64_t timeout_ns;
    tl_byte_stream stream;
} tl_collective;

/* `*is_uniform` says whether the ranks also have the same axis orders, instruction set and
 * floating-point mode. The round carries what the caller has put in its outgoing payload. */
tl_status tl_agree(tl_context *ctx, const tl_collective *call, bool *is_uniform);

/* In place of tl_agree, for a call that has failed with `status`: makes the others' calls fail
 * too. It returns `status`, and keeps the message. But if it gives up waiting, the others' calls
 * are still to be matched, so it returns the timeout or the cancellation. */
tl_status tl_refuse(tl_context *ctx, const tl_collective *call, tl_status status);

/* The message of an error of the current call, after the operation's name. */
static inline const char *tl_cause_in(const tl_context *ctx, const tl_error *error) {
    return error->message + strlen(ctx->frame->operation) + strlen(": ");
}

#endif
