/* peer COMMAND KIND NAME: a process of release 1.0.0, in the namespace "test" of ./segments. It
 * runs the command, stops itself while it has the handle, and then exits with the command's status.
 */
#include "support/any_kind.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>

/* Leaves a queue that is closed, with one message, one slot half written and one being read. */
static tl_status use_queue(tl_context *ctx, tl_queue *queue) {
    tl_slot *slot;
    tl_status status = tl_queue_pop(ctx, queue, 0, &slot);
    if (status == TL_OK && tl_queue_pop(ctx, queue, 0, &slot) == TL_ERR_WORKER_FAILED) {
        status = tl_queue_reserve(ctx, queue, 0, &slot);
    }
    return status != TL_OK ? status : tl_queue_close(ctx, queue);
}

static tl_status run(tl_context *ctx, const char *command, tl_segment_kind kind, const char *name,
                     any_handle *handle) {
    if (strcmp(command, "sweep") == 0) {
        return tl_shared_sweep(ctx, TL_ALL_NAMESPACES, &(tl_listing *){NULL});
    }
    if (strcmp(command, "create") == 0 || strcmp(command, "create-or-open") == 0) {
        return create_any(ctx, kind, name, strchr(command, '-') ? TL_SHARED_OR_OPEN : 0, handle);
    }
    if (strcmp(command, "open-stepwise") == 0) { /* as begin_steps in support/steps.h */
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        raise(SIGSTOP);
    }
    tl_status status = open_any(ctx, kind, name, handle);
    return status == TL_OK && strcmp(command, "use") == 0 ? use_queue(ctx, handle->queue) : status;
}

int main(int count, char **arguments) {
    tl_runtime_options options = {
        .size = sizeof options, .shared_directory = "segments", .shared_namespace = "test"};
    tl_runtime *runtime;
    tl_context *ctx;
    any_handle handle = {0};
    if (count != 4 || tl_runtime_create(&options, NULL, &runtime) != TL_OK ||
        tl_context_create(runtime, NULL, NULL, &ctx) != TL_OK) {
        return 100;
    }
    tl_segment_kind kind = (tl_segment_kind)strtoul(arguments[2], NULL, 10);
    tl_status status = run(ctx, arguments[1], kind, arguments[3], &handle);
    raise(SIGSTOP);
    close_any(&handle);
    return (int)status;
}
