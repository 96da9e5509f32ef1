/* With no argument, runs the scenarios that use only threads. With a directory and a namespace,
 * it is the spawned child that zeroes the tensor "target" there. */
#include "problems/plain/scenarios.h"

int main(int count, char **arguments) {
    if (count == 3) {
        tl_context *context = context_in(arguments[1], arguments[2]);
        CHECK_OK(context, tl_context_set_threads(context, 2));
        zero_target(context);
        tl_context_destroy(context);
        return 0;
    }
    results_do_not_depend_on_other_threads();
    isolated_runtimes_see_only_their_own_weights();
    threads_start_and_stop_runtimes_at_once();
    threads_keep_their_own_settings();
    threads_share_every_structure();
    return 0;
}
