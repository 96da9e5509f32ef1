/* Concurrent scenarios that need no Criterion. */
#include "unit/problems/plain/scenarios.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#define SIZES(...) \
    (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

enum { THREADS = 16 };

void zero_target(tl_context *context) {
    tl_tensor *target = open_tensor(context, "target");
    CHECK(tl_context_threads(context) == 2);
    CHECK_OK(context, tl_fill(context, 0, target));
    tl_tensor_destroy(target);
}

static tl_context *seeded_context(uint32_t threads, uint64_t seed) {
    tl_context *context = context_in(NULL, NULL);
    CHECK_OK(context, tl_context_set_threads(context, threads));
    CHECK_OK(context, tl_context_seed(context, seed, 0));
    return context;
}

static tl_tensor *uniform(tl_context *context, const int64_t *shape, size_t rank) {
    tl_tensor *x;
    CHECK_OK(context, tl_tensor_zeros(context, TL_F32, shape, rank, &x));
    CHECK_OK(context, tl_random_uniform(context, -1, 1, x));
    return x;
}

static void destroy_all(tl_tensor **tensors, size_t count) {
    for (size_t index = 0; index < count; index++) {
        tl_tensor_destroy(tensors[index]);
    }
}

static bool have_same_bits(const tl_tensor *a, const tl_tensor *b) {
    return tl_tensor_count(a) == tl_tensor_count(b) &&
           memcmp(tl_tensor_data(a), tl_tensor_data(b),
                  (size_t)tl_tensor_count(a) * sizeof(float)) == 0;
}

void multiply_until(const _Atomic bool *stop, _Atomic int *products) {
    tl_context *context = seeded_context(2, 1);
    tl_tensor *a = uniform(context, SIZES(200, 200));
    for (; !*stop; ++*products) {
        tl_tensor *product = NULL;
        CHECK_OK(context, tl_matmul(context, a, a, &product));
        tl_tensor_destroy(product);
    }
    tl_tensor_destroy(a);
    tl_context_destroy(context);
}

enum { RESULTS = 3, RUNS = 50 };

/* A matrix product, a convolution and an LSTM, from nothing but the seed. */
static void compute(uint32_t threads, tl_tensor **results) {
    tl_context *context = seeded_context(threads, 42);
    tl_tensor *inputs[7];
    inputs[0] = uniform(context, SIZES(97, 131));
    inputs[1] = uniform(context, SIZES(131, 115));
    inputs[2] = uniform(context, SIZES(24, 9, 3, 3));
    inputs[3] = uniform(context, SIZES(2, 9, 23, 19));
    inputs[4] = uniform(context, SIZES(4 * 40, 17));
    inputs[5] = uniform(context, SIZES(4 * 40, 40));
    inputs[6] = uniform(context, SIZES(11, 5, 17));
    tl_conv *conv;
    tl_rnn *lstm;
    const tl_tensor *weights[] = {inputs[4], inputs[5], NULL, NULL};
    CHECK_OK(context, tl_matmul(context, inputs[0], inputs[1], &results[0]));
    CHECK_OK(context, tl_conv_create(context, inputs[2], NULL, NULL, &conv));
    CHECK_OK(context, tl_conv_forward(context, conv, inputs[3], NULL, &results[1]));
    CHECK_OK(context, tl_rnn_create(context, TL_CELL_LSTM, weights, 4, NULL, &lstm));
    CHECK_OK(context,
             tl_rnn_forward(context, lstm, inputs[6], NULL, NULL, NULL, &results[2], NULL, NULL));
    tl_conv_destroy(conv);
    tl_rnn_destroy(lstm);
    destroy_all(inputs, 7);
    tl_context_destroy(context);
}

static void compute_and_compare(void *expected, int number) {
    tl_tensor *results[RESULTS] = {NULL};
    compute(1 + (uint32_t)number % 3, results);
    for (int index = 0; index < RESULTS; index++) {
        CHECK(have_same_bits(results[index], ((tl_tensor **)expected)[index]));
    }
    destroy_all(results, RESULTS);
}

void results_do_not_depend_on_other_threads(void) {
    tl_tensor *expected[RESULTS] = {NULL};
    compute(1, expected);
    for (int run = 0; run < RUNS; run++) {
        run_threads(1, compute_and_compare, expected);
        run_threads(THREADS, compute_and_compare, expected);
    }
    destroy_all(expected, RESULTS);
}

/* Runs `body` on threads that are given a barrier for all of them. */
static void run_together(thread_fn *body) {
    pthread_barrier_t all;
    CHECK(pthread_barrier_init(&all, NULL, THREADS) == 0);
    run_threads(THREADS, body, &all);
    pthread_barrier_destroy(&all);
}

static void share_own_weights(void *all, int number) {
    tl_context *context = context_in(NULL, NULL);
    tl_tensor *created = new_counters(context, "weights", 100);
    stamp_tensor(created, number);
    pthread_barrier_wait(all);
    tl_tensor *opened = open_tensor(context, "weights");
    CHECK(stamp_of_tensor(opened) == number && count_segments(context) == 1);
    pthread_barrier_wait(all);
    tl_tensor_destroy(created);
    tl_tensor_destroy(opened);
    tl_context_destroy(context);
}

void isolated_runtimes_see_only_their_own_weights(void) {
    run_together(share_own_weights);
}

static void start_and_stop(void *all, int number) {
    pthread_barrier_wait(all);
    for (int round = 0; round < 1000; round++) {
        tl_runtime *owner = NULL;
        tl_context *context = NULL;
        tl_tensor *x = NULL;
        CHECK(tl_runtime_create(NULL, NULL, &owner) == TL_OK);
        CHECK(tl_context_create(owner, NULL, NULL, &context) == TL_OK);
        CHECK_OK(context, tl_tensor_full(context, TL_F32, SIZES(2, 2), number, &x));
        CHECK_OK(context, tl_matmul(context, x, x, &x));
        CHECK(((const float *)tl_tensor_data(x))[3] == (float)(2 * number * number));
        tl_runtime_destroy(owner);
        tl_context_destroy(context);
        tl_tensor_destroy(x);
    }
}

void threads_start_and_stop_runtimes_at_once(void) {
    run_together(start_and_stop);
}

static uint32_t allowed_cpu(const cpu_set_t *allowed, int number) {
    int skipped = number % CPU_COUNT(allowed);
    uint32_t cpu = 0;
    while (!CPU_ISSET(cpu, allowed) || skipped-- > 0) {
        cpu++;
    }
    return cpu;
}

static void change_own_settings(void *all, int number) {
    cpu_set_t before, after;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0);
    uint32_t cpu = allowed_cpu(&before, number), threads = 1 + (uint32_t)number % 3, kept;
    tl_context *alone = seeded_context(1, (uint64_t)number);
    tl_tensor *draws[] = {uniform(alone, SIZES(100000)), NULL};
    tl_context *context;
    CHECK(tl_context_create(tl_context_runtime(alone), NULL, NULL, &context) == TL_OK);

    pthread_barrier_wait(all);
    CHECK_OK(context, tl_context_set_threads(context, threads));
    CHECK_OK(context, tl_context_set_cpus(context, &cpu, 1));
    CHECK_OK(context, tl_context_seed(context, (uint64_t)number, 0));
    pthread_barrier_wait(all);

    draws[1] = uniform(context, SIZES(100000));
    CHECK(have_same_bits(draws[0], draws[1]));
    CHECK(tl_context_threads(context) == threads && tl_context_cpus(context, &kept, 1) == 1 &&
          kept == cpu);
    CHECK(tl_context_threads(alone) == 1 && tl_context_cpus(alone, NULL, 0) == 0);
    CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
    destroy_all(draws, 2);
    tl_context_destroy(context);
    tl_context_destroy(alone);
}

void threads_keep_their_own_settings(void) {
    run_together(change_own_settings);
}

typedef struct structures {
    tl_context *creator;
    tl_mutex *mutex;
    tl_semaphore *semaphore;
    tl_barrier *barrier;
    tl_queue *queue;
    tl_board *board;
    int64_t sum; /* under the mutex */
} structures;

enum { SHARERS = 4, ROUNDS = 200 };

static void use_structures(void *argument, int number) {
    structures *shared = argument;
    tl_context *own;
    CHECK(tl_context_create(tl_context_runtime(shared->creator), NULL, NULL, &own) == TL_OK);
    for (int round = 0; round < ROUNDS; round++) {
        tl_guard *permit, *lock;
        tl_bundle *pinned;
        int64_t stamp;
        CHECK_OK(own, send_stamp(own, shared->queue, PATIENCE, number));
        CHECK_OK(own, receive_stamp(own, shared->queue, PATIENCE, &stamp));
        CHECK_OK(own, publish_stamp(own, shared->board, stamp, NULL));
        CHECK_OK(own, tl_board_read(own, shared->board, 0, 0, NULL, &pinned));
        CHECK(stamp_of_bundle(own, pinned) < SHARERS);
        tl_bundle_destroy(pinned);
        CHECK_OK(own, tl_semaphore_acquire(own, shared->semaphore, PATIENCE, &permit));
        CHECK_OK(own, tl_mutex_lock(own, shared->mutex, PATIENCE, NULL, &lock));
        shared->sum += stamp;
        tl_guard_destroy(lock);
        tl_guard_destroy(permit);
        CHECK_OK(own,
                 round % 10 == 0 ? tl_barrier_wait(own, shared->barrier, PATIENCE, NULL) : TL_OK);
    }
    tl_context_destroy(own);
}

/* Thread 0 is the consumer. It waits for the others to join, since the name goes with the loader.
 */
static void use_loader(void *argument, int number) {
    const structures *shared = argument;
    tl_context *own = context_beside(shared->creator);
    if (number > 0) {
        tl_worker *worker;
        CHECK_OK(own,
                 tl_worker_open(own, "loader", SHARED_OPTIONS(.timeout_ns = PATIENCE), &worker));
        CHECK_OK(own, tl_barrier_wait(own, shared->barrier, PATIENCE, NULL));
        CHECK_OK(own, tl_worker_run(own, worker, load_stamped, NULL, PATIENCE));
        tl_worker_destroy(worker);
    } else {
        tl_loader *loader;
        tl_loader_options options = {.size = sizeof options, .workers = SHARERS - 1};
        CHECK_OK(own, tl_loader_create(own, "loader", stamped_fields, STAMPED_FIELDS, 600, 3,
                                       &options, &loader));
        CHECK_OK(own, tl_barrier_wait(own, shared->barrier, PATIENCE, NULL));
        CHECK_OK(own, tl_loader_start_epoch(own, loader, 0));
        for (int64_t first = 0; first < 600; first += 3) {
            tl_slot *batch;
            CHECK_OK(own, tl_loader_next(own, loader, PATIENCE, &batch));
            CHECK(tl_slot_indices(batch)[0] == first);
            check_stamped_batch(own, batch, 0);
            tl_slot_destroy(batch);
        }
        tl_loader_destroy(loader);
    }
    tl_context_destroy(own);
}

void threads_share_every_structure(void) {
    tl_context *own = context_in(NULL, NULL);
    tl_bundle *first = stamped_bundle(own, 0);
    structures shared = {.creator = own};
    CHECK_OK(own, tl_mutex_create(own, "mutex", NULL, &shared.mutex));
    CHECK_OK(own, tl_semaphore_create(own, "semaphore", 2, 2, NULL, &shared.semaphore));
    CHECK_OK(own, tl_barrier_create(own, "barrier", SHARERS, NULL, &shared.barrier));
    CHECK_OK(own,
             tl_queue_create(own, "queue", stamped_fields, STAMPED_FIELDS, 2, NULL, &shared.queue));
    CHECK_OK(own, tl_board_create(own, "board", first, SHARERS, SHARERS, NULL, &shared.board));
    run_threads(SHARERS, use_structures, &shared);
    CHECK(shared.sum == ROUNDS * SHARERS * (SHARERS - 1) / 2);
    run_threads(SHARERS, use_loader, &shared);
    tl_mutex_destroy(shared.mutex);
    tl_semaphore_destroy(shared.semaphore);
    tl_barrier_destroy(shared.barrier);
    tl_queue_destroy(shared.queue);
    tl_board_destroy(shared.board);
    tl_bundle_destroy(first);
    CHECK(count_segments(own) == 0);
    tl_context_destroy(own);
}
