/* The plainest way to send a tensor to another process and back: two pipes. */
#include "../server.h"

#include <unistd.h>

static array sent, received;
static int there[2], back[2];

static bool receive(int from) {
    for (size_t done = 0; done < received.bytes;) {
        ssize_t count = read(from, (char *)received.data + done, received.bytes - done);
        if (count <= 0) {
            return false;
        }
        done += count;
    }
    return true;
}

static bool transmit(int to, const array *message) {
    return write(to, message->data, message->bytes) == (ssize_t)message->bytes;
}

void prepare(const request *asked) {
    sent = read_tensor(asked, "inputs", "x");
    received = new_result(sent.count);
    pid_t child = pipe(there) || pipe(back) ? -1 : fork();
    if (child < 0) {
        fail("pipe", "cannot start the other process");
    }
    close(child ? back[1] : there[1]);
    if (child == 0) {
        while (receive(there[0]) && transmit(back[1], &received)) {
        }
        _exit(0);
    }
}

void run(void) {
    if (!transmit(there[1], &sent) || !receive(back[0])) {
        fail("pipe", "the other process has gone");
    }
}

array finish(void) {
    return received;
}
