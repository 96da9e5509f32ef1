/* Choosing dtypes, shapes and axes. */
#include "robustness/fuzz/script/operands.h"

tl_dtype any_dtype(void) {
    return TL_F32 + choose(TL_BOOL);
}

tl_dtype float_dtype(void) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F64, TL_F32, TL_F16, TL_F32, TL_BF16};
    return rarely() ? any_dtype() : CHOOSE_FROM(dtypes);
}

tl_dtype integer_dtype(void) {
    static const tl_dtype dtypes[] = {TL_I64, TL_I32, TL_I64, TL_I16, TL_I8, TL_U8};
    return rarely() ? any_dtype() : CHOOSE_FROM(dtypes);
}

int64_t choose_size(void) {
    static const int64_t edges[] = {47,  48,  63,  64,  65,  96,  127,  129,
                                    193, 255, 257, 385, 513, 777, 1025, 4099};
    unsigned choice = choose(256);
    return choice < 144   ? 1 + choice % 6
           : choice < 216 ? 1 + (choice - 144) % 36
           : choice < 248 ? edges[choice % COUNT_OF(edges)]
           : choice < 253 ? 0
                          : choose_extreme() & ((INT64_C(1) << 57) - 1);
}

form choose_form(tl_dtype dtype, size_t least_rank, size_t most_rank) {
    enum { USUAL_ELEMENTS = 1 << 13 };
    size_t common_most = most_rank > least_rank + 3 && choose(4) != 3 ? least_rank + 3 : most_rank;
    form f = {dtype, least_rank + choose(common_most - least_rank + 1), {0}};
    int64_t room = USUAL_ELEMENTS;
    for (size_t axis = f.rank; axis-- > 0;) {
        int64_t size = choose_size();
        if (size != 0 && size <= USUAL_ELEMENTS) {
            size = size <= room ? size : 1 + size % room;
            room /= size;
        }
        f.shape[axis] = size;
    }
    return f;
}

form twisted(form f) {
    if (!rarely()) {
        return f;
    }
    size_t axis = choose_axis(f);
    switch (choose(6)) {
    case 0:
        return retyped(f, (tl_dtype)mostly_between(TL_F32, TL_BOOL));
    case 1:
        f.shape[axis] = choose_size();
        return f;
    case 2:
        f.shape[axis] = choose(2) ? choose_extreme() : -1;
        return f;
    case 3:
        f.shape[axis] += f.shape[axis] < INT64_MAX;
        return f;
    default:
        for (size_t added = f.rank; added < COUNT_OF(f.shape); added++) {
            f.shape[added] = 1;
        }
        f.rank = choose(COUNT_OF(f.shape) + 1);
        return f;
    }
}

form form_of(const tl_tensor *x) {
    form f = {x != NULL ? tl_tensor_dtype(x) : TL_F32, tl_tensor_rank(x), {0}};
    for (size_t axis = 0; axis < f.rank; axis++) {
        f.shape[axis] = tl_tensor_shape(x)[axis];
    }
    return f;
}

form narrowed(form f) {
    if (choose(2)) {
        unsigned ones = choose(256);
        size_t dropped = choose(f.rank + 1);
        f.rank -= dropped;
        for (size_t axis = 0; axis < f.rank; axis++) {
            f.shape[axis] = ones >> axis & 1 ? 1 : f.shape[axis + dropped];
        }
    }
    return f;
}

form retyped(form f, tl_dtype dtype) {
    f.dtype = dtype;
    return f;
}

size_t choose_axis(form f) {
    return choose(f.rank != 0 ? f.rank : 1);
}

int32_t axis_argument(form f, size_t axis) {
    return (int32_t)mostly((int64_t)axis - (choose(2) ? (int64_t)f.rank : 0));
}

int32_t any_axis(form f) {
    return axis_argument(f, choose_axis(f));
}

axes choose_axes(form f, size_t count) {
    axes chosen = {rarely() ? choose(COUNT_OF(chosen.list) + 1) : count, {0}};
    for (size_t axis = 0; axis < f.rank; axis++) {
        size_t other = choose(axis + 1);
        chosen.list[axis] = chosen.list[other];
        chosen.list[other] = axis_argument(f, axis);
    }
    return chosen;
}
