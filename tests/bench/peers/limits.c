/* The machine's limits. The variant is `fma`, `read`, `fill` or `copy`. The settings are the number
 * of floating-point operations or bytes in one call, and the threads that share them. */
#include "../server.h"

#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* Enough independent sums to hide the latency of each step. */
enum { CHAINS = 12, STREAMS = 4 };

static void (*work)(size_t first);
static size_t share;
static int threads;
static char *source, *destination;
static volatile float opaque = 0.5F;

static void keep(const vector *sums, int count) {
    for (int index = 0; index < count; index++) {
        volatile vector kept = sums[index];
        (void)kept;
    }
}

static void multiply_add(size_t first) {
    (void)first;
    vector half = (vector){0} + opaque, sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) {
        sums[chain] = half * opaque;
    }
    for (size_t step = 0; step < share / (2 * LANES * CHAINS); step++) {
        for (int chain = 0; chain < CHAINS; chain++) {
            sums[chain] = sums[chain] * half + half;
        }
    }
    keep(sums, CHAINS);
}

/* One core reads several distant streams faster than it reads one. */
static void read_all(size_t first) {
    const vector *from = (const vector *)(source + first);
    size_t length = share / sizeof(vector) / STREAMS;
    vector sums[2 * STREAMS] = {{0}};
    for (size_t at = 0; at + 1 < length; at += 2) {
        for (int sum = 0; sum < 2 * STREAMS; sum++) {
            sums[sum] += from[sum / 2 * length + at + sum % 2];
        }
    }
    keep(sums, 2 * STREAMS);
}

static void fill(size_t first) {
    memset(destination + first, 1, share);
}

static void copy(size_t first) {
    memcpy(destination + first, source + first, share);
}

void prepare(const request *asked) {
    size_t amount = asked->settings[0];
    threads = amount < 65536 ? 1 : asked->settings[1];
    share = amount / threads / 64 * 64;
    if (same(asked->variant, "fma")) {
        work = multiply_add;
        return;
    }
    work = same(asked->variant, "read") ? read_all : same(asked->variant, "fill") ? fill : copy;
    source = work == fill ? NULL : allocate(amount);
    destination = work == read_all ? NULL : allocate(amount);
}

void run(void) {
    if (threads == 1) {
        work(0);
        return;
    }
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; thread++) {
        work(thread * share);
    }
}

array finish(void) {
    return new_result(0);
}
