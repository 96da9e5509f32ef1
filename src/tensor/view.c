/* The arithmetic of views: new shapes and strides over the same elements. */
#include "tensor/view.h"

tl_tensor tl_sliced(const tl_tensor *x, size_t axis, int64_t start, int64_t count, int64_t step) {
    tl_tensor view = *x;
    view.shape[axis] = count;
    /* An empty view keeps the old address, so that it stays inside the storage. A slice of one
     * element keeps the old stride, which could otherwise overflow. A tensor that only describes a
     * layout has no address to move. */
    if (x->data != NULL && tl_count(&view) != 0) {
        view.data += start * x->strides[axis] * (int64_t)tl_element_size(x->dtype);
    }
    if (count > 1) {
        view.strides[axis] *= step;
    }
    return view;
}

tl_tensor tl_selected(const tl_tensor *x, size_t axis, int64_t index) {
    tl_tensor view = tl_sliced(x, axis, index, 1, 1);
    view.rank--;
    for (size_t i = axis; i < view.rank; i++) {
        view.shape[i] = x->shape[i + 1];
        view.strides[i] = x->strides[i + 1];
    }
    return view;
}

tl_tensor tl_transposed(const tl_tensor *x, size_t axis_a, size_t axis_b) {
    tl_tensor view = *x;
    if (axis_a != axis_b) {
        view.shape[axis_a] = x->shape[axis_b];
        view.shape[axis_b] = x->shape[axis_a];
        view.strides[axis_a] = x->strides[axis_b];
        view.strides[axis_b] = x->strides[axis_a];
    }
    return view;
}

tl_tensor tl_unsqueezed(const tl_tensor *x, size_t axis) {
    tl_tensor view = *x;
    view.rank++;
    for (size_t i = axis; i < x->rank; i++) {
        view.shape[i + 1] = x->shape[i];
        view.strides[i + 1] = x->strides[i];
    }
    view.shape[axis] = 1;
    view.strides[axis] = axis < x->rank ? x->shape[axis] * x->strides[axis] : 1;
    return view;
}

tl_tensor tl_broadcast_to(const tl_tensor *x, const int64_t *shape, size_t rank) {
    tl_tensor view = *x;
    view.rank = rank;
    view.read_only = true;
    for (size_t back = 1; back <= rank; back++) {
        bool kept = back <= x->rank && x->shape[x->rank - back] == shape[rank - back];
        view.shape[rank - back] = shape[rank - back];
        view.strides[rank - back] = kept ? x->strides[x->rank - back] : 0;
    }
    return view;
}

bool tl_reshaped(const tl_tensor *x, const int64_t *shape, size_t rank, tl_tensor *view) {
    tl_tensor reshaped = *x;
    reshaped.rank = rank;
    for (size_t axis = 0; axis < rank; axis++) {
        reshaped.shape[axis] = shape[axis];
    }
    tl_set_layout(&reshaped, TL_LAYOUT_ROW_MAJOR);

    /* From the innermost axis outwards: `left` elements, `stride` apart, are not yet assigned to a
     * new axis. The next old axis can be merged with them only if its stride is `stride * left`. */
    size_t old_axis = x->rank;
    int64_t left = 1;
    int64_t stride = 1;
    for (size_t axis = tl_count(x) != 0 ? rank : 0; axis-- > 0;) {
        while (left % shape[axis] != 0) {
            old_axis--;
            if (left == 1) {
                stride = x->strides[old_axis];
            } else if (x->shape[old_axis] != 1 && x->strides[old_axis] != stride * left) {
                return false;
            }
            left *= x->shape[old_axis];
        }
        reshaped.strides[axis] = stride;
        stride *= shape[axis];
        left /= shape[axis];
    }
    *view = reshaped;
    return true;
}

tl_tensor tl_over(const void *data, tl_dtype dtype, const int64_t *shape, size_t rank) {
    tl_tensor x = {.data = (char *)data, .dtype = dtype, .rank = rank};
    for (size_t axis = 0; axis < rank; axis++) {
        x.shape[axis] = shape[axis];
    }
    tl_set_layout(&x, TL_LAYOUT_ROW_MAJOR);
    return x;
}
