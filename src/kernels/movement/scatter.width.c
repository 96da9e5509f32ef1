/* Scattering elements and slices. Each row has its own destination, so the results are the same
 * whether the inner loop goes along a row or across the rows. */
#include "kernels/movement/scatter.h"

#include "kernels/prefetch.h"
#include "kernels/simd/vector.h"

#include <stdlib.h>

enum { DESTINATION = TL_SCATTER_TO, INDICES = TL_SCATTER_INDICES, SOURCE = TL_SCATTER_SOURCE };

/* What a kernel does. It is a constant after inlining. */
typedef struct method {
    tl_combine combine;
    bool floating;
    int64_t size; /* of an element */
} method;

TL_INLINE vreal v_combined(method how, vreal a, vreal b) {
    switch (how.combine) {
    case TL_COMBINE_ADD:
        return how.floating ? a + b : (vreal)((vuint)a + (vuint)b);
    case TL_COMBINE_MULTIPLY:
        return how.floating ? a * b : (vreal)((vuint)a * (vuint)b);
    case TL_COMBINE_MIN:
        return how.floating ? v_min_nan(b, a) : v_select((vint)b < (vint)a, b, a);
    case TL_COMBINE_MAX:
        return how.floating ? v_max_nan(b, a) : v_select((vint)b > (vint)a, b, a);
    default:
        return b;
    }
}

TL_INLINE real combined_floats(tl_combine combine, real a, real b) {
    if (combine == TL_COMBINE_ADD || combine == TL_COMBINE_MULTIPLY) {
        return combine == TL_COMBINE_ADD ? a + b : a * b;
    }
    if (__builtin_expect(__builtin_isnan(b), 0)) {
        return b;
    }
    return combine == TL_COMBINE_MIN ? (b < a ? b : a) : (b > a ? b : a);
}

TL_INLINE uinteger combined_integers(tl_combine combine, uinteger a, uinteger b) {
    if (combine == TL_COMBINE_ADD || combine == TL_COMBINE_MULTIPLY) {
        return combine == TL_COMBINE_ADD ? a + b : a * b;
    }
    return ((integer)b < (integer)a) == (combine == TL_COMBINE_MIN) ? b : a;
}

TL_INLINE void combine_element(method how, void *to, const void *from) {
    if (how.combine == TL_COMBINE_REPLACE) {
        memcpy(to, from, (size_t)how.size);
    } else if (how.floating) {
        *(real *)to = combined_floats(how.combine, *(real *)to, *(const real *)from);
    } else {
        *(uinteger *)to = combined_integers(how.combine, *(uinteger *)to, *(const uinteger *)from);
    }
}

/* A longer slice than this is quicker to copy with memcpy. */
enum { MAX_VECTOR_COPY_BYTES = 1024 };

TL_INLINE void combine_slice(method how, char *to, const char *from, size_t length, bool repeats) {
    const size_t size = (size_t)how.size;
    if (how.combine == TL_COMBINE_REPLACE && !repeats &&
        (size < sizeof(real) || length * size > MAX_VECTOR_COPY_BYTES)) {
        memcpy(to, from, length * size);
        return;
    }
    if (size < sizeof(real)) {
        uint16_t value = 0;
        memcpy(&value, from, size);
        for (size_t i = 0; i < length; i++) {
            memcpy(to + i * size, &value, size);
        }
        return;
    }
    const vreal same = repeats ? (vreal)((vuint){0} + *(const uinteger *)from) : v_zero();
    size_t at = 0;
    for (; at + sizeof(vreal) <= length * size; at += sizeof(vreal)) {
        v_store(to + at, v_combined(how, v_load(to + at), repeats ? same : v_load(from + at)));
        __asm__ volatile(""); /* or gcc turns a copy into a call of memcpy */
    }
    const size_t left = length % LANES;
    if (left != 0) {
        const vreal source = repeats ? same : v_load_part(from + at, left);
        v_store_part(to + at, v_combined(how, v_load_part(to + at, left), source), left);
    }
}

/* The destinations are anywhere in a table, where no hardware prefetcher finds them. So the start
 * of one is fetched this many slices ahead. */
enum { PREFETCHED_SLICES = 8, PREFETCHED_BYTES = 512 };

TL_INLINE void scatter_slices(method how, const tl_slice_pair *pairs, size_t count, size_t length,
                              bool repeats) {
    const size_t fetched = tl_min_size(length * (size_t)how.size, PREFETCHED_BYTES);
    for (size_t i = 0; i < count; i++) {
        char *ahead = pairs[tl_min_size(i + PREFETCHED_SLICES, count - 1)].to;
        for (size_t at = 0; at < fetched; at += TL_CACHE_LINE) {
            tl_prefetch_for_write(ahead + at);
        }
        tl_prefetch_for_write(ahead + fetched - 1);
        combine_slice(how, pairs[i].to, pairs[i].from, length, repeats);
    }
}

/* An index has been validated, but another process may have changed it since. So it is read once,
 * and checked again. */
TL_INLINE uint64_t index_at(const char *address) {
    return *(const volatile uint64_t *)address;
}

/* Scatters `count` elements, whose operands are `step` bytes apart. An index moves its destination
 * by `index_step` bytes more. */
TL_INLINE void scatter_run(method how, size_t count, tl_row_operand from, tl_row_operand indices,
                           tl_row_operand to, int64_t index_step, uint64_t last) {
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < (int64_t)count; j++) {
        const uint64_t index = index_at(indices.data + j * indices.step);
        if (__builtin_expect(index <= last, 1)) {
            combine_element(how, to.data + j * to.step + (int64_t)index * index_step,
                            from.data + j * from.step);
        }
    }
}

static tl_row_operand transposed(tl_row_operand operand) {
    return (tl_row_operand){operand.data, operand.step, operand.stride};
}

/* Shorter rows than this are not worth a loop each. */
enum { SHORT_ROW = 8 };

TL_INLINE void scatter_elements(method how, const tl_rows *rows, uint64_t last) {
    tl_row_operand from = rows->operands[SOURCE], indices = rows->operands[INDICES];
    tl_row_operand to = {rows->operands[DESTINATION].data, rows->operands[DESTINATION].stride, 0};
    const int64_t index_step = rows->operands[DESTINATION].step, size = how.size;
    /* A broadcast source says nothing about the order in memory. */
    const tl_row_operand guide = from.stride != 0 && from.step != 0 ? from : indices;
    const bool across = rows->count > 1 && (llabs(guide.stride) < llabs(guide.step) ||
                                            rows->length < tl_min_size(rows->count, SHORT_ROW));
    const size_t runs = across ? rows->length : rows->count;
    const size_t count = across ? rows->count : rows->length;
    if (across) {
        from = transposed(from);
        indices = transposed(indices);
        to = transposed(to);
    }
    const bool shares_index = across && indices.step == 0 && from.step == size && to.step == size;
    const bool contiguous =
        indices.step == sizeof(int64_t) && from.step == size && to.step == 0 && index_step == size;
    for (int64_t run = 0; run < (int64_t)runs; run++) {
        tl_row_operand source = {from.data + run * from.stride, .step = from.step};
        tl_row_operand at = {indices.data + run * indices.stride, .step = indices.step};
        tl_row_operand target = {to.data + run * to.stride, .step = to.step};
        if (shares_index) {
            const uint64_t index = index_at(at.data);
            if (index <= last) {
                combine_slice(how, target.data + (int64_t)index * index_step, source.data, count,
                              false);
            }
        } else if (contiguous) { /* the same loop, with constant steps */
            source.step = size;
            at.step = sizeof(int64_t);
            target.step = 0;
            scatter_run(how, count, source, at, target, size, last);
        } else {
            scatter_run(how, count, source, at, target, index_step, last);
        }
    }
}

static void mean_of_floats(void *sums, size_t count, int64_t terms) {
    real *values = sums;
    if (count == 1) {
        *values /= (real)terms;
        return;
    }
    for (size_t i = 0; i < count; i += LANES) {
        v_store_up_to(values + i, v_load_up_to(values + i, count - i) / (real)terms, count - i);
    }
}

static void mean_of_integers(void *sums, size_t count, int64_t terms) {
    for (integer *sum = sums; sum < (integer *)sums + count; sum++) {
        *sum = (integer)(*sum / terms - (*sum % terms < 0));
    }
}

#define DEFINE_KERNEL(name, ...)                                                       \
    static void name##_elements(const tl_rows *rows, const void *parameters) {         \
        scatter_elements((method){__VA_ARGS__}, rows, *(const uint64_t *)parameters);  \
    }                                                                                  \
    static void name##_slices(const tl_slice_pair *pairs, size_t count, size_t length, \
                              bool repeats) {                                          \
        scatter_slices((method){__VA_ARGS__}, pairs, count, length, repeats);          \
    }
#define KERNEL(name) \
    { name##_elements, name##_slices }

DEFINE_KERNEL(add, TL_COMBINE_ADD, true, sizeof(real))
DEFINE_KERNEL(multiply, TL_COMBINE_MULTIPLY, true, sizeof(real))
DEFINE_KERNEL(min, TL_COMBINE_MIN, true, sizeof(real))
DEFINE_KERNEL(max, TL_COMBINE_MAX, true, sizeof(real))
DEFINE_KERNEL(add_integers, TL_COMBINE_ADD, false, sizeof(real))
DEFINE_KERNEL(multiply_integers, TL_COMBINE_MULTIPLY, false, sizeof(real))
DEFINE_KERNEL(min_integers, TL_COMBINE_MIN, false, sizeof(real))
DEFINE_KERNEL(max_integers, TL_COMBINE_MAX, false, sizeof(real))
DEFINE_KERNEL(replace, TL_COMBINE_REPLACE, false, sizeof(real))
#if TL_WIDTH == 32
DEFINE_KERNEL(replace_bytes, TL_COMBINE_REPLACE, false, 1)
DEFINE_KERNEL(replace_halves, TL_COMBINE_REPLACE, false, 2)
#endif

TL_DEFINE_BY_WIDTH(tl_scatter_kernels) = {
    .floats = {KERNEL(add), KERNEL(multiply), KERNEL(min), KERNEL(max)},
    .integers = {KERNEL(add_integers), KERNEL(multiply_integers), KERNEL(min_integers),
                 KERNEL(max_integers)},
    .mean_of_floats = mean_of_floats,
    .mean_of_integers = mean_of_integers,
    .replace = KERNEL(replace),
#if TL_WIDTH == 32
    .replace_narrow = {KERNEL(replace_bytes), KERNEL(replace_halves)},
#endif
};
