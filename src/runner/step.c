/* What an operator can ask of its step. */
#include "runner/step.h"

#include "tensor/copy.h"

tl_status tl_in_all(tl_context *ctx, tl_step *step, const tl_tensor *const **tensors) {
    const tl_tensor **all = tl_temp_bytes(ctx, step, tl_in_count(step) * sizeof(tl_tensor *));
    TL_TRY(tl_allocated(all));
    for (size_t i = 0; i < tl_in_count(step); i++) {
        all[i] = tl_in(step, i);
    }
    *tensors = all;
    return TL_OK;
}

static tl_status check_in_dtype(tl_context *ctx, size_t index, const tl_tensor *x,
                                tl_dtypes allowed) {
    TL_REQUIRE(ctx, allowed & TL_ONLY(x->dtype), TL_ERR_DTYPE,
               "input %zu is %s, expected an integer dtype", index, tl_dtype_name(x->dtype));
    return TL_OK;
}

tl_status tl_in_ints(tl_context *ctx, tl_step *step, size_t index, tl_ints *list) {
    const tl_tensor *x = tl_in(step, index);
    *list = (tl_ints){0};
    if (x == NULL) {
        return TL_OK;
    }
    TL_TRY(check_in_dtype(ctx, index, x, TL_INTEGERS));
    TL_REQUIRE(ctx, x->rank <= 1, TL_ERR_SHAPE, "input %zu has shape %s, expected a vector", index,
               tl_shape_of(x).text);
    TL_TRY(tl_temp_as(ctx, step, &x, TL_I64, TL_LAYOUT_ROW_MAJOR));
    *list = (tl_ints){(const int64_t *)x->data, (size_t)tl_count(x)};
    return TL_OK;
}

static tl_status read_scalar(tl_context *ctx, const tl_step *step, size_t index, tl_dtypes allowed,
                             tl_dtype dtype, void *value) {
    const tl_tensor *x = tl_in(step, index);
    if (x == NULL) {
        return TL_OK;
    }
    TL_TRY(check_in_dtype(ctx, index, x, allowed));
    TL_REQUIRE(ctx, tl_count(x) == 1, TL_ERR_SHAPE, "input %zu has shape %s, expected one element",
               index, tl_shape_of(x).text);
    tl_copy_run(ctx->isa, 1, x->data, x->dtype, (int64_t)tl_element_size(x->dtype), value, dtype,
                sizeof(int64_t));
    return TL_OK;
}

tl_status tl_in_int(tl_context *ctx, const tl_step *step, size_t index, int64_t *value) {
    return read_scalar(ctx, step, index, TL_INTEGERS | TL_ONLY(TL_BOOL), TL_I64, value);
}

tl_status tl_in_float(tl_context *ctx, const tl_step *step, size_t index, double *value) {
    return read_scalar(ctx, step, index, TL_ALL_DTYPES, TL_F64, value);
}

static bool is_dense(const tl_tensor *x) {
    if (tl_has_layout(x, TL_LAYOUT_ROW_MAJOR) || tl_has_layout(x, TL_LAYOUT_CHANNELS_LAST)) {
        return true;
    }
    tl_tensor dense = *x;
    tl_set_layout_like(&dense, x);
    return tl_same_shape_and_strides(&dense, x);
}

static bool is_last_reader(const tl_step *step, size_t index) {
    return index < tl_in_count(step) && step->node->inputs[index].is_last;
}

bool tl_owns_in(const tl_step *step, size_t index) {
    const tl_value *value = tl_in_value(step, index);
    return is_last_reader(step, index) && tl_value_is_exclusive(value) &&
           !value->tensor->read_only && is_dense(value->tensor);
}

/* The slot keeps the handle, borrowed, until the step ends. */
static void move_in(tl_step *step, size_t index, tl_value *to) {
    tl_value *from = &step->slots[step->node->inputs[index].slot];
    *to = *from;
    from->is_borrowed = true;
}

tl_status tl_take_in(tl_context *ctx, tl_step *step, size_t index, tl_value *to) {
    if (!is_last_reader(step, index) || tl_in_value(step, index)->is_borrowed) {
        return tl_value_share(ctx, tl_in_value(step, index), to);
    }
    move_in(step, index, to);
    return TL_OK;
}

int64_t tl_attr_int(const tl_step *step, const char *name, int64_t fallback) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? attribute->integer : fallback;
}

float tl_attr_float(const tl_step *step, const char *name, float fallback) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? attribute->real : fallback;
}

const char *tl_attr_text(const tl_step *step, const char *name, const char *fallback) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? attribute->text : fallback;
}

tl_dtype tl_attr_dtype(const tl_step *step, const char *name, tl_dtype fallback) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? tl_dtype_of_onnx(attribute->integer) : fallback;
}

tl_ints tl_attr_ints(const tl_step *step, const char *name) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? (tl_ints){attribute->ints, attribute->count} : (tl_ints){0};
}

const tl_tensor *tl_attr_tensor(const tl_step *step, const char *name) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? attribute->tensor : NULL;
}

uint32_t tl_attr_choice(const tl_step *step, const char *name) {
    const tl_attribute *attribute = tl_attr(step, name);
    return attribute != NULL ? attribute->choice : 0;
}

tl_status tl_attr_or_in_ints(tl_context *ctx, tl_step *step, const char *name, size_t index,
                             tl_ints *list) {
    *list = tl_attr_ints(step, name);
    return list->items != NULL ? TL_OK : tl_in_ints(ctx, step, index, list);
}

tl_status tl_axis_index(tl_context *ctx, int64_t axis, size_t rank, size_t *index) {
    TL_REQUIRE(ctx, axis >= -(int64_t)rank && axis < (int64_t)rank, TL_ERR_SHAPE,
               "axis %" PRId64 " is out of range for rank %zu", axis, rank);
    *index = (size_t)(axis < 0 ? axis + (int64_t)rank : axis);
    return TL_OK;
}

tl_tensor **tl_temp(tl_step *step) {
    if (step->temps->count == TL_INLINE_TEMPS) {
        tl_temps *more = tl_allocate(step->ctx, sizeof *more);
        if (more == NULL) {
            step->lacks_memory = true;
            return NULL;
        }
        more->previous = step->temps;
        more->count = 0;
        step->temps = more;
    }
    tl_tensor **temp = &step->temps->tensors[step->temps->count++];
    *temp = NULL;
    return temp;
}

void tl_release_temps(tl_step *step) {
    for (;;) {
        tl_temps *temps = step->temps;
        while (temps->count > 0) {
            tl_tensor_destroy(temps->tensors[--temps->count]);
        }
        if (temps->previous == NULL) {
            return;
        }
        step->temps = temps->previous;
        tl_release(temps);
    }
}

static tl_status new_in(tl_context *ctx, tl_tensor **place, tl_dtype dtype, const int64_t *shape,
                        size_t rank, tl_tensor **y) {
    TL_TRY(tl_allocated(place));
    TL_TRY(tl_tensor_new(ctx, dtype, shape, rank, place));
    *y = *place;
    return TL_OK;
}

tl_status tl_temp_new(tl_context *ctx, tl_step *step, tl_dtype dtype, const int64_t *shape,
                      size_t rank, tl_tensor **y) {
    return new_in(ctx, tl_temp(step), dtype, shape, rank, y);
}

void *tl_temp_bytes(tl_context *ctx, tl_step *step, size_t bytes) {
    const int64_t size = (int64_t)tl_min_size(bytes, (size_t)1 << TL_COUNT_BITS);
    tl_tensor *block = NULL;
    return tl_temp_new(ctx, step, TL_U8, &size, 1, &block) == TL_OK ? block->data : NULL;
}

tl_status tl_temp_as(tl_context *ctx, tl_step *step, const tl_tensor **x, tl_dtype dtype,
                     tl_layout layout) {
    if (*x == NULL || ((*x)->dtype == dtype && tl_has_layout(*x, layout))) {
        return TL_OK;
    }
    tl_tensor **copy = tl_temp(step);
    TL_TRY(tl_allocated(copy));
    TL_TRY(tl_duplicate(ctx, *x, dtype, layout, copy));
    *x = *copy;
    return TL_OK;
}

tl_tensor **tl_out_over(tl_step *step, size_t index, size_t input) {
    if (index < tl_out_count(step) && tl_owns_in(step, input)) {
        move_in(step, input, tl_out_value(step, index));
    }
    return tl_out(step, index);
}

/* `view` may be of the output that it replaces. */
tl_status tl_out_view(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *view) {
    if (index >= tl_out_count(step)) {
        return TL_OK;
    }
    tl_tensor *handle = NULL;
    TL_TRY(tl_tensor_handle(ctx, view, &handle));
    tl_value_clear(tl_out_value(step, index));
    *tl_out(step, index) = handle;
    return TL_OK;
}

tl_status tl_out_forward(tl_context *ctx, tl_step *step, size_t index, size_t input) {
    return index < tl_out_count(step) ? tl_take_in(ctx, step, input, tl_out_value(step, index))
                                      : TL_OK;
}

tl_status tl_out_new(tl_context *ctx, tl_step *step, size_t index, tl_dtype dtype,
                     const int64_t *shape, size_t rank, tl_tensor **y) {
    return new_in(ctx, tl_out(step, index), dtype, shape, rank, y);
}
