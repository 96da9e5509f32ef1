/* Calls that select by value. */
#include "robustness/fuzz/script/operands.h"

static void masking(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    tl_tensor *mask = operand(retyped(narrowed(f), TL_BOOL)), *value = operand(narrowed(f));
    step(choose(2) ? tl_masked_select(ctx, x, mask, result())
                   : tl_masked_fill(ctx, x, mask, value, result()));
}

static void nonzero(void) {
    allow_huge();
    tl_tensor *x = any_tensor();
    step(tl_nonzero(ctx, x, result()));
}

static void unique(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    int32_t axis = any_axis(f);
    tl_tensor **results[3];
    for (size_t index = 0; index < COUNT_OF(results); index++) {
        results[index] = choose(4) != 3 ? result() : NULL;
    }
    step(choose(2) ? tl_unique(ctx, x, results[0], results[1], results[2])
                   : tl_unique_along(ctx, x, axis, results[0], results[1], results[2]));
}

static void searchsorted(void) {
    form f;
    tl_tensor *values = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    f.rank = f.rank > 0 && choose(2) ? f.rank : 1;
    f.shape[f.rank - 1] = choose_size();
    tl_tensor *sorted = operand(f);
    step(tl_searchsorted(ctx, sorted, values, choose(2), result()));
}

static void counting(void) {
    bool encodes = choose(2);
    form f = choose_form(integer_dtype(), !encodes, encodes ? TL_MAX_RANK : 1);
    int64_t bound = 1 + choose(40);
    tl_tensor *x = operand_below(f, bound), *weights = optional(retyped(f, any_dtype()));
    step(encodes ? tl_one_hot(ctx, x, mostly(choose(2) ? bound : -1), any_dtype(), result())
                 : tl_bincount(ctx, x, weights, mostly(choose(50)), result()));
}

static void repeat_interleave(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    size_t axis = choose_axis(f);
    form counts = narrowed(FORM(integer_dtype(), f.rank != 0 ? f.shape[axis] : 1));
    tl_tensor *repeats = operand_below(counts, 1 + choose(24));
    step(tl_repeat_interleave(ctx, x, repeats, axis_argument(f, axis), result()));
}

FAMILY(select_family, NULL, masking, nonzero, unique, searchsorted, counting, repeat_interleave);
