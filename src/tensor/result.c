/* An operation's results and temporaries. */
#include "tensor/result.h"

#include "tensor/copy.h"

static void destroy_temporary(tl_context *ctx, tl_status status, void *tensor, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_tensor_destroy(tensor);
}

static void copy_back(tl_context *ctx, tl_status status, void *buffer, void *destination) {
    if (status == TL_OK) {
        tl_copy_elements(ctx, buffer, destination);
    }
    tl_tensor_destroy(buffer);
}

static bool same_elements(const tl_tensor *a, const tl_tensor *b) {
    return a->data == b->data && tl_element_size(a->dtype) == tl_element_size(b->dtype) &&
           tl_same_shape_and_strides(a, b);
}

static bool overlaps_an_input(const tl_context *ctx, const tl_tensor *destination, bool in_place) {
    const tl_operand *operands = tl_operands(ctx->frame);
    for (size_t i = 0; i < ctx->frame->operand_count; i++) {
        const tl_tensor *input = operands[i].tensor;
        if (operands[i].role == TL_ROLE_INPUT && !(in_place && same_elements(input, destination)) &&
            tl_may_overlap(input, destination)) {
            return true;
        }
    }
    return false;
}

/* A new tensor of the shape of `like`, in its axis order unless a layout is named. */
static tl_status allocate_like(tl_context *ctx, const tl_tensor *like, tl_dtype dtype,
                               tl_layout layout, tl_tensor **out) {
    tl_tensor description = *like;
    description.dtype = dtype;
    if (layout == TL_LAYOUT_ANY) {
        tl_set_layout_like(&description, like);
    } else {
        tl_set_layout(&description, layout);
    }
    return tl_tensor_allocate(ctx, &description, out);
}

/* Whether `y` takes its axis order from `like`. A row-major `like` of another shape is ignored: the
 * strides of its axes of size 1 are arbitrary, and must not place longer axes. */
static bool inherits_axis_order(const tl_tensor *like, const tl_tensor *y) {
    return like != NULL && like->rank == y->rank && y->rank > 1 &&
           (tl_has_shape(like, y->shape, y->rank) || !tl_has_layout(like, TL_LAYOUT_ROW_MAJOR));
}

static tl_status new_result(tl_context *ctx, tl_tensor **result, const tl_result_spec *spec,
                            tl_tensor **y) {
    tl_tensor description;
    TL_TRY(tl_describe(ctx, spec->dtype, spec->shape, spec->rank, &description));
    if (inherits_axis_order(spec->like, &description)) {
        tl_set_layout_like(&description, spec->like);
    } else if (spec->new_layout != TL_LAYOUT_ANY) {
        tl_set_layout(&description, spec->new_layout);
    }
    TL_TRY(tl_result_allocate(ctx, &description, y));
    return tl_hand_over(ctx, tl_tensor_destroy_untyped, *y, result);
}

tl_status tl_result(tl_context *ctx, tl_tensor **result, const tl_result_spec *spec,
                    tl_tensor **y) {
    const char *name = spec->name != NULL ? spec->name : "result";
    TL_REQUIRE(ctx, result != NULL, TL_ERR_ARGUMENT, "%s is NULL", name);
    tl_tensor *destination = *result;
    bool overlaps = false;
    if (destination == NULL) {
        TL_TRY(new_result(ctx, result, spec, &destination));
    } else {
        TL_TRY(tl_check_destination(ctx, name, destination, TL_ALL_DTYPES));
        TL_REQUIRE(ctx, destination->dtype == spec->dtype, TL_ERR_DTYPE, "%s is %s, expected %s",
                   name, tl_dtype_name(destination->dtype), tl_dtype_name(spec->dtype));
        TL_TRY(tl_check_shape(ctx, name, destination, spec->shape, spec->rank));
        overlaps = overlaps_an_input(ctx, destination, spec->in_place);
    }
    tl_dtype work_dtype = spec->work_dtype != 0 ? spec->work_dtype : spec->dtype;
    if (!overlaps && work_dtype == spec->dtype && tl_has_layout(destination, spec->work_layout)) {
        *y = destination;
        return TL_OK;
    }
    TL_TRY(allocate_like(ctx, destination, work_dtype, spec->work_layout, y));
    return tl_defer(ctx, copy_back, *y, destination);
}

tl_status tl_check_distinct(tl_context *ctx, const char *a_name, tl_tensor *const *a,
                            const char *b_name, tl_tensor *const *b) {
    if (a == NULL || b == NULL) {
        return TL_OK;
    }
    bool same =
        *a != NULL && *b != NULL ? (*a)->data == (*b)->data && tl_may_overlap(*a, *b) : a == b;
    TL_REQUIRE(ctx, !same, TL_ERR_ARGUMENT, "%s and %s are the same tensor", a_name, b_name);
    return TL_OK;
}

tl_status tl_destroy_later(tl_context *ctx, tl_tensor *tensor) {
    return tl_defer(ctx, destroy_temporary, tensor, NULL);
}

tl_status tl_temporary(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                       tl_tensor **out) {
    TL_TRY(tl_tensor_new(ctx, dtype, shape, rank, out));
    return tl_destroy_later(ctx, *out);
}

tl_status tl_duplicate(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_layout layout,
                       tl_tensor **out) {
    TL_TRY(allocate_like(ctx, x, dtype, layout, out));
    tl_copy_elements(ctx, x, *out);
    return TL_OK;
}

tl_status tl_snapshot(tl_context *ctx, const tl_tensor **x, tl_dtype dtype, tl_layout layout) {
    tl_tensor *copy = NULL;
    TL_TRY(tl_duplicate(ctx, *x, dtype, layout, &copy));
    *x = copy;
    return tl_destroy_later(ctx, copy);
}

tl_status tl_convert_if_needed(tl_context *ctx, const tl_tensor **x, tl_dtype dtype,
                               tl_layout layout) {
    if (*x == NULL || ((*x)->dtype == dtype && tl_has_layout(*x, layout))) {
        return TL_OK;
    }
    return tl_snapshot(ctx, x, dtype, layout);
}
