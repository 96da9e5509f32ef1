/* The machine's limits. The variant is `fma`, `bf16`, `int8`, `int4`, `read`, `fill` or `copy`. The
 * settings are the number of operations or bytes in one call, and the threads that share them. */
#include "../server.h"
#include "dot_products.h"

#include <string.h>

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

/* Each step of `add` does that many products in each lane of a sum. */
static inline __attribute__((always_inline)) void
add_products(integers (*add)(integers, integers, integers), size_t products) {
    integers a = (integers){0} + (int)opaque, b = a, sums[CHAINS] = {{0}};
    for (size_t step = 0; step < share / (2 * products * LANES * CHAINS); step++) {
#pragma GCC unroll CHAINS
        for (int chain = 0; chain < CHAINS; chain++) {
            HIDE(a);
            sums[chain] = add(sums[chain], a, b);
            HIDE(sums[chain]);
        }
    }
}

static void dot_int8(size_t first) {
    (void)first;
    add_products(add_int8, INT8_PRODUCTS);
}

static void dot_int4(size_t first) {
    (void)first;
    add_products(add_int4, INT4_PRODUCTS);
}

static void dot_bf16(size_t first) {
    (void)first;
    add_products(add_bf16, BF16_PRODUCTS);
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
    static const struct {
        const char *name;
        void (*work)(size_t first);
    } limits[] = {{"fma", multiply_add}, {"bf16", dot_bf16}, {"int8", dot_int8}, {"int4", dot_int4},
                  {"read", read_all},    {"fill", fill},     {"copy", copy}};
    for (size_t index = 0; index < sizeof limits / sizeof *limits; index++) {
        work = same(asked->variant, limits[index].name) ? limits[index].work : work;
    }
    if (!work) {
        fail(asked->variant, "is not a limit");
    }
    source = work == read_all || work == copy ? allocate(amount) : NULL;
    destination = work == fill || work == copy ? allocate(amount) : NULL;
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
