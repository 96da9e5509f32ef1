/* Concurrent scenarios that need no Criterion. Each fails through CHECK. */
#ifndef TESTS_PROBLEMS_SCENARIOS_H
#define TESTS_PROBLEMS_SCENARIOS_H

#include "support/sharing.h"

/* Opens the shared tensor "target", and zeroes it with the context's two threads. */
void zero_target(tl_context *context);

/* Multiplies matrices on two threads of a context of its own, until `*stop` is set. */
void multiply_until(const _Atomic bool *stop, _Atomic int *products);

/* These use threads and no processes. */
void results_do_not_depend_on_other_threads(void);
void isolated_runtimes_see_only_their_own_weights(void);
void threads_start_and_stop_runtimes_at_once(void);
void threads_keep_their_own_settings(void);
void threads_share_every_structure(void);

#endif
