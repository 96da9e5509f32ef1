/* Contracts terms a pair at a time, each by one batched GEMM. The order of the pairs and of their
 * axes follows from shapes alone. */
#include "ops/einsum/contract.h"

#include "gemm/run.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

static size_t axis_of(const tl_term *term, uint8_t label) {
    size_t axis = 0;
    while (axis < term->view.rank && term->labels[axis] != label) {
        axis++;
    }
    return axis;
}

static void append_axis(tl_term *term, uint8_t label, int64_t size, int64_t stride) {
    const size_t axis = term->view.rank++;
    term->labels[axis] = label;
    term->set |= tl_only_label(label);
    term->view.shape[axis] = size;
    term->view.strides[axis] = stride;
}

tl_term tl_term_of(const tl_tensor *x, const tl_subscripts *subscripts) {
    tl_term term = {.view = *x};
    term.view.rank = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const uint8_t label = subscripts->labels[axis];
        if (term.set & tl_only_label(label)) {
            term.view.strides[axis_of(&term, label)] += x->strides[axis];
        } else if (x->shape[axis] != 1) {
            append_axis(&term, label, x->shape[axis], x->strides[axis]);
        }
    }
    return term;
}

/* Appends the axes of `from` that are in `labels`. */
static void append_axes(tl_term *term, const tl_term *from, tl_labels labels) {
    for (size_t axis = 0; axis < from->view.rank; axis++) {
        if (labels & tl_only_label(from->labels[axis])) {
            append_axis(term, from->labels[axis], from->view.shape[axis], 0);
        }
    }
}

/* A view of `term` with the axes of `order`, along any of which it may be repeated. */
static tl_tensor arranged(const tl_term *term, const tl_term *order) {
    tl_tensor view = term->view;
    view.rank = order->view.rank;
    for (size_t axis = 0; axis < view.rank; axis++) {
        const size_t own = axis_of(term, order->labels[axis]);
        view.shape[axis] = order->view.shape[axis];
        view.strides[axis] = own < term->view.rank ? term->view.strides[own] : 0;
    }
    return view;
}

static double count_along(const tl_term *term, tl_labels labels) {
    double count = 1;
    for (size_t axis = 0; axis < term->view.rank; axis++) {
        count *= labels & tl_only_label(term->labels[axis]) ? (double)term->view.shape[axis] : 1;
    }
    return count;
}

static size_t rank_of(tl_labels labels) {
    size_t rank = 0;
    for (; labels != 0; labels &= labels - 1) {
        rank++;
    }
    return rank;
}

/* Gives a term that has only its labels and shape the memory of a row-major temporary. */
static tl_status allocate(tl_context *ctx, tl_dtype dtype, tl_term *term) {
    tl_tensor *made;
    TL_TRY(tl_temporary(ctx, dtype, term->view.shape, term->view.rank, &made));
    term->view = *made;
    return TL_OK;
}

/* Sums over the labels that are not `kept`, and converts to `dtype`. */
static tl_status sum_out(tl_context *ctx, tl_term *term, tl_labels kept, tl_dtype dtype) {
    int32_t axes[TL_MAX_RANK];
    size_t count = 0;
    for (size_t axis = 0; axis < term->view.rank; axis++) {
        if (!(kept & tl_only_label(term->labels[axis]))) {
            axes[count++] = (int32_t)axis;
        }
    }
    const tl_tensor *x = &term->view;
    if (count != 0) {
        tl_term sums = {0};
        append_axes(&sums, term, kept);
        TL_TRY(allocate(ctx, tl_is_float(dtype) ? dtype : TL_I64, &sums));
        if (tl_is_float(dtype)) {
            TL_TRY(tl_convert_if_needed(ctx, &x, dtype, TL_LAYOUT_ANY));
        }
        TL_TRY(tl_op_sum(ctx, x, axes, count, &(tl_tensor *){&sums.view}));
        *term = sums;
        x = &term->view;
    }
    TL_TRY(tl_convert_if_needed(ctx, &x, dtype, TL_LAYOUT_ANY));
    term->view = *x;
    return TL_OK;
}

/* The labels of a batched GEMM, as terms with no memory. */
typedef struct gemm_labels {
    tl_term batch, m, n, k;
} gemm_labels;

/* Sets `*view` to `term` as a batch of matrices, and returns whether its strides allow that. If
 * they do not, it has the right order of axes for a copy. The batch keeps its axes if they fit. */
static bool view_matrices(const tl_term *term, const tl_term *batch, const tl_term *rows,
                          const tl_term *columns, tl_tensor *view) {
    tl_term order = *batch;
    tl_tensor shaped = batch->view;
    append_axes(&order, rows, rows->set);
    append_axes(&order, columns, columns->set);
    if (shaped.rank > TL_MAX_RANK - 2) {
        shaped.shape[0] = tl_count(&shaped);
        shaped.rank = 1;
    }
    shaped.shape[shaped.rank++] = tl_count(&rows->view);
    shaped.shape[shaped.rank++] = tl_count(&columns->view);
    *view = arranged(term, &order);
    return tl_reshaped(view, shaped.shape, shaped.rank, view);
}

static tl_status as_matrices(tl_context *ctx, const tl_term *term, const tl_term *batch,
                             const tl_term *rows, const tl_term *columns, tl_tensor *matrices) {
    if (view_matrices(term, batch, rows, columns, matrices)) {
        return TL_OK;
    }
    tl_term copy = *batch;
    append_axes(&copy, rows, rows->set);
    append_axes(&copy, columns, columns->set);
    TL_TRY(allocate(ctx, term->view.dtype, &copy));
    tl_copy_elements(ctx, matrices, &copy.view);
    view_matrices(&copy, batch, rows, columns, matrices);
    return TL_OK;
}

/* `*product` is `y`, if that is not NULL and GEMM can write it, or else a temporary. */
static tl_status multiply_matrices(tl_context *ctx, const tl_term *a, const tl_term *b,
                                   tl_labels kept, const tl_term *y, tl_term *product) {
    gemm_labels g = {0};
    append_axes(&g.batch, a, b->set & kept);
    append_axes(&g.m, a, ~b->set);
    append_axes(&g.n, b, ~a->set);
    append_axes(&g.k, tl_count(&a->view) >= tl_count(&b->view) ? a : b, a->set & b->set & ~kept);
    tl_tensor left, right, c;
    const tl_tensor *adjacent = &right;
    TL_TRY(as_matrices(ctx, a, &g.batch, &g.m, &g.k, &left));
    TL_TRY(as_matrices(ctx, b, &g.batch, &g.k, &g.n, &right));
    if (!tl_is_float(right.dtype)) {
        TL_TRY(tl_convert_if_needed(ctx, &adjacent, right.dtype, TL_LAYOUT_ADJACENT_ROWS));
    }
    if (y != NULL && view_matrices(y, &g.batch, &g.m, &g.n, &c) &&
        tl_has_layout(&c, TL_LAYOUT_ADJACENT_ROWS)) {
        *product = *y;
    } else {
        *product = g.batch;
        append_axes(product, &g.m, g.m.set);
        append_axes(product, &g.n, g.n.set);
        TL_TRY(allocate(ctx, left.dtype, product));
        view_matrices(product, &g.batch, &g.m, &g.n, &c);
    }
    return tl_gemm_run(ctx, left, *adjacent, c, NULL);
}

/* The same with no sums. */
static tl_status multiply_elements(tl_context *ctx, const tl_term *a, const tl_term *b,
                                   const tl_term *y, tl_term *product) {
    if (y != NULL) {
        *product = *y;
    } else {
        *product = (tl_term){0};
        const tl_term *larger = tl_count(&a->view) >= tl_count(&b->view) ? a : b;
        append_axes(product, larger, larger->set);
        append_axes(product, larger == a ? b : a, ~larger->set);
        TL_TRY(allocate(ctx, a->view.dtype, product));
    }
    const tl_tensor left = arranged(a, product), right = arranged(b, product);
    return tl_op_binary(ctx, TL_BINARY_MULTIPLY, &left, &right, &(tl_tensor *){&product->view});
}

/* The labels of `y` and of all the terms but two. */
static tl_labels kept_without(const tl_term *terms, size_t count, size_t i, size_t j,
                              const tl_term *y) {
    tl_labels kept = y->set;
    for (size_t other = 0; other < count; other++) {
        kept |= other != i && other != j ? terms[other].set : 0;
    }
    return kept;
}

/* Greedily, the pair with the fewest multiplications, and then the smallest product. */
static tl_status choose_pair(tl_context *ctx, const tl_term *terms, size_t count, const tl_term *y,
                             size_t pair[2]) {
    double least_work = INFINITY, least_size = INFINITY;
    for (size_t j = 1; j < count; j++) {
        for (size_t i = 0; i < j; i++) {
            const tl_term *a = &terms[i], *b = &terms[j];
            const tl_labels kept = kept_without(terms, count, i, j, y);
            const double work = count_along(a, a->set) * count_along(b, ~a->set);
            const double size = count_along(a, kept) * count_along(b, kept & ~a->set);
            /* An outer product looks cheap, but leaves every sum to do on a larger term. */
            const double cost = (a->set & b->set) == 0 && a->set && b->set ? work * 0x1p120 : work;
            if (rank_of((a->set | b->set) & kept) <= TL_MAX_RANK &&
                (cost < least_work || (cost == least_work && size < least_size))) {
                least_work = cost;
                least_size = size;
                pair[0] = i;
                pair[1] = j;
            }
        }
    }
    TL_REQUIRE(ctx, least_work < INFINITY, TL_ERR_LIMIT,
               "the product of any two operands is past the limit of %d axes", TL_MAX_RANK);
    return TL_OK;
}

/* A batch of dot products or of tiny matrices is faster as products and then sums. */
static bool suits_gemm(const tl_term *a, const tl_term *b, tl_labels kept) {
    enum { TINY_WORK = 64 };
    const tl_labels shared = a->set & b->set;
    const double outputs = count_along(a, ~shared) * count_along(b, ~shared);
    const bool is_small = outputs == 1 || outputs * count_along(a, shared & ~kept) <= TINY_WORK;
    return !is_small || (shared & kept) == 0 || rank_of(a->set | b->set) > TL_MAX_RANK;
}

/* Replaces the chosen pair by its product. */
static tl_status contract_pair(tl_context *ctx, tl_term *terms, size_t count, const tl_term *y) {
    size_t pair[2] = {0, 1};
    TL_TRY(choose_pair(ctx, terms, count, y, pair));
    const tl_labels kept = kept_without(terms, count, pair[0], pair[1], y);
    /* The term with the last axis of `y` goes on the right, which makes that GEMM's last too. */
    const tl_labels last = y->view.rank > 0 ? tl_only_label(y->labels[y->view.rank - 1]) : 0;
    const bool swaps = (terms[pair[0]].set & ~terms[pair[1]].set & last) != 0;
    const tl_term *a = &terms[pair[swaps]], *b = &terms[pair[!swaps]];
    const bool is_final =
        count == 2 && y->view.dtype == a->view.dtype && (y->set & ~(a->set | b->set)) == 0;
    tl_term product;
    if ((a->set & b->set & ~kept) == 0) {
        TL_TRY(multiply_elements(ctx, a, b, is_final ? y : NULL, &product));
    } else if (suits_gemm(a, b, kept)) {
        TL_TRY(multiply_matrices(ctx, a, b, kept, is_final ? y : NULL, &product));
    } else {
        TL_TRY(multiply_elements(ctx, a, b, NULL, &product));
        TL_TRY(sum_out(ctx, &product, kept, a->view.dtype));
    }
    terms[pair[0]] = product;
    memmove(&terms[pair[1]], &terms[pair[1] + 1], (count - 1 - pair[1]) * sizeof *terms);
    return TL_OK;
}

tl_status tl_contract(tl_context *ctx, tl_term *terms, size_t count, const tl_term *y) {
    bool is_empty = tl_count(&y->view) == 0;
    for (size_t i = 0; i < count; i++) {
        is_empty = is_empty || tl_count(&terms[i].view) == 0;
    }
    if (is_empty) {
        tl_fill_elements(ctx, 0, &y->view);
        return TL_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const tl_labels kept = kept_without(terms, count, i, i, y);
        if (count > 1 || (terms[i].set & ~kept)) {
            TL_TRY(sum_out(ctx, &terms[i], kept, tl_compute_dtype(y->view.dtype)));
        }
    }
    for (; count > 1; count--) {
        TL_TRY(contract_pair(ctx, terms, count, y));
    }
    if (terms[0].view.data != y->view.data) {
        const tl_tensor product = arranged(&terms[0], y);
        tl_copy_elements(ctx, &product, &y->view);
    }
    return TL_OK;
}
