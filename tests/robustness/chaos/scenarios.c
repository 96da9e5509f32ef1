/* What the workers of a chaos run do, and what must hold whoever is killed. */
#include "robustness/chaos/chaos.h"

#include <sched.h>

static tl_tensor *tensor, *reals;
static tl_mutex *mutex;
static tl_semaphore *semaphore;
static tl_barrier *barrier;
static tl_queue *queue;
static tl_board *board;
static tl_loader *loader;

/* Widens the window in which a worker holds something, and lets others run in it. */
static void dawdle(void) {
    static unsigned calls;
    if (++calls % 16 == 0) {
        sched_yield();
    }
}

/* While a handle is open, its name refers to one fully created segment. Other workers hold it only
 * briefly. */
static bool step_segments(int number) {
    const char *name = (book->begun[number]++ & 1) != 0 ? "odd" : "even";
    tl_tensor *first, *held;
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, &(int64_t){2000}, 1, &first));
    stamp_tensor(first, (int64_t)++book->serial);
    CHECK_OK(ctx, tl_shared_create_from(ctx, name, first,
                                        SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &held));
    if (number == 0) {
        sweep_segments(ctx);
    }
    tl_tensor *again = open_tensor(ctx, name);
    CHECK(stamp_of_tensor(held) != 0 && stamp_of_tensor(again) == stamp_of_tensor(held));
    tl_tensor_destroy(first);
    tl_tensor_destroy(held);
    tl_tensor_destroy(again);
    return true;
}

static void create_atomics(void) {
    tensor = new_counters(ctx, "integer", 1);
    CHECK_OK(ctx, tl_shared_create(ctx, "real", TL_F64, NULL, 0, NULL, &reals));
}

static void open_atomics(int number) {
    (void)number;
    tensor = open_tensor(ctx, "integer");
    reals = open_tensor(ctx, "real");
}

/* Both halves of the integer move together, so a torn write is detected. */
static bool step_atomics(int number) {
    int64_t previous;
    book->begun[number]++;
    CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, tensor, 0, (INT64_C(1) << 32) + 1, &previous));
    CHECK((uint64_t)previous >> 32 == (uint32_t)previous);
    CHECK_OK(ctx, tl_atomic_fetch_add(ctx, reals, 0, 1, NULL));
    return true;
}

static void verify_atomics(void) {
    uint64_t integer = (uint32_t)stamp_of_tensor(tensor);
    uint64_t real = (uint64_t) * (const double *)tl_tensor_data(reals);
    CHECK(total_of(book->done) <= real && real <= integer && integer <= total_of(book->begun));
    tl_tensor_destroy(tensor);
    tl_tensor_destroy(reals);
}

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

/* The tensor is torn only if the lock says so. */
static bool step_mutex(int number) {
    tl_guard *guard;
    bool holder_died;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, -1, &holder_died, &guard));
    CHECK(living_holders_with(number) <= 1);
    int64_t count =
        holder_died ? *(const int64_t *)tl_tensor_data(tensor) : stamp_of_tensor(tensor);
    dawdle();
    stamp_tensor(tensor, count + 1);
    book->holders &= ~(1U << number);
    tl_guard_destroy(guard);
    return true;
}

static void verify_mutex(void) {
    uint64_t count = *(const uint64_t *)tl_tensor_data(tensor), done = total_of(book->done);
    CHECK(done <= count + total_of(book->kills) && count <= done + total_of(book->kills));
    tl_tensor_destroy(tensor);
}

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
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, -1, &guard));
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
        tl_status status = tl_barrier_wait(ctx, barrier, -1, NULL);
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

/* The first two workers produce. A message is a serial number and its producer, and has two bits in
 * the ledger. */
enum { PRODUCERS = 2, SLOTS = 8, SENT = 1, RECEIVED = 2, MARKS_PER_WORD = 32 };

static void mark(uint64_t serial, uint64_t bit) {
    CHECK(serial / MARKS_PER_WORD < sizeof book->marks / sizeof *book->marks);
    bit <<= 2 * (serial % MARKS_PER_WORD);
    CHECK((atomic_fetch_or(&book->marks[serial / MARKS_PER_WORD], bit) & bit) == 0);
}

static void create_queue(void) {
    CHECK_OK(ctx,
             tl_queue_create(ctx, "queue", stamped_fields, STAMPED_FIELDS, SLOTS, NULL, &queue));
}

static void open_queue(int number) {
    (void)number;
    CHECK_OK(ctx, tl_queue_open(ctx, "queue", NULL, &queue));
}

static tl_status produce(int number) {
    tl_slot *slot;
    tl_status status = tl_queue_reserve(ctx, queue, -1, &slot);
    if (status == TL_OK) {
        uint64_t serial = book->serial++;
        stamp_slot(ctx, slot, -1);
        dawdle();
        stamp_slot(ctx, slot, (int64_t)serial * PRODUCERS + number);
        CHECK_OK(ctx, tl_slot_commit(ctx, slot));
        mark(serial, SENT);
    }
    tl_slot_destroy(slot);
    return status;
}

static tl_status consume(int64_t timeout_ns) {
    static int64_t last[PRODUCERS] = {-1, -1};
    tl_slot *slot;
    tl_status status = tl_queue_pop(ctx, queue, timeout_ns, &slot);
    if (status == TL_OK) {
        int64_t stamp = stamp_of_slot(ctx, slot);
        dawdle();
        CHECK(stamp >= 0 && stamp > last[stamp % PRODUCERS] && stamp_of_slot(ctx, slot) == stamp);
        last[stamp % PRODUCERS] = stamp;
        mark((uint64_t)stamp / PRODUCERS, RECEIVED);
    }
    tl_slot_destroy(slot);
    return status;
}

static bool step_queue(int number) {
    tl_status status = number < PRODUCERS ? produce(number) : consume(-1);
    CHECK(status == TL_OK || status == TL_ERR_PEER_DIED);
    return status == TL_OK;
}

/* A message is lost only with a killed consumer, and no slot is. */
static void verify_queue(void) {
    CHECK_OK(ctx, tl_queue_close(ctx, queue));
    tl_status status;
    while ((status = consume(PATIENCE)) == TL_OK) {
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
    uint64_t lost = 0;
    for (uint64_t serial = 0; serial < book->serial; serial++) {
        lost += (book->marks[serial / MARKS_PER_WORD] >> 2 * (serial % MARKS_PER_WORD) & 3) == SENT;
    }
    tl_queue_counts counts = {.size = sizeof counts};
    CHECK_OK(ctx, tl_queue_count(ctx, queue, &counts));
    CHECK(lost <= book->kills[2] + book->kills[3] &&
          counts.writing + counts.ready + counts.reading == 0);
    tl_queue_destroy(queue);
}

enum { WRITERS = 2 };

static void create_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 0);
    CHECK_OK(ctx, tl_board_create(ctx, "board", first, WORKERS - WRITERS, WRITERS, NULL, &board));
    tl_bundle_destroy(first);
}

static void open_board(int number) {
    (void)number;
    CHECK_OK(ctx, tl_board_open(ctx, "board", NULL, &board));
}

static bool step_board(int number) {
    static uint64_t last;
    uint64_t version;
    if (number < WRITERS) {
        CHECK_OK(ctx, publish_stamp(ctx, board, (int64_t)++book->serial, &version));
        book->begun[number]++;
    } else {
        tl_bundle *pinned;
        CHECK_OK(ctx, tl_board_read(ctx, board, last, -1, &version, &pinned));
        int64_t stamp = stamp_of_bundle(ctx, pinned);
        dawdle();
        CHECK(stamp_of_bundle(ctx, pinned) == stamp);
        tl_bundle_destroy(pinned);
    }
    CHECK(version > last);
    last = version;
    return true;
}

static void verify_board(void) {
    uint64_t published = tl_board_version(board) - 1;
    CHECK(total_of(book->begun) <= published && published <= book->serial);
    tl_board_destroy(board);
}

/* Worker 0 is the consumer. When it is killed, the others move to the loader of the next one. */
enum { SAMPLES = 50 };

static void open_loader(int number) {
    tl_loader_options options = {.size = sizeof options,
                                 .workers = WORKERS - 1,
                                 .flags = TL_LOADER_SHUFFLE,
                                 .attempts = UINT32_MAX};
    if (number == 0) {
        tl_status status = tl_shared_unlink(ctx, "loader");
        CHECK(status == TL_OK || status == TL_ERR_NOT_FOUND);
        CHECK_OK(ctx, tl_loader_create(ctx, "loader", stamped_fields, STAMPED_FIELDS, SAMPLES, 4,
                                       &options, &loader));
    }
}

static void consume_epoch(void) {
    uint64_t epoch = book->serial++, seen = 0;
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
    tl_slot *batch;
    for (tl_status status; (status = tl_loader_next(ctx, loader, -1, &batch)) != TL_ERR_CLOSED;) {
        if (status != TL_ERR_PEER_DIED) {
            CHECK_OK(ctx, status);
            dawdle();
            check_stamped_batch(ctx, batch, epoch);
            for (size_t row = 0; row < tl_slot_sample_count(batch); row++) {
                CHECK((seen >> tl_slot_indices(batch)[row] & 1) == 0);
                seen |= UINT64_C(1) << tl_slot_indices(batch)[row];
            }
            tl_slot_destroy(batch);
        }
    }
    CHECK(seen == (UINT64_C(1) << SAMPLES) - 1);
}

static tl_status load_slowly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    stamp_slot(context, sample, -1);
    dawdle();
    return load_stamped(user, context, epoch, index, sample, error);
}

static bool step_loader(int number) {
    if (number == 0) {
        consume_epoch();
        return true;
    }
    tl_worker *worker;
    CHECK_OK(ctx, tl_worker_open(ctx, "loader", SHARED_OPTIONS(.timeout_ns = -1), &worker));
    CHECK_STATUS(ctx, tl_worker_run(ctx, worker, load_slowly, NULL, -1), TL_ERR_PEER_DIED);
    tl_worker_destroy(worker);
    return false;
}

const scenario scenarios[] = {
    {"segments", false, NULL, NULL, NULL, step_segments},
    {"atomics", true, create_atomics, verify_atomics, open_atomics, step_atomics},
    {"mutex", false, create_mutex, verify_mutex, open_mutex, step_mutex},
    {"semaphore", true, create_semaphore, verify_semaphore, open_semaphore, step_semaphore},
    {"barrier", false, create_barrier, verify_barrier, open_barrier, step_barrier},
    {"queue", true, create_queue, verify_queue, open_queue, step_queue},
    {"board", true, create_board, verify_board, open_board, step_board},
    {"loader", false, NULL, NULL, open_loader, step_loader},
};

const size_t scenario_count = sizeof scenarios / sizeof *scenarios;
