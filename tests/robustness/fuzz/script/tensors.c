/* Calls that make tensors and views, copy them and use their elements atomically. */
#include "robustness/fuzz/script/operands.h"

#include "tensor/dlpack.h"

static form any_form(void) {
    return twisted(choose_form(any_dtype(), 0, TL_MAX_RANK));
}

/* The bytes of `f`, or of a few elements if that is too many, and rarely another number. */
static size_t bytes_of(form f) {
    size_t bytes = tl_dtype_size(f.dtype);
    for (size_t axis = 0; axis < f.rank; axis++) {
        bytes *= (size_t)f.shape[axis];
    }
    return (size_t)mostly((int64_t)bytes) % (1 << 18);
}

static void constants(void) {
    form f = any_form();
    unsigned kind = choose(4);
    size_t bytes = bytes_of(f);
    step(kind == 0   ? tl_tensor_zeros(ctx, f.dtype, SHAPE_OF(f), out())
         : kind == 1 ? tl_tensor_full(ctx, f.dtype, SHAPE_OF(f), choose_real(3), out())
         : kind == 2 ? tl_tensor_full_int(ctx, f.dtype, SHAPE_OF(f), mostly(3), out())
                     : tl_tensor_from_data(ctx, f.dtype, SHAPE_OF(f), OR_NULL(buffer_of(bytes)),
                                           bytes, out()));
}

static int64_t any_integer(void) {
    return choose(4) == 3 ? choose_extreme() : (int64_t)choose(256) - 100;
}

static void ranges(void) {
    tl_dtype dtype = twisted((form){any_dtype(), 0, {0}}).dtype;
    unsigned kind = choose(3);
    int64_t start = any_integer(), stop = any_integer(), stride = any_integer();
    step(kind == 0
             ? tl_tensor_identity(ctx, dtype, mostly(choose_size()), mostly(choose_size()), out())
         : kind == 1
             ? tl_tensor_arange_int(ctx, dtype, start, stop, stride, out())
             : tl_tensor_arange(ctx, dtype, choose_real((double)start), choose_real((double)stop),
                                choose_real((double)stride), out()));
}

static void count_release(void *releases) {
    ++*(int *)releases;
}

/* Strides that no memory is behind can be asked for, as long as the tensor is not read. */
static void borrow(void) {
    form f = any_form();
    int64_t strides[COUNT_OF(f.shape)];
    for (size_t axis = 0; axis < f.rank; axis++) {
        strides[axis] = mostly_between(-9, 40);
    }
    int releases = 0;
    tl_borrow_options *options =
        SIZED(tl_borrow_options, .strides = OR_NULL(exact_copy(strides, f.rank * sizeof *strides)),
              .release = count_release, .user = &releases, .flags = flags_of(TL_BORROW_READ_ONLY));
    char *data = (char *)buffer_of(16) + (rarely() ? choose(8) : 0);
    tl_tensor *x;
    bool made =
        step(tl_tensor_borrow(ctx, f.dtype, SHAPE_OF(f), OR_NULL(data), options, out_to(&x)));
    REQUIRE(releases == 0);
    tl_tensor_destroy(x);
    REQUIRE(releases == (made && options != NULL));
}

static void to_data(void) {
    tl_tensor *x = any_tensor();
    size_t bytes = bytes_of(form_of(x));
    char *data = buffer_of(bytes);
    uint64_t zeros = digest_bytes(0, data, bytes);
    bool copied = step(tl_tensor_to_data(ctx, x, OR_NULL(data), bytes));
    record(digest_bytes(0, data, bytes));
    REQUIRE(copied || digest_bytes(0, data, bytes) == zeros);
}

static tl_tensor *viewed(form *f) {
    allow_huge();
    return leading(any_dtype(), 0, TL_MAX_RANK, f);
}

static void simple_views(void) {
    form f;
    tl_tensor *x = viewed(&f);
    unsigned kind = choose(6);
    step(kind == 0   ? tl_tensor_alias(ctx, x, out())
         : kind == 5 ? tl_tensor_detach(ctx, x, out())
         : kind == 1 ? tl_tensor_read_only(ctx, x, out())
         : kind == 2 ? tl_tensor_transpose(ctx, x, any_axis(f), any_axis(f), out())
         : kind == 3 ? tl_tensor_squeeze(ctx, x, any_axis(f), out())
                     : tl_tensor_unsqueeze(ctx, x, any_axis(f) / 2 + (int32_t)choose(2), out()));
}

/* The same elements in another shape: neighbouring axes are joined, and others are cut in two. */
static form regrouped(form f) {
    form to = {f.dtype, 0, {0}};
    for (size_t axis = 0; axis < f.rank; axis++) {
        int64_t size = f.shape[axis], factor = 1 + choose(4);
        if (to.rank != 0 && choose(2)) {
            size *= to.shape[--to.rank];
        }
        if (to.rank + f.rank - axis < COUNT_OF(to.shape) && size % factor == 0 && choose(2)) {
            to.shape[to.rank++] = factor;
            size /= factor;
        }
        to.shape[to.rank++] = size;
    }
    if (choose(2)) {
        to.shape[choose_axis(to)] = -1;
    }
    return twisted(to);
}

static void reshape(void) {
    form f;
    tl_tensor *x = viewed(&f);
    form to = regrouped(f);
    step((choose(2) ? tl_tensor_view : tl_tensor_reshape)(ctx, x, SHAPE_OF(to), out()));
}

static void permute(void) {
    form f;
    tl_tensor *x = viewed(&f);
    axes order = choose_axes(f, f.rank);
    step(tl_tensor_permute(ctx, x, AXES_OF(order), out()));
}

static void slice(void) {
    form f;
    tl_tensor *x = viewed(&f);
    step(choose(2) ? tl_tensor_select(ctx, x, any_axis(f), mostly_between(-2, 2), out())
                   : tl_tensor_slice(ctx, x, any_axis(f), mostly_between(-3, 3), any_integer(),
                                     mostly_between(1, 3), out()));
}

static void broadcast(void) {
    form to = any_form();
    tl_tensor *x = choose(4) == 3 ? any_tensor() : operand(narrowed(to));
    if (choose(2)) {
        to.shape[choose_axis(to)] = -1;
    }
    step(tl_tensor_broadcast(ctx, x, SHAPE_OF(to), out()));
}

static void dlpack(void) {
    tl_tensor *x = viewed(&(form){0});
    DLManagedTensorVersioned *versioned = NULL;
    DLManagedTensor *legacy = NULL;
    if (choose(2) ? step(tl_dlpack_export(ctx, x, out_to(&versioned)))
                  : step(tl_dlpack_export_legacy(ctx, x, out_to(&legacy)))) {
        if (versioned != NULL && !step(tl_dlpack_import(ctx, OR_NULL(versioned), out()))) {
            versioned->deleter(versioned);
        }
        if (legacy != NULL && !step(tl_dlpack_import_legacy(ctx, OR_NULL(legacy), out()))) {
            legacy->deleter(legacy);
        }
    }
}

static void fill(void) {
    tl_tensor *x = written(any_tensor());
    step(choose(2) ? tl_fill(ctx, choose_real(7), x) : tl_fill_int(ctx, any_integer(), x));
}

static void copy(void) {
    form f;
    tl_tensor *destination = written(leading(any_dtype(), 0, TL_MAX_RANK, &f));
    step(tl_copy(ctx, operand(narrowed(retyped(f, any_dtype()))), destination));
}

static void cast(void) {
    tl_tensor *x = viewed(&(form){0});
    unsigned kind = choose(4);
    step(kind == 0   ? tl_contiguous(ctx, x, out())
         : kind == 1 ? tl_channels_last(ctx, x, out())
                     : tl_cast(ctx, x, (tl_dtype)mostly_between(TL_F32, TL_BOOL), result()));
}

static void atomic_integers(void) {
    static tl_status (*const updates[])(tl_context *, tl_tensor *, int64_t, int64_t, int64_t *) = {
        tl_atomic_fetch_add_int, tl_atomic_exchange_int, tl_atomic_fetch_min_int,
        tl_atomic_fetch_max_int};
    tl_tensor *x = written(leading(choose(2) ? TL_I32 : TL_I64, 0, TL_MAX_RANK, &(form){0}));
    int64_t index = mostly_between(0, 5), value = any_integer(), seen = 0;
    int64_t *previous = OR_NULL(&seen);
    unsigned kind = choose(8);
    step(kind == 0   ? tl_atomic_load_int(ctx, x, index, previous)
         : kind == 1 ? tl_atomic_store_int(ctx, x, index, value)
         : kind == 2 ? tl_atomic_wait_int(ctx, x, index, value, 0, previous)
         : kind == 3 ? tl_atomic_compare_exchange_int(ctx, x, index, choose(3), value, previous,
                                                      OR_NULL(&(bool){false}))
                     : CHOOSE_FROM(updates)(ctx, x, index, value, previous));
    RECORD(seen);
}

static void atomic_floats(void) {
    static tl_status (*const updates[])(tl_context *, tl_tensor *, int64_t, double, double *) = {
        tl_atomic_fetch_add, tl_atomic_exchange, tl_atomic_fetch_min, tl_atomic_fetch_max};
    tl_tensor *x = written(leading(float_dtype(), 0, TL_MAX_RANK, &(form){0}));
    int64_t index = mostly_between(0, 5);
    double value = choose_real(1), seen = 0, *previous = OR_NULL(&seen);
    unsigned kind = choose(9);
    step(kind == 0   ? tl_atomic_load(ctx, x, index, previous)
         : kind == 1 ? tl_atomic_store(ctx, x, index, value)
         : kind == 2 ? tl_atomic_wait(ctx, x, index, value, 0, previous)
         : kind == 3 ? tl_atomic_wake(ctx, x, index)
         : kind == 4 ? tl_atomic_compare_exchange(ctx, x, index, choose_real(0), value, previous,
                                                  OR_NULL(&(bool){false}))
                     : CHOOSE_FROM(updates)(ctx, x, index, value, previous));
    RECORD(seen);
}

static void accumulate(void) {
    form f;
    tl_tensor *destination = leading(choose(2) ? float_dtype() : integer_dtype(), 0, 4, &f);
    step(tl_atomic_accumulate(ctx, operand(narrowed(f)), written(destination)));
}

FAMILY(tensor_family, NULL, constants, ranges, borrow, to_data, simple_views, reshape, permute,
       slice, broadcast, dlpack, fill, copy, cast, atomic_integers, atomic_floats, accumulate);
