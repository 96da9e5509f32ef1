/* Chaos among atomics, mutexes, semaphores and barriers. */
#include "robustness/chaos/chaos.h"

static tl_tensor *tensor, *reals;
static tl_mutex *mutex;
static tl_semaphore *semaphore;
static tl_barrier *barrier;

static void create_atomics(void) {
    tensor = new_counters(ctx, "integer", 1);
    CHECK_OK(ctx, tl_shared_create(ctx, "real", TL_F64, NULL, 0, NULL, &reals));
}

static void open_atomics(int number) {
    (void)number;
    tensor = open_tensor(ctx, "integer");
    reals = open_tensor(ctx, "real");
}

/* Each addition changes both halves of the integer, so that a torn write gives a wrong count.
 * Modulo 2^64, the inverse of 1 + 2^32 is 1 - 2^32. */
static uint64_t additions_in(int64_t integer) {
    return (uint64_t)integer - ((uint64_t)integer << 32);
}

static bool step_atomics(int number) {
    int64_t previous;
    book->begun[number]++;
    CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, tensor, 0, (INT64_C(1) << 32) + 1, &previous));
    CHECK(additions_in(previous) < total_of(book->begun));
    CHECK_OK(ctx, tl_atomic_fetch_add(ctx, reals, 0, 1, NULL));
    return true;
}

static void verify_atomics(void) {
    uint64_t integer = additions_in(stamp_of_tensor(tensor));
    uint64_t real = (uint64_t) * (const double *)tl_tensor_data(reals);
    CHECK(total_of(book->done) <= real && real <= integer && integer <= total_of(book->begun));
    tl_tensor_destroy(tensor);
    tl_tensor_destroy(reals);
}

const scenario atomics_scenario = {.name = "atomics",
                                   .never_blocks = true,
                                   .create = create_atomics,
                                   .verify = verify_atomics,
                                   .open = open_atomics,
                                   .step = step_atomics};

static uint32_t living_holders_with(int number) {
    uint32_t holders = atomic_fetch_or(&book->holders, 1U << number) | 1U << number;
    return (uint32_t)__builtin_popcount(holders & ~(holders >> WORKERS) & ((1U << WORKERS) - 1));
}

static void create_mutex(void) {
    tensor = new_counters(ctx, "locked", 1000);
}

static void open_mutex(int number) {
    (void)number;
    tensor = open_tensor(ctx, "locked");
    CHECK_OK(ctx, tl_shared_mutex(ctx, tensor, &mutex));
}

static tl_guard *lock(bool *holder_died) {
    tl_guard *guard;
    tl_status status;
    UNTIL_NOT_CANCELLED(status, tl_mutex_lock(ctx, mutex, -1, holder_died, &guard));
    CHECK_OK(ctx, status);
    return guard;
}

/* The tensor is torn only if the lock says so. */
static void count_and_unlock(int number, tl_guard *guard, bool holder_died) {
    CHECK(living_holders_with(number) <= 1);
    int64_t count =
        holder_died ? *(const int64_t *)tl_tensor_data(tensor) : stamp_of_tensor(tensor);
    dawdle();
    stamp_tensor(tensor, count + 1);
    book->holders &= ~(1U << number);
    tl_guard_destroy(guard);
}

static bool step_mutex(int number) {
    bool holder_died;
    tl_guard *guard = lock(&holder_died);
    count_and_unlock(number, guard, holder_died);
    return true;
}

static void verify_mutex(void) {
    uint64_t count = *(const uint64_t *)tl_tensor_data(tensor), done = total_of(book->done);
    CHECK(done <= count + total_of(book->kills) && count <= done + total_of(book->kills));
    tl_tensor_destroy(tensor);
}

const scenario mutex_scenario = {.name = "mutex",
                                 .create = create_mutex,
                                 .verify = verify_mutex,
                                 .open = open_mutex,
                                 .step = step_mutex};

/* A handle for each use, as a server may have. A child that is forked while one is opened inherits
 * its descriptors, so the worker then lingers with the lock, to be killed there. */
static bool step_requests(int number) {
    unsigned forks = forks_ended;
    open_mutex(number);
    bool holder_died;
    tl_guard *guard = lock(&holder_died);
    if (forks_begun != forks) {
        sleep_ns(MILLISECONDS);
    }
    count_and_unlock(number, guard, holder_died);
    tl_mutex_destroy(mutex);
    tl_tensor_destroy(tensor);
    return true;
}

const scenario requests_scenario = {.name = "requests",
                                    .always_forks = true,
                                    .create = create_mutex,
                                    .verify = verify_mutex,
                                    .step = step_requests};

enum { PERMITS = 2 };

static void create_semaphore(void) {
    CHECK_OK(ctx, tl_semaphore_create(ctx, "semaphore", PERMITS, 5, NULL, &semaphore));
}

static void open_semaphore(int number) {
    (void)number;
    CHECK_OK(ctx, tl_semaphore_open(ctx, "semaphore", NULL, &semaphore));
}

static bool step_semaphore(int number) {
    tl_guard *guard;
    tl_status status;
    UNTIL_NOT_CANCELLED(status, tl_semaphore_acquire(ctx, semaphore, -1, &guard));
    CHECK_OK(ctx, status);
    CHECK(living_holders_with(number) <= PERMITS);
    dawdle();
    book->holders &= ~(1U << number);
    tl_guard_destroy(guard);
    return true;
}

static void verify_semaphore(void) {
    uint32_t permits;
    CHECK_OK(ctx, tl_semaphore_available(ctx, semaphore, &permits));
    CHECK(permits == PERMITS);
    tl_semaphore_destroy(semaphore);
}

const scenario semaphore_scenario = {.name = "semaphore",
                                     .never_blocks = true,
                                     .create = create_semaphore,
                                     .verify = verify_semaphore,
                                     .open = open_semaphore,
                                     .step = step_semaphore};

static void create_barrier(void) {
    CHECK_OK(ctx, tl_barrier_create(ctx, "barrier", WORKERS, NULL, &barrier));
}

static void open_barrier(int number) {
    (void)number;
    CHECK_OK(ctx, tl_barrier_open(ctx, "barrier", NULL, &barrier));
}

/* For this worker to pass the barrier twice, each of the others must arrive at least once. */
static bool step_barrier(int number) {
    uint64_t before[WORKERS];
    for (int other = 0; other < WORKERS; other++) {
        before[other] = book->begun[other];
    }
    for (int round = 0; round < 2; round++) {
        book->begun[number]++;
        tl_status status;
        UNTIL_NOT_CANCELLED(status, tl_barrier_wait(ctx, barrier, -1, NULL));
        if (status != TL_OK) {
            CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
            CHECK_OK(ctx, tl_barrier_reset(ctx, barrier));
            return false;
        }
    }
    for (int other = 0; other < WORKERS; other++) {
        CHECK(book->begun[other] > before[other]);
    }
    return true;
}

static void verify_barrier(void) {
    tl_barrier_destroy(barrier);
}

const scenario barrier_scenario = {.name = "barrier",
                                   .create = create_barrier,
                                   .verify = verify_barrier,
                                   .open = open_barrier,
                                   .step = step_barrier};
