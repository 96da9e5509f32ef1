/* What precedes and follows each call of a user's function. Call these outside any TL_CALL. They
 * return the cause of a failure, or NULL. */
#ifndef TL_SHM_LOADER_CALLBACK_H
#define TL_SHM_LOADER_CALLBACK_H

#include "shm/loader/sampling.h"
#include "tenlane/random.h"

/* Seeds the context, and clears the message. */
static inline const char *tl_before_callback(tl_context *ctx, const tl_sampler *sampler,
                                             uint64_t epoch, uint64_t stream, tl_error *error) {
    error->message[0] = '\0';
    return tl_context_seed(ctx, tl_epoch_seed(sampler, epoch), stream) == TL_OK
               ? NULL
               : "another thread is inside the worker's context";
}

static inline const char *tl_after_callback(const tl_context *ctx, tl_status status,
                                            tl_error *error) {
    if (status == TL_OK) {
        return NULL;
    }
    error->message[sizeof error->message - 1] = '\0';
    const char *cause = error->message[0] != '\0' ? error->message : tl_context_error(ctx);
    return cause[0] != '\0' ? cause : tl_status_name(status);
}

#endif
