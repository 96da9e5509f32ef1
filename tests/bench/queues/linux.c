/* The kernel's queues. The variant `pipe` is one pipe, in which small writes are atomic, and `mq`
 * is a POSIX message queue. */
#include "../server.h"
#include "many.h"

#include <fcntl.h>
#include <mqueue.h>
#include <stdio.h>
#include <unistd.h>

/* The most messages that a user without privileges may have in a queue, by default. */
enum { UNPRIVILEGED_SLOTS = 10 };

static bool is_pipe;
static int ends[2];
static mqd_t queue;

static bool create_message_queue(size_t bytes, size_t slots) {
    char name[32];
    snprintf(name, sizeof name, "/tenlane-bench-%d", getpid());
    struct mq_attr size = {.mq_maxmsg = (long)slots, .mq_msgsize = (long)bytes};
    queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &size);
    return queue >= 0 && mq_unlink(name) == 0;
}

bool create_queue(const char *variant, size_t bytes, size_t slots) {
    is_pipe = same(variant, "pipe");
    if (is_pipe) {
        return pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, (int)(bytes * slots)) > 0;
    }
    return create_message_queue(bytes, slots) || create_message_queue(bytes, UNPRIVILEGED_SLOTS);
}

bool send_message(const void *message, size_t bytes) {
    return is_pipe ? write(ends[1], message, bytes) == (ssize_t)bytes
                   : mq_send(queue, message, bytes, 0) == 0;
}

bool receive_message(void *message, size_t bytes) {
    return (is_pipe ? read(ends[0], message, bytes) : mq_receive(queue, message, bytes, NULL)) ==
           (ssize_t)bytes;
}
