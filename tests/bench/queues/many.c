/* The `queue-many` row, over any queue of many.h. Each row of `x` has a producer, which sends it
 * over and over with a serial number as its first element, and a consumer, which sums as many
 * messages. The result is the mean message. */
#include "many.h"

#include "../server.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct meeting {
    pthread_barrier_t barrier; /* everyone passes it before and after a call */
    double sums[];             /* a row for each consumer */
} meeting;

static meeting *shared;
static size_t pairs, width, messages;

static void produce(float *message) {
    for (size_t serial = 0; serial < messages; serial++) {
        message[0] = (float)serial;
        if (!send_message(message, width * sizeof *message)) {
            fail("queue-many", "cannot send");
        }
    }
}

static void consume(float *message, double *sums) {
    memset(sums, 0, width * sizeof *sums);
    for (size_t count = 0; count < messages; count++) {
        if (!receive_message(message, width * sizeof *message)) {
            fail("queue-many", "cannot receive");
        }
        for (size_t index = 0; index < width; index++) {
            sums[index] += message[index];
        }
    }
}

static _Noreturn void take_part(bool is_producer, size_t row, float *message) {
    double *sums = allocate(width * sizeof *sums);
    for (;;) {
        pthread_barrier_wait(&shared->barrier);
        if (is_producer) {
            produce(message);
        } else {
            consume(message, sums);
            memcpy(&shared->sums[row * width], sums, width * sizeof *sums);
        }
        pthread_barrier_wait(&shared->barrier);
    }
}

void prepare(const request *asked) {
    array x = read_tensor(asked, "inputs", "x");
    pairs = x.shape[0];
    width = x.shape[1];
    messages = asked->settings[0];
    shared = mmap(NULL, sizeof *shared + x.count * sizeof(double), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t attributes;
    if (shared == MAP_FAILED || pthread_barrierattr_init(&attributes) ||
        pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) ||
        pthread_barrier_init(&shared->barrier, &attributes, 2 * pairs + 1) ||
        !create_queue(asked->variant, width * sizeof(float), asked->settings[1])) {
        fail(asked->variant, "cannot create the queue");
    }
    for (size_t number = 0; number < 2 * pairs; number++) {
        pid_t child = fork();
        if (child < 0) {
            fail("queue-many", "cannot start the other processes");
        }
        if (child == 0) {
            take_part(number % 2 == 0, number / 2, (float *)x.data + number / 2 * width);
        }
    }
}

void run(void) {
    pthread_barrier_wait(&shared->barrier);
    pthread_barrier_wait(&shared->barrier);
}

array finish(void) {
    array result = new_result(width);
    float *mean = result.data;
    for (size_t index = 0; index < pairs * width; index++) {
        mean[index % width] += (float)(shared->sums[index] / (double)(pairs * messages));
    }
    return result;
}
