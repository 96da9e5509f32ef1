/* Atomic operations on tensor elements. They work on an element's bits, widened to 64. */
#include "tenlane/atomic.h"

#include "core/parallel.h"
#include "os/futex.h"
#include "os/spin.h"
#include "shm/segment/wait.h"
#include "tensor/iterator.h"
#include "tensor/result.h"

#include <math.h>
#include <string.h>

#define INTEGERS (TL_ONLY(TL_I32) | TL_ONLY(TL_I64))
#define FLOATS (TL_ONLY(TL_F32) | TL_ONLY(TL_F64))

typedef enum { LOAD, WAIT, EXCHANGE, COMPARE_EXCHANGE, ADD, MIN, MAX } operation;

/* An operand or a result, as the public API has it. */
typedef union number {
    int64_t integer;
    double real;
} number;

typedef struct request {
    operation operation;
    number operand, expected;
    int64_t timeout_ns;
    void *previous; /* an int64_t or a double, or NULL */
    bool *exchanged;
} request;

typedef struct element {
    void *address;
    tl_dtype dtype;
} element;

static bool is_32_bit(element at) {
    return tl_element_size(at.dtype) == 4;
}

static uint64_t bits_of(tl_dtype dtype, number value) {
    if (dtype == TL_F32) {
        float narrow = (float)value.real;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        return bits;
    }
    return dtype == TL_I32 ? (uint32_t)value.integer : (uint64_t)value.integer;
}

static number number_of(tl_dtype dtype, uint64_t bits) {
    if (dtype == TL_F32) {
        float narrow;
        memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
        return (number){.real = narrow};
    }
    return (number){.integer = dtype == TL_I32 ? (int32_t)bits : (int64_t)bits};
}

static uint64_t load(element at) {
    return is_32_bit(at) ? atomic_load((_Atomic uint32_t *)at.address)
                         : atomic_load((_Atomic uint64_t *)at.address);
}

static bool compare_exchange(element at, uint64_t *seen, uint64_t bits) {
    if (!is_32_bit(at)) {
        return atomic_compare_exchange_weak((_Atomic uint64_t *)at.address, seen, bits);
    }
    uint32_t narrow = (uint32_t)*seen;
    bool replaced =
        atomic_compare_exchange_weak((_Atomic uint32_t *)at.address, &narrow, (uint32_t)bits);
    *seen = narrow;
    return replaced;
}

static bool is_same(tl_dtype dtype, uint64_t a, uint64_t b) {
    return a == b || (tl_is_float(dtype) && isnan(number_of(dtype, a).real) &&
                      isnan(number_of(dtype, b).real));
}

/* The new value of an element that holds `old`. An f32 sum is computed in f64, and rounding twice
 * gives the same result as rounding once. */
static uint64_t new_value(tl_dtype dtype, operation kind, uint64_t old, uint64_t operand) {
    number a = number_of(dtype, old), b = number_of(dtype, operand);
    if (kind == ADD) {
        return bits_of(dtype, (number){.real = a.real + b.real});
    }
    if (kind != MIN && kind != MAX) {
        return operand;
    }
    if (tl_is_float(dtype)) {
        return isnan(b.real) || (kind == MIN ? b.real < a.real : b.real > a.real) ? operand : old;
    }
    return (kind == MIN ? b.integer < a.integer : b.integer > a.integer) ? operand : old;
}

/* Returns the element's previous value. */
static uint64_t update(element at, operation kind, uint64_t operand, uint64_t expected) {
    if (kind == ADD && !tl_is_float(at.dtype)) {
        return is_32_bit(at) ? atomic_fetch_add((_Atomic uint32_t *)at.address, (uint32_t)operand)
                             : atomic_fetch_add((_Atomic uint64_t *)at.address, operand);
    }
    uint64_t seen = load(at);
    while ((kind != COMPARE_EXCHANGE || is_same(at.dtype, seen, expected)) &&
           !compare_exchange(at, &seen, new_value(at.dtype, kind, seen, operand))) {
    }
    return seen;
}

/* A futex has 32 bits, so a 64-bit element uses the half that changes most: the high half of an
 * f64, the low half of an i64. A change to only the other half, just before a waiter sleeps, is
 * seen when that sleep times out. */
static size_t futex_half(element at) {
    return at.dtype == TL_F64;
}

static const _Atomic uint32_t *futex_of(element at) {
    return (const _Atomic uint32_t *)at.address + futex_half(at);
}

static tl_status await_change(tl_context *ctx, element at, uint64_t expected, int64_t timeout_ns,
                              uint64_t *seen) {
    tl_backoff backoff = tl_backoff_for(timeout_ns, TL_LONGEST_SLEEP_NS);
    tl_backoff_watch(&backoff, ctx);
    backoff.cancelled = timeout_ns != 0 && tl_was_cancelled(backoff.watch);
    for (bool spin = timeout_ns != 0; !backoff.cancelled; spin = false) {
        *seen = load(at);
        if (!is_same(at.dtype, *seen, expected)) {
            return TL_OK;
        }
        uint32_t half = (uint32_t)(*seen >> 32 * futex_half(at));
        if (spin) {
            tl_os_spin_while(futex_of(at), half, TL_SPIN_NS);
        } else if (!tl_back_off_while(&backoff, futex_of(at), half) && !backoff.cancelled) {
            return tl_fail(ctx, TL_ERR_TIMEOUT, "timed out waiting for the element to change");
        }
    }
    return tl_fail(ctx, TL_ERR_CANCELLED, "cancelled while waiting for the element to change");
}

static tl_status locate(tl_context *ctx, const tl_tensor *tensor, tl_dtypes allowed, int64_t index,
                        element *at) {
    TL_TRY(tl_check_input(ctx, "tensor", tensor, allowed));
    TL_REQUIRE(ctx, index >= 0 && index < tl_count(tensor), TL_ERR_INDEX,
               "index %" PRId64 " is out of range for %" PRId64 " elements", index,
               tl_count(tensor));
    int64_t offset = 0;
    for (size_t axis = tensor->rank; axis-- > 0 && index != 0; index /= tensor->shape[axis]) {
        offset += index % tensor->shape[axis] * tensor->strides[axis];
    }
    *at = (element){tensor->data + offset * (int64_t)tl_element_size(tensor->dtype), tensor->dtype};
    return TL_OK;
}

static tl_status narrow_operand(tl_context *ctx, tl_dtype dtype, number value, uint64_t *bits) {
    TL_REQUIRE(ctx, dtype != TL_I32 || value.integer == (int32_t)value.integer, TL_ERR_ARGUMENT,
               "%" PRId64 " is out of range for i32", value.integer);
    *bits = bits_of(dtype, value);
    return TL_OK;
}

static tl_status perform(tl_context *ctx, const tl_tensor *tensor, tl_dtypes allowed, int64_t index,
                         const request *asked) {
    element at;
    uint64_t operand, expected, seen;
    TL_TRY(locate(ctx, tensor, allowed, index, &at));
    TL_TRY(narrow_operand(ctx, at.dtype, asked->operand, &operand));
    TL_TRY(narrow_operand(ctx, at.dtype, asked->expected, &expected));
    if (asked->operation == LOAD) {
        TL_REQUIRE(ctx, asked->previous != NULL, TL_ERR_ARGUMENT, "value is NULL");
        seen = load(at);
    } else if (asked->operation == WAIT) {
        TL_TRY(await_change(ctx, at, expected, asked->timeout_ns, &seen));
    } else {
        TL_REQUIRE(ctx, !tensor->read_only, TL_ERR_READ_ONLY, "tensor is read-only");
        TL_TRY(tl_check_unsaved(ctx, "tensor", tensor));
        TL_TRY(tl_note_operand(ctx, TL_ROLE_DESTINATION, tensor));
        tl_before_write(tensor);
        seen = update(at, asked->operation, operand, expected);
    }
    if (asked->previous != NULL) {
        number previous = number_of(at.dtype, seen);
        memcpy(asked->previous, &previous, sizeof previous);
    }
    if (asked->exchanged != NULL) {
        *asked->exchanged = is_same(at.dtype, seen, expected);
    }
    return TL_OK;
}

/* The body of a public function on the element `index` of `tensor`, given the request's fields. */
#define PERFORM(name, allowed, ...) \
    TL_CALL(ctx, name, perform(ctx, tensor, allowed, index, &(request){.operation = __VA_ARGS__}))

tl_status tl_atomic_fetch_add_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t delta,
                                  int64_t *previous) {
    return PERFORM("atomic_fetch_add_int", INTEGERS, ADD, .operand.integer = delta,
                   .previous = previous);
}

tl_status tl_atomic_load_int(tl_context *ctx, const tl_tensor *tensor, int64_t index,
                             int64_t *value) {
    return PERFORM("atomic_load_int", INTEGERS, LOAD, .previous = value);
}

tl_status tl_atomic_store_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value) {
    return PERFORM("atomic_store_int", INTEGERS, EXCHANGE, .operand.integer = value);
}

tl_status tl_atomic_exchange_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                 int64_t *previous) {
    return PERFORM("atomic_exchange_int", INTEGERS, EXCHANGE, .operand.integer = value,
                   .previous = previous);
}

tl_status tl_atomic_compare_exchange_int(tl_context *ctx, tl_tensor *tensor, int64_t index,
                                         int64_t expected, int64_t desired, int64_t *previous,
                                         bool *exchanged) {
    return PERFORM("atomic_compare_exchange_int", INTEGERS, COMPARE_EXCHANGE,
                   .operand.integer = desired, .expected.integer = expected, .previous = previous,
                   .exchanged = exchanged);
}

tl_status tl_atomic_fetch_min_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                  int64_t *previous) {
    return PERFORM("atomic_fetch_min_int", INTEGERS, MIN, .operand.integer = value,
                   .previous = previous);
}

tl_status tl_atomic_fetch_max_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                  int64_t *previous) {
    return PERFORM("atomic_fetch_max_int", INTEGERS, MAX, .operand.integer = value,
                   .previous = previous);
}

tl_status tl_atomic_wait_int(tl_context *ctx, const tl_tensor *tensor, int64_t index,
                             int64_t expected, int64_t timeout_ns, int64_t *value) {
    return PERFORM("atomic_wait_int", INTEGERS, WAIT, .expected.integer = expected,
                   .timeout_ns = timeout_ns, .previous = value);
}

tl_status tl_atomic_fetch_add(tl_context *ctx, tl_tensor *tensor, int64_t index, double delta,
                              double *previous) {
    return PERFORM("atomic_fetch_add", FLOATS, ADD, .operand.real = delta, .previous = previous);
}

tl_status tl_atomic_load(tl_context *ctx, const tl_tensor *tensor, int64_t index, double *value) {
    return PERFORM("atomic_load", FLOATS, LOAD, .previous = value);
}

tl_status tl_atomic_store(tl_context *ctx, tl_tensor *tensor, int64_t index, double value) {
    return PERFORM("atomic_store", FLOATS, EXCHANGE, .operand.real = value);
}

tl_status tl_atomic_exchange(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                             double *previous) {
    return PERFORM("atomic_exchange", FLOATS, EXCHANGE, .operand.real = value,
                   .previous = previous);
}

tl_status tl_atomic_compare_exchange(tl_context *ctx, tl_tensor *tensor, int64_t index,
                                     double expected, double desired, double *previous,
                                     bool *exchanged) {
    return PERFORM("atomic_compare_exchange", FLOATS, COMPARE_EXCHANGE, .operand.real = desired,
                   .expected.real = expected, .previous = previous, .exchanged = exchanged);
}

tl_status tl_atomic_fetch_min(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                              double *previous) {
    return PERFORM("atomic_fetch_min", FLOATS, MIN, .operand.real = value, .previous = previous);
}

tl_status tl_atomic_fetch_max(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                              double *previous) {
    return PERFORM("atomic_fetch_max", FLOATS, MAX, .operand.real = value, .previous = previous);
}

tl_status tl_atomic_wait(tl_context *ctx, const tl_tensor *tensor, int64_t index, double expected,
                         int64_t timeout_ns, double *value) {
    return PERFORM("atomic_wait", FLOATS, WAIT, .expected.real = expected, .timeout_ns = timeout_ns,
                   .previous = value);
}

static tl_status wake(tl_context *ctx, const tl_tensor *tensor, int64_t index) {
    element at;
    TL_TRY(locate(ctx, tensor, INTEGERS | FLOATS, index, &at));
    tl_os_futex_wake(futex_of(at), INT32_MAX, TL_FUTEX_SHARED);
    return TL_OK;
}

tl_status tl_atomic_wake(tl_context *ctx, const tl_tensor *tensor, int64_t index) {
    return TL_CALL(ctx, "atomic_wake", wake(ctx, tensor, index));
}

/* Roughly the CPU cycles of one atomic addition. */
enum { ACCUMULATE_CYCLES = 25 };

typedef struct accumulation {
    tl_iterator iterator;
    tl_dtype dtype;
} accumulation;

static void accumulate_range(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const accumulation *job = argument;
    tl_cursor cursor;
    tl_cursor_seek(&cursor, &job->iterator, (int64_t)begin);
    for (size_t position = begin; position < end; position++) {
        uint64_t term = load((element){cursor.data[1], job->dtype});
        update((element){cursor.data[0], job->dtype}, ADD, term, 0);
        tl_cursor_advance(&cursor, &job->iterator, 1);
    }
}

static tl_status accumulate(tl_context *ctx, const tl_tensor *src, const tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, INTEGERS | FLOATS));
    TL_TRY(tl_check_matching(ctx, "src", src, dst));
    TL_TRY(tl_check_broadcasts_to(ctx, "src", src, dst->shape, dst->rank));
    if (tl_count(dst) == 0) {
        return TL_OK;
    }
    if (tl_may_overlap(src, dst)) {
        TL_TRY(tl_snapshot(ctx, &src, src->dtype, TL_LAYOUT_ANY));
    }
    accumulation job = {.dtype = dst->dtype};
    tl_iterator_init(&job.iterator, (const tl_tensor *[]){dst, src}, 2, TL_ORDER_MEMORY);
    tl_parallel(ctx, (size_t)tl_count(dst), ACCUMULATE_CYCLES, accumulate_range, &job);
    return TL_OK;
}

tl_status tl_atomic_accumulate(tl_context *ctx, const tl_tensor *src, tl_tensor *dst) {
    return TL_CALL(ctx, "atomic_accumulate", accumulate(ctx, src, dst));
}
