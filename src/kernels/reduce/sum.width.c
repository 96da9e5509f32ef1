/* Plain sums, in the order of fold.width.c: term `i` goes to slot `i % SLOTS`, a slot's terms
 * within a band are added first, and the slots end in a pairwise tree. Adding a zero changes only
 * the sign of a zero, so missing terms count as zeros, and a last zero makes that sign positive. */
#include "kernels/reduce/sum.h"

#include "kernels/simd/chains.h"
#include "kernels/simd/loop.h"

#define SLOTS LONG_CHAINS
#define REPEATS ((size_t)4)
#define BAND (REPEATS * SLOTS)
#define RUN (TL_SUM_RUN_BYTES / sizeof(real))
#define ROLLED _Pragma("GCC unroll 1")

enum { X, RESULT };
enum { FEW_PIECES = 4 };

/* Adds the first `count` elements of a band to the slots. */
TL_INLINE void add_band(vreal slots[LONG_VECTORS], const real *x, size_t count) {
    EACH(v, LONG_VECTORS) {
        if (v * LANES >= count) {
            return;
        }
        vreal part = v_load_up_to(x + v * LANES, count - v * LANES);
        TL_UNROLL
        for (size_t at = SLOTS + v * LANES; at < BAND; at += SLOTS) {
            if (at >= count) {
                break;
            }
            part += v_load_up_to(x + at, count - at);
        }
        slots[v] += part;
    }
}

/* The slots of a contiguous row, folded into one vector. */
TL_INLINE vreal sum_row(const real *x, size_t length) {
    vreal slots[LONG_VECTORS] = {{0}};
    const size_t whole = length - length % BAND;
    for (size_t i = 0; i < whole; i += BAND) {
        add_band(slots, x + i, BAND);
    }
    add_band(slots, x + whole, length % BAND);
    return v_fold_chains(slots, LONG_VECTORS);
}

/* Short rows would spend most of their time on the horizontal sum, so LANES of them share one. */
static void sum_rows(tl_row_operand x, size_t count, size_t length, tl_row_operand y) {
    for (size_t first = 0; first < count; first += LANES) {
        const size_t taken = tl_min_size(count - first, LANES);
        vreal sums[LANES];
        for (size_t row = 0; row < taken; row++) {
            sums[row] = sum_row((const real *)(x.data + (int64_t)(first + row) * x.stride), length);
        }
        char *to = y.data + (int64_t)first * y.stride;
        if (taken == LANES && y.stride == (int64_t)sizeof(real)) {
            v_store(to, v_sum_each(sums));
            continue;
        }
        for (size_t row = 0; row < taken; row++) {
            *(real *)(to + (int64_t)row * y.stride) = v_sum(sums[row]);
        }
    }
}

static void along(const tl_rows *rows, const void *piece_length) {
    const size_t length = rows->length, piece = *(const size_t *)piece_length;
    const size_t whole = length / piece;
    /* With few pieces, each goes through all the rows, so that successive loops have one length. */
    if (whole < FEW_PIECES) {
        for (size_t i = 0; i < tl_max_size(tl_divide_up(length, piece), 1); i++) {
            tl_row_operand x = rows->operands[X], y = rows->operands[RESULT];
            x.data += i * piece * sizeof(real);
            y.data += (int64_t)i * y.step;
            sum_rows(x, rows->count, tl_min_size(piece, length - i * piece), y);
        }
        return;
    }
    for (size_t row = 0; row < rows->count; row++) {
        tl_row_operand x = {tl_row_element(rows, X, row, 0),
                            .stride = (int64_t)(piece * sizeof(real))};
        tl_row_operand y = {tl_row_element(rows, RESULT, row, 0),
                            .stride = rows->operands[RESULT].step};
        sum_rows(x, whole, piece, y);
        if (length % piece != 0) {
            x.data += (int64_t)whole * x.stride;
            y.data += (int64_t)whole * y.stride;
            sum_rows(x, 1, length % piece, y);
        }
    }
}

/* A matrix whose columns are summed. If it is narrow and dense, several consecutive rows count as
 * one run, so that the vectors are full and the reads are long. Their slots are then side by side,
 * and are added together last, as the tree has it. */
typedef struct columns {
    const char *x;
    int64_t step; /* in bytes, from one run to the next */
    size_t width; /* of a run */
    size_t runs;  /* the whole ones */
    size_t slots; /* a power of two: run `i` goes to slot `i % slots` */
    /* How many terms a slot has, rounded up to 1, 2, REPEATS or an even number of bands. */
    size_t terms;
    const real *last, *zeros; /* the run after the whole ones, padded with zeros; those after it */
    size_t scratch_step;      /* in elements */
    /* Unless zero, the runs are in groups of this many, `group_step` bytes apart, and the first is
     * number `start` from `x`. */
    size_t group, start;
    int64_t group_step;
} columns;

TL_INLINE const real *run_at(const columns *matrix, size_t run) {
    if (matrix->group == 0) {
        return (const real *)(matrix->x + (int64_t)run * matrix->step);
    }
    run += matrix->start;
    return (const real *)(matrix->x + (int64_t)(run / matrix->group) * matrix->group_step +
                          (int64_t)(run % matrix->group) * matrix->step);
}

/* One pass reads this many runs together. */
enum { STREAMS = TL_SUM_STREAMS };

typedef enum { PAIRWISE, TWO_CHAINS, TWO_MORE_CHAINS } pass_kind;

TL_INLINE vreal add_streams(pass_kind kind, const real *const from[STREAMS], const real *sums,
                            size_t at, size_t count) {
    vreal v[STREAMS];
    EACH(i, STREAMS) {
        v[i] = v_load_up_to(from[i] + at, count);
    }
    if (kind == PAIRWISE) {
        return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
    }
    const vreal first = v[0] + v[1] + v[2] + v[3], second = v[4] + v[5] + v[6] + v[7];
    return (kind == TWO_MORE_CHAINS ? v_load(sums + at) + first : first) + second;
}

/* The sums of unfinished subtrees are a stack of runs in the scratch. A new one goes at `top`,
 * unless it completes the `merges` below it: it is then added to those, and takes the lowest's
 * place. */
typedef struct subtree_stack {
    real *top;
    size_t merges;
} subtree_stack;

TL_INLINE void push(subtree_stack stack, size_t step, size_t at, vreal *sums, size_t vectors) {
    real *to = stack.top + at;
    ROLLED
    for (size_t merge = 0; merge < stack.merges; merge++) {
        to -= step;
        EACH(v, vectors) {
            sums[v] += v_load(to + v * LANES);
        }
    }
    EACH(v, vectors) {
        v_store(to + v * LANES, sums[v]);
    }
}

/* Adds up the runs with these numbers. */
TL_INLINE void pass(pass_kind kind, const columns *matrix, const size_t runs[STREAMS],
                    subtree_stack stack) {
    const real *from[STREAMS];
    EACH(i, STREAMS) {
        from[i] = runs[i] < matrix->runs    ? run_at(matrix, runs[i])
                  : runs[i] == matrix->runs ? matrix->last
                                            : matrix->zeros;
    }
    const size_t width = matrix->width, step = matrix->scratch_step;
    size_t at = 0;
    for (; at + 2 * LANES <= width; at += 2 * LANES) {
        vreal sums[] = {add_streams(kind, from, stack.top, at, LANES),
                        add_streams(kind, from, stack.top, at + LANES, LANES)};
        push(stack, step, at, sums, 2);
    }
    ROLLED
    for (; at < width; at += LANES) {
        vreal sum = add_streams(kind, from, stack.top, at, tl_min_size(width - at, LANES));
        push(stack, step, at, &sum, 1);
    }
}

/* Sums the subtree of the slots `first`, `first + spacing` and so on. gcc would make a copy of it
 * for the first call, which gains nothing. */
#if __has_attribute(noclone)
__attribute__((noclone))
#endif
static void
sum_subtree(const columns *matrix, size_t first, size_t spacing, subtree_stack stack) {
    const size_t slots = matrix->slots, taken = slots / spacing;
    size_t runs[STREAMS];
    if (taken > 1 && taken * matrix->terms > STREAMS) {
        sum_subtree(matrix, first, 2 * spacing, (subtree_stack){stack.top, 0});
        sum_subtree(matrix, first + spacing, 2 * spacing,
                    (subtree_stack){stack.top + matrix->scratch_step, stack.merges + 1});
    } else if (matrix->terms < REPEATS) {
        /* A slot's second term is where the tree would put that of twice as many slots. */
        static const uint8_t bit_reversed[STREAMS] = {0, 4, 2, 6, 1, 5, 3, 7};
        EACH(i, STREAMS) {
            runs[i] = first + bit_reversed[i] * spacing;
        }
        pass(PAIRWISE, matrix, runs, stack);
    } else {
        /* The chains are those of two slots, or of two bands of one slot. */
        const size_t apart = taken > 1 ? spacing : REPEATS * slots;
        for (size_t term = 0; term < matrix->terms; term += STREAMS) {
            EACH(i, STREAMS) {
                runs[i] = first + (term + i % REPEATS) * slots + i / REPEATS * apart;
            }
            const subtree_stack now = {stack.top,
                                       term + STREAMS < matrix->terms ? 0 : stack.merges};
            if (term == 0) {
                pass(TWO_CHAINS, matrix, runs, now);
            } else {
                pass(TWO_MORE_CHAINS, matrix, runs, now);
            }
        }
    }
}

/* Sums `count` columns, at most RUN, from `first`. */
static void sum_columns(const tl_rows *rows, size_t first, size_t count) {
    const size_t length = rows->length;
    const int64_t step = rows->operands[X].step;
    columns matrix = {tl_row_element(rows, X, first, 0), .slots = SLOTS, .group = rows->run_length,
                      .start = rows->start, .group_step = rows->run_step};
    while (matrix.slots > STREAMS && length <= matrix.slots / 2) {
        matrix.slots /= 2;
    }
    const size_t terms = tl_max_size(tl_divide_up(length, SLOTS), 1);
    matrix.terms = terms <= 2 ? terms : terms <= REPEATS ? REPEATS : tl_round_up(terms, STREAMS);
    const size_t widest = tl_sum_joined_bytes(length, sizeof(real)) / sizeof(real);
    size_t joined = 1;
    while (matrix.group == 0 && step == (int64_t)(count * sizeof(real)) &&
           2 * joined * count <= widest && matrix.slots > 1 &&
           matrix.slots * matrix.terms > STREAMS) {
        joined *= 2;
        matrix.slots /= 2;
    }
    matrix.step = step * (int64_t)joined;
    matrix.width = count * joined;
    matrix.runs = length / joined;
    matrix.scratch_step = tl_sum_padded(matrix.width * sizeof(real)) / sizeof(real);

    real *zeros = rows->scratch, *last = zeros + matrix.scratch_step;
    real *sums = last + matrix.scratch_step;
    matrix.zeros = matrix.last = zeros;
    if (matrix.runs < matrix.slots * matrix.terms) {
        memset(zeros, 0, matrix.width * sizeof(real));
    }
    const size_t left = length % joined * count;
    if (left > 0) {
        memcpy(last, matrix.x + (int64_t)matrix.runs * matrix.step, left * sizeof(real));
        memset(last + left, 0, (matrix.width - left) * sizeof(real));
        matrix.last = last;
    }
    sum_subtree(&matrix, 0, 1, (subtree_stack){sums, 0});
    /* The scratch has room for whole vectors. The last one overwrites only what has been read. */
    for (size_t half = matrix.width / 2; half >= count; half /= 2) {
        for (size_t at = 0; at < half; at += LANES) {
            v_store(sums + at, v_load(sums + at) + v_load(sums + half + at));
        }
    }
    real *y = tl_row_element(rows, RESULT, first, 0);
    for (size_t at = 0; at < count; at += LANES) {
        v_store_up_to(y + at, v_load(sums + at) + 0, count - at);
    }
}

static void across(const tl_rows *rows, const void *unused) {
    (void)unused;
    for (size_t first = 0; first < rows->count; first += RUN) {
        sum_columns(rows, first, tl_min_size(rows->count - first, RUN));
    }
}

/* The slots hold only two values: the first `longer` of them have one more term than the rest. That
 * stays so at each level of the tree. */
TL_INLINE vreal sum_of_copies(vreal x, size_t length) {
    const vreal parts[REPEATS + 1] = {v_zero(), x, x + x, x + x + x, x + x + x + x};
    vreal bands = v_zero();
    for (size_t band = 0; band < length / BAND; band++) {
        bands += parts[REPEATS];
    }
    const size_t terms = length % BAND / SLOTS;
    vreal front = bands + parts[terms + 1], back = bands + parts[terms];
    size_t longer = length % SLOTS;
    for (size_t half = SLOTS / 2; half > 0; half /= 2) {
        const vreal mixed = front + back;
        front = longer >= half ? front + front : mixed;
        back = longer >= half ? mixed : back + back;
        longer %= half;
    }
    return back;
}

VECTOR_KERNEL(copies, vreal, 1, sum_of_copies(a, *(const size_t *)parameters))

TL_DEFINE_BY_WIDTH(tl_sum_kernels) = {along, across, copies};
