/* participants COST COUNT: prints the CPU seconds that one use of shared memory takes, over all of
 * its processes, with that many slots, handles or processes. measurements.py compares two counts.
 */
#include "support/sharing.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { MOST = 10000, MESSAGES = 500 };

/* By then a waiter's sleeps have reached their full length. */
#define SETTLING_NS (400 * MILLISECONDS)

static const tl_field small_field = {.name = "x", .dtype = TL_I64};

static tl_context *ctx;
static int count;
static pid_t children[MOST];
static struct { _Atomic int64_t ready, received, spent; } * shared;

static int64_t cpu_ns_of(pid_t process) {
    clockid_t clock = CLOCK_THREAD_CPUTIME_ID;
    struct timespec used;
    CHECK(process == 0 || clock_getcpuclockid(process, &clock) == 0);
    CHECK(clock_gettime(clock, &used) == 0);
    return used.tv_sec * SECONDS + used.tv_nsec;
}

static int64_t cpu_ns_of_children(void) {
    int64_t total = 0;
    for (int index = 0; index < count; index++) {
        total += cpu_ns_of(children[index]);
    }
    return total;
}

static void await_count(const _Atomic int64_t *counter, int64_t wanted) {
    for (int64_t start = now_ns(); *counter < wanted; sleep_ns(MILLISECONDS / 10)) {
        CHECK(now_ns() - start < PATIENCE);
    }
}

/* One at a time. Each must count itself as ready. */
static void start_children(child_fn *body) {
    for (int index = 0; index < count; index++) {
        children[index] = fork_child(body, NULL);
        await_count(&shared->ready, index + 1);
    }
}

static tl_queue *new_queue(uint32_t slots) {
    tl_queue *queue;
    CHECK_OK(ctx, tl_queue_create(ctx, "name", &small_field, 1, slots, NULL, &queue));
    return queue;
}

static tl_queue *join_queue(tl_queue_role role) {
    tl_queue *queue;
    CHECK_OK(ctx, tl_queue_open(ctx, "name", NULL, &queue));
    CHECK_OK(ctx, tl_queue_join(ctx, queue, role));
    return queue;
}

static void send_one(tl_queue *queue) {
    tl_slot *slot;
    CHECK_OK(ctx, tl_queue_reserve(ctx, queue, -1, &slot));
    CHECK_OK(ctx, tl_slot_commit(ctx, slot));
    tl_slot_destroy(slot);
}

static void pop_one(tl_queue *queue) {
    tl_slot *slot;
    CHECK_OK(ctx, tl_queue_pop(ctx, queue, -1, &slot));
    tl_slot_destroy(slot);
}

/* The first pass takes the page faults. */
static int64_t fill_and_drain(void) {
    tl_queue *queue = new_queue(count);
    int64_t start = 0;
    for (int pass = 0; pass < 2; pass++) {
        start = cpu_ns_of(0);
        for (int index = 0; index < 2 * count; index++) {
            (index < count ? send_one : pop_one)(queue);
        }
    }
    return cpu_ns_of(0) - start;
}

static int64_t producer_handles_join(void) {
    new_queue(1);
    int64_t start = cpu_ns_of(0);
    for (int index = 0; index < count; index++) {
        join_queue(TL_QUEUE_PRODUCER);
    }
    return cpu_ns_of(0) - start;
}

static void be_producer(void *user) {
    (void)user;
    int64_t start = cpu_ns_of(0);
    join_queue(TL_QUEUE_PRODUCER);
    shared->spent += cpu_ns_of(0) - start;
    shared->ready++;
    park();
}

static int64_t producer_processes_join(void) {
    new_queue(1);
    start_children(be_producer);
    return shared->spent;
}

static int64_t handles_open_and_close(void) {
    static tl_tensor *handles[MOST];
    new_counters(ctx, "name", 1);
    int64_t start = cpu_ns_of(0);
    for (int index = 0; index < count; index++) {
        handles[index] = open_tensor(ctx, "name");
    }
    for (int index = 0; index < count; index++) {
        tl_tensor_destroy(handles[index]);
    }
    return cpu_ns_of(0) - start;
}

static void be_party(void *user) {
    (void)user;
    tl_barrier *barrier;
    CHECK_OK(ctx, tl_barrier_open(ctx, "name", NULL, &barrier));
    shared->ready++;
    tl_barrier_wait(ctx, barrier, -1, NULL); /* it fails once the parties are killed */
    shared->received++;
}

/* For one second, in which the last party does not come. */
static int64_t parties_idle(void) {
    tl_barrier *barrier;
    CHECK_OK(ctx, tl_barrier_create(ctx, "name", count + 1, NULL, &barrier));
    start_children(be_party);
    sleep_ns(SETTLING_NS);
    int64_t start = cpu_ns_of_children();
    sleep_ns(SECONDS);
    CHECK(shared->received == 0);
    return cpu_ns_of_children() - start;
}

static void be_consumer(void *user) {
    (void)user;
    tl_queue *queue = join_queue(TL_QUEUE_CONSUMER);
    for (shared->ready++;; shared->received++) {
        pop_one(queue);
    }
}

/* Each message is sent once the last has arrived. Nothing is deducted for idling, since messages
 * wake the consumers in turn before their sleeps time out. */
static int64_t message_among_idle_consumers(void) {
    tl_queue *queue = new_queue(4);
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_PRODUCER));
    start_children(be_consumer);
    sleep_ns(SETTLING_NS);
    int64_t start = cpu_ns_of_children(), sending = 0;
    for (int sent = 1; sent <= MESSAGES; sent++) {
        int64_t before = cpu_ns_of(0);
        send_one(queue);
        sending += cpu_ns_of(0) - before;
        await_count(&shared->received, sent);
    }
    return (sending + cpu_ns_of_children() - start) / MESSAGES;
}

static const struct {
    const char *name;
    int64_t (*cpu_ns)(void);
} costs[] = {
    {"slots", fill_and_drain},
    {"producer-handles", producer_handles_join},
    {"producer-processes", producer_processes_join},
    {"handles", handles_open_and_close},
    {"idle-parties", parties_idle},
    {"idle-consumers", message_among_idle_consumers},
};

static void allow_all_descriptors(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

int main(int argc, char **argv) {
    count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    for (size_t index = 0; index < sizeof costs / sizeof *costs; index++) {
        if (count > 0 && count <= MOST && strcmp(argv[1], costs[index].name) == 0) {
            allow_all_descriptors();
            ctx = context_in(NULL, NULL);
            shared = memory_shared_with_children(sizeof *shared);
            printf("%.9f\n", (double)costs[index].cpu_ns() / SECONDS);
            CHECK_OK(ctx, tl_shared_unlink(ctx, "name"));
            for (int child = 0; child < count && children[child] != 0; child++) {
                kill_child(children[child]);
            }
            return 0;
        }
    }
    fputs("usage: participants COST COUNT\n", stderr);
    return 2;
}
