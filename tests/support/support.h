/* What the Criterion suites share. Criterion gives each test a process of its own, so the fixture
 * is global. The helpers read and write elements by themselves, not through the library. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include "support/guard.h"
#include "tenlane.h"

#include <criterion/criterion.h>

/* A one-thread context with the best kernels, and its runtime, which has a private namespace. */
extern tl_runtime *runtime;
extern tl_context *ctx;

/* A test with the fixture. At its end, all that was kept is destroyed, and the test fails if the
 * runtime has anything else alive. */
#define TEST(suite, name)                    \
    static void suite##_##name##_body(void); \
    Test(suite, name) {                      \
        fixture_open();                      \
        suite##_##name##_body();             \
        fixture_close();                     \
    }                                        \
    static void suite##_##name##_body(void)

void fixture_open(void);
void fixture_close(void);

tl_live_counts live_counts(const tl_runtime *of);

/* Destroys a runtime, and fails the test if anything of it is still alive. */
void destroy_unleaked(tl_runtime *finished);
/* Creating a runtime gives `status`, a message with `text`, and no runtime. */
void assert_runtime_refused(const tl_runtime_options *options, tl_status status, const char *text);

/* The next instruction set that this CPU has, from the portable one up, and then TL_ISA_BEST. */
tl_isa next_isa(tl_isa isa);

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Each stands for two arguments: an array and its length. */
#define ARRAY(type, ...) (const type[]){__VA_ARGS__}, COUNT_OF(((const type[]){__VA_ARGS__}))
#define SHAPE(...) ARRAY(int64_t, __VA_ARGS__)
#define AXES(...) ARRAY(int32_t, __VA_ARGS__)
#define VALUES(...) ARRAY(double, __VA_ARGS__)
#define SCALAR NULL, 0

/* The address of a struct of options, with its size and these fields set. */
#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

/* Returns `tensor`, and destroys it at the end of the test. "Kept" in these headers means this. */
tl_tensor *keep(tl_tensor *tensor);

/* Destroys all that was kept so far, for tests that loop over many cases. */
void drop_kept(void);

/* An empty `out` or `result` parameter whose tensor is kept: `tl_tensor **y = slot();`. */
tl_tensor **slot(void);

/* The tensor that `function(ctx, ..., &y)` gives, kept: `RESULT(tl_matmul, a, b)`. */
#define RESULT(function, ...) RESULT_IN(TEST_JOIN(made_, __COUNTER__), function, __VA_ARGS__)
#define RESULT_IN(made, function, ...)                  \
    __extension__({                                     \
        tl_tensor *(made) = NULL;                       \
        assert_ok(function(ctx, __VA_ARGS__, &(made))); \
        keep(made);                                     \
    })
#define TEST_JOIN(a, b) TEST_JOIN_NOW(a, b)
#define TEST_JOIN_NOW(a, b) a##b

/* Zeroed memory that is kept, with a guard page on the given side or on the usual one. */
void *memory_guarded_on(guard_side side, size_t bytes);
void *guarded_memory(size_t bytes);

/* Row-major tensors in guarded memory, kept. Values must be exact in a 16-bit float dtype. Random
 * floats lie in [-1, 1), integers in [-100, 100) or, for u8, [0, 200). */
tl_tensor *zeros(tl_dtype dtype, const int64_t *shape, size_t rank);
tl_tensor *zeros_like(const tl_tensor *x);
tl_tensor *tensor_of(tl_dtype dtype, const int64_t *shape, size_t rank, const double *values,
                     size_t count);
tl_tensor *random_tensor(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed);

/* The elements of `x` under other strides, with gaps, a shuffled axis order and reversed axes. */
tl_tensor *scrambled(const tl_tensor *x, uint64_t seed);

/* The next number below `bound` from a small generator for choosing test cases. */
uint64_t pick(uint64_t *state, uint64_t bound);

/* Elements by logical, row-major index. */
void *element_address(const tl_tensor *x, int64_t index);
double element(const tl_tensor *x, int64_t index);
void set_element(tl_tensor *x, int64_t index, double value);

/* All elements in row-major order, kept. */
double *values_of(const tl_tensor *x);

#define assert_ok(call) assert_status(call, TL_OK, "")

/* The call gives `status`, and the message of `ctx` contains `text`. */
#define assert_status(call, status, text) \
    check_status(call, status, text, #call, __FILE__, __LINE__)

/* `x` has this SHAPE and exactly these VALUES. NaN equals NaN. */
#define assert_values(x, ...) check_values(x, __VA_ARGS__, __FILE__, __LINE__)

/* The shapes agree, and each |x - expected| <= atol + rtol * |expected|. NaN equals NaN. */
#define assert_close(x, expected, rtol, atol) \
    check_close(x, expected, rtol, atol, __FILE__, __LINE__)

#define assert_same_bits(a, b) check_same_bits(a, b, __FILE__, __LINE__)

/* Runs `compute` on every kernel table, with and without BLIS, at 1, 2, 3 and 7 threads that split
 * even the smallest job. Each result must be close to `expected`, and a table must give the same
 * bits at every thread count. The contexts have seed 42, stream 0. `*result` is NULL or a guarded
 * destination, which `compute` may replace. What the library allocates is guarded too. */
typedef tl_status compute_fn(tl_context *context, const void *user, tl_tensor **result);
#define assert_everywhere(compute, user, expected, rtol, atol) \
    check_everywhere(compute, user, expected, rtol, atol, __FILE__, __LINE__)

void check_status(tl_status got, tl_status status, const char *text, const char *call,
                  const char *file, int line);
void check_values(const tl_tensor *x, const int64_t *shape, size_t rank, const double *values,
                  size_t count, const char *file, int line);
void check_close(const tl_tensor *x, const tl_tensor *expected, double rtol, double atol,
                 const char *file, int line);
void check_same_bits(const tl_tensor *a, const tl_tensor *b, const char *file, int line);
void check_everywhere(compute_fn *compute, const void *user, const tl_tensor *expected, double rtol,
                      double atol, const char *file, int line);
void close_everywhere(void);

#endif
