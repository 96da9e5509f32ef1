/* The spawned child that zeroes the tensor "target", given its directory and namespace. */
#include "unit/problems/plain/scenarios.h"

int main(int count, char **arguments) {
    CHECK(count == 3);
    tl_context *context = context_in(arguments[1], arguments[2]);
    CHECK_OK(context, tl_context_set_threads(context, 2));
    zero_target(context);
    tl_context_destroy(context);
    return 0;
}
