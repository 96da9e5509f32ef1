/* A context within a call, for work that is made of public calls, as loading and running a model
 * are. The user's context stays busy throughout, so another thread that enters it is refused, and
 * the work may allocate and fail between its calls. */
#ifndef TL_RUNNER_INNER_CONTEXT_H
#define TL_RUNNER_INNER_CONTEXT_H

#include "core/call.h"

/* Evaluates `work` outside any call, on an idle context that has the heap, threads, generator and
 * profile of `ctx`, which is inside one. A failure's message becomes that of `ctx`. */
typedef tl_status tl_work_fn(tl_context *ctx, void *user);
tl_status tl_with_inner_context(tl_context *ctx, tl_work_fn *work, void *user);

/* The message of `ctx`, without the name of the call that it starts with. */
const char *tl_error_cause(const tl_context *ctx);

/* Puts a node's name and operator before that cause. */
__attribute__((cold)) tl_status tl_blame_node(tl_context *ctx, tl_status status, const char *name,
                                              const char *type);

#endif
