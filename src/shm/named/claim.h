/* Taking turns at building a file for one name, so that racing callers need room for only one. */
#ifndef TL_SHM_NAMED_CLAIM_H
#define TL_SHM_NAMED_CLAIM_H

#include "os/claim.h"
#include "shm/segment/name.h"

/* A creator may have to migrate while it has its claim, so the two are separate. */
typedef enum { TL_CLAIM_TO_CREATE, TL_CLAIM_TO_MIGRATE } tl_claim_purpose;

/* An empty claim, which is released when the call ends. */
tl_status tl_claim_new(tl_context *ctx, tl_claim **out);

/* Waits until no other live process or thread has the claim. It fails only by timeout or
 * cancellation: where the directory allows no claim, the caller goes on without one. A `timeout_ns`
 * of zero is no limit. */
tl_status tl_claim_name(tl_context *ctx, tl_claim *claim, tl_claim_purpose purpose,
                        const tl_path *path, const char *name, int64_t timeout_ns);

#endif
