/* The thread pool behind tl_parallel.
 *
 * A loop is cut into tasks, which threads claim with a CAS on one word, so a worker that is asleep
 * or descheduled delays no one. The caller claims from the front and the workers from the back. A
 * thread therefore tends to get the same items in successive loops, while they are still in its
 * cache. Idle workers spin briefly, and then sleep on a futex. */
#include "core/parallel.h"

#include "kernels/family.h"
#include "os/clock.h"
#include "os/float_mode.h"
#include "os/futex.h"
#include "os/spin.h"
#include "os/thread.h"

#include <errno.h>
#include <stdalign.h>
#include <string.h>

/* Waking a thread from a futex takes 10 to 40 microseconds, so spinning for longer gains little. */
enum { SPIN_NS = 50000, WAKE_UP_GRAINS = 16 };

enum { TASKS_PER_THREAD = 16, LOOPS_PER_TIMING = 8 };

typedef struct tl_pool tl_pool;

typedef struct worker {
    tl_pool *pool;
    pthread_t handle;
    uint32_t thread;
} worker;

struct tl_pool {
    uint64_t process;
    uint32_t worker_count;
    uint32_t loops;
    int64_t left_asleep_at; /* the end of the last job for which no worker was woken */

    /* The current loop. A worker reads these only while it holds an unfinished task, which the
     * caller waits for, so a late worker never sees them change. */
    alignas(TL_ALIGNMENT) tl_task_fn *task;
    const void *job;
    size_t count;
    uint64_t float_mode;
    uint32_t task_count;

    /* A thread that is about to sleep first publishes that (`sleepers`, `caller_sleeps`) and then
     * checks for work, and its waker first publishes the work and then checks for sleepers. All of
     * these accesses are sequentially consistent, so no wake-up is lost. */
    _Atomic uint64_t unclaimed; /* a range of tasks: its start, and its end in the high 32 bits */
    _Atomic uint32_t unfinished;
    _Atomic uint32_t generation;
    _Atomic uint32_t sleepers;
    atomic_bool caller_sleeps, stopping;

    alignas(TL_ALIGNMENT) worker workers[];
};

/* ABA is harmless: if a later loop gives the word the same value, the claim is valid in that
 * loop. */
static bool claim(tl_pool *pool, bool from_front, size_t *task) {
    uint64_t range = atomic_load(&pool->unclaimed);
    uint64_t change = from_front ? 1 : -((uint64_t)1 << 32);
    while ((uint32_t)range != range >> 32) {
        if (atomic_compare_exchange_weak(&pool->unclaimed, &range, range + change)) {
            *task = from_front ? (uint32_t)range : (range >> 32) - 1;
            return true;
        }
    }
    return false;
}

static size_t first_item(const tl_pool *pool, size_t task) {
    return task * (pool->count / pool->task_count) +
           task * (pool->count % pool->task_count) / pool->task_count;
}

static void run_task(const tl_pool *pool, size_t task, uint32_t thread) {
    pool->task(pool->job, first_item(pool, task), first_item(pool, task + 1), thread);
}

static void run_worker_tasks(tl_pool *pool, uint32_t thread) {
    uint32_t done = 0;
    for (size_t task = 0; claim(pool, false, &task); done++) {
        if (done == 0) {
            tl_os_set_float_mode(pool->float_mode);
        }
        run_task(pool, task, thread);
    }
    if (done != 0 && atomic_fetch_sub(&pool->unfinished, done) == done &&
        atomic_load(&pool->caller_sleeps)) {
        tl_os_futex_wake(&pool->unfinished, 1, TL_FUTEX_PRIVATE);
    }
}

static void *worker_main(void *argument) {
    const worker *self = argument;
    tl_pool *pool = self->pool;
    for (;;) {
        uint32_t seen = atomic_load(&pool->generation);
        if (atomic_load(&pool->stopping)) {
            return NULL;
        }
        run_worker_tasks(pool, self->thread);
        if (!tl_os_spin_while(&pool->generation, seen, SPIN_NS)) {
            atomic_fetch_add(&pool->sleepers, 1);
            tl_os_futex_wait(&pool->generation, seen, -1, TL_FUTEX_PRIVATE);
            atomic_fetch_sub(&pool->sleepers, 1);
        }
    }
}

static void notify_workers(tl_pool *pool, int32_t workers_wanted) {
    atomic_fetch_add(&pool->generation, 1);
    if (atomic_load(&pool->sleepers) != 0) {
        tl_os_futex_wake(&pool->generation, workers_wanted, TL_FUTEX_PRIVATE);
    }
}

/* The caller has run `done` tasks. It subtracts them from `unfinished` only if it has to sleep, so
 * that the worker that brings the count to zero knows to wake it. */
static void wait_for_workers(tl_pool *pool, uint32_t done) {
    for (;;) {
        uint32_t left = atomic_load(&pool->unfinished);
        if (left == done) {
            return;
        }
        if (!tl_os_spin_while(&pool->unfinished, left, SPIN_NS)) {
            atomic_store(&pool->caller_sleeps, true);
            left = atomic_fetch_sub(&pool->unfinished, done) - done;
            done = 0;
            if (left != 0) {
                tl_os_futex_wait(&pool->unfinished, left, -1, TL_FUTEX_PRIVATE);
            }
            atomic_store(&pool->caller_sleeps, false);
        }
    }
}

/* A pool that was inherited through fork has no threads, and its pthread handles may now identify
 * other threads, so they are not joined. */
static void destroy_pool(tl_pool *pool) {
    if (pool != NULL && pool->process == tl_process_number(tl_runtime_of(pool))) {
        atomic_store(&pool->stopping, true);
        notify_workers(pool, INT32_MAX);
        for (uint32_t i = 0; i < pool->worker_count; i++) {
            tl_os_thread_join(pool->workers[i].handle);
        }
    }
    tl_release(pool);
}

static tl_status create_pool(tl_context *ctx, uint32_t threads, const tl_cpu_set *cpus,
                             tl_pool **out) {
    tl_pool *pool = tl_allocate(ctx, sizeof *pool + (threads - 1) * sizeof(worker));
    TL_TRY(tl_allocated(pool));
    memset(pool, 0, sizeof *pool);
    pool->process = tl_process_number(ctx->runtime);
    cpus = tl_cpu_set_count(cpus) != 0 ? cpus : NULL;
    for (uint32_t thread = 1; thread < threads; thread++) {
        worker *next = &pool->workers[pool->worker_count];
        *next = (worker){.pool = pool, .thread = thread};
        int os_error = tl_os_thread_start(&next->handle, worker_main, next);
        if (os_error == 0) {
            pool->worker_count++;
            os_error = cpus != NULL ? tl_os_thread_pin(next->handle, cpus) : 0;
        }
        if (os_error != 0) {
            destroy_pool(pool);
            return os_error == EINVAL && cpus != NULL
                       ? tl_fail_unusable_cpus(ctx, os_error)
                       : tl_fail_os(ctx, os_error, "cannot start thread %" PRIu32 " of %" PRIu32,
                                    thread + 1, threads);
        }
    }
    *out = pool;
    return TL_OK;
}

/* The context drops its pointer before the old pool is freed, so that a child forked in between
 * cannot free it twice. */
static void swap_pool(tl_context *ctx, tl_pool *pool) {
    tl_pool *old = ctx->pool;
    ctx->pool = pool;
    destroy_pool(old);
}

tl_status tl_pool_replace(tl_context *ctx, uint32_t threads, const tl_cpu_set *cpus) {
    tl_pool *pool = NULL;
    if (threads > 1) {
        TL_TRY(create_pool(ctx, threads, cpus, &pool));
    }
    swap_pool(ctx, pool);
    ctx->threads = threads;
    return TL_OK;
}

void tl_pool_stop(tl_context *ctx) {
    swap_pool(ctx, NULL);
}

/* A forked child starts its own workers here. If it cannot, this loop runs on the caller alone. */
static bool has_workers(tl_context *ctx) {
    return ctx->pool->process == tl_process_number(ctx->runtime) ||
           tl_pool_replace(ctx, ctx->threads, &ctx->cpus) == TL_OK;
}

static size_t count_tasks(tl_context *ctx, size_t count, double cycles) {
    double worthwhile = cycles / ctx->grain.cycles;
    size_t tasks = tl_min_size(count, (size_t)ctx->threads * TASKS_PER_THREAD);
    tasks = worthwhile < (double)tasks ? (size_t)worthwhile : tasks;
    if (tasks <= 1) {
        tl_grain_note_unsplit(&ctx->grain, cycles);
    }
    return tasks - (tasks > ctx->threads && tasks < count ? tasks % ctx->threads : 0);
}

/* With each atomic read-modify-write, a spinning worker could steal the cache line. So these are
 * plain stores, and the last one releases the others. Task 0 is already claimed for the caller. */
static void start_loop(tl_pool *pool, size_t count, size_t tasks, tl_task_fn *task,
                       const void *job) {
    pool->task = task;
    pool->job = job;
    pool->count = count;
    pool->task_count = (uint32_t)tasks;
    pool->float_mode = tl_os_float_mode();
    atomic_store_explicit(&pool->unfinished, (uint32_t)tasks, memory_order_relaxed);
    atomic_store_explicit(&pool->unclaimed, (uint64_t)tasks << 32 | 1, memory_order_release);
    notify_workers(pool, (int32_t)tasks - 1);
}

/* Whether to run the job on the caller alone and leave the workers asleep. A short job would be
 * over before they woke, so it wakes them only if it closely follows another. */
static bool is_too_short_to_wake(const tl_context *ctx, double cycles) {
    const tl_pool *pool = ctx->pool;
    return cycles < WAKE_UP_GRAINS * ctx->grain.finest &&
           atomic_load(&pool->sleepers) == pool->worker_count &&
           tl_os_now_ns() - pool->left_asleep_at > SPIN_NS;
}

void tl_parallel(tl_context *ctx, size_t count, double item_cycles, tl_task_fn *task,
                 const void *job) {
    double cycles = (double)count * item_cycles;
    size_t tasks = tl_may_split(ctx, cycles) ? count_tasks(ctx, count, cycles) : 1;
    if (tasks <= 1 || !has_workers(ctx)) {
        if (count != 0) {
            task(job, 0, count, 0);
        }
        return;
    }
    tl_pool *pool = ctx->pool;
    if (is_too_short_to_wake(ctx, cycles)) {
        task(job, 0, count, 0);
        pool->left_asleep_at = tl_os_now_ns();
        return;
    }
    pool->loops++;
    /* Writing a cache line on which a worker spins takes one core-to-core transfer, so timing
     * start_loop measures that latency. Reading the clock twice gives its own cost, to subtract. */
    bool timed = pool->loops % LOOPS_PER_TIMING == 0 && atomic_load(&pool->sleepers) == 0;
    int64_t first = timed ? tl_os_now_ns() : 0;
    int64_t started = timed ? tl_os_now_ns() : 0;
    start_loop(pool, count, tasks, task, job);
    if (timed) {
        tl_grain_note_latency(&ctx->grain, tl_os_now_ns() - started - (started - first));
    }
    run_task(pool, 0, 0);
    uint32_t done = 1;
    for (size_t next = 0; claim(pool, true, &next); done++) {
        run_task(pool, next, 0);
    }
    wait_for_workers(pool, done);
}

tl_status tl_scratch_per_thread(tl_context *ctx, size_t bytes, tl_thread_scratch *scratch) {
    scratch->stride = tl_size_aligned(bytes);
    scratch->base = tl_scratch(ctx, tl_size_product(scratch->stride, ctx->threads));
    return tl_allocated(scratch->base);
}
