/* The gradients of softmax, log-softmax, and layer, RMS and L2 norm. A norm finds its row's moments
 * again, which costs little while the row is in the cache, and leaves nothing to keep. */
#include "kernels/nn/normalize_backward.h"

#include "kernels/nn/standardize.h"

enum { Y_GRADIENT, X_GRADIENT, SAVED };

/* Sets `row` to `expression`, in which AT(other) is the same vector of another row. */
#define AT(other) v_load_up_to((other) + i, lanes)
#define SET_ROW(row, length, expression)                \
    do {                                                \
        size_t i = 0;                                   \
        for (; i + LANES <= (length); i += LANES) {     \
            const size_t lanes = LANES;                 \
            v_store((row) + i, expression);             \
        }                                               \
        if (i < (length)) {                             \
            const size_t lanes = (length)-i;            \
            v_store_part((row) + i, expression, lanes); \
        }                                               \
    } while (0)

/* The sum of `a`, and that of `a * b`. */
static __attribute__((noinline)) sums products_of(const real *a, real *b, size_t length) {
    return sum_row(PRODUCTS, a, b, length, 0);
}

static void softmax(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *dy = tl_row_element(rows, Y_GRADIENT, row, 0);
        real *dx = tl_row_element(rows, X_GRADIENT, row, 0);
        real *y = tl_row_element(rows, SAVED, row, 0);
        const real expected = (real)products_of(dy, y, length).squares;
        SET_ROW(dx, length, AT(y) * (AT(dy) - expected));
    }
}

static void log_softmax(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *dy = tl_row_element(rows, Y_GRADIENT, row, 0);
        real *dx = tl_row_element(rows, X_GRADIENT, row, 0);
        real *y = tl_row_element(rows, SAVED, row, 0);
        const vreal total = v_splat((real)products_of(dy, y, length).terms);
        SET_ROW(dx, length, v_fma(v_exp_negative(AT(y)), -total, AT(dy)));
    }
}

static void l2_normalize(const tl_rows *rows, const void *parameters) {
    const size_t length = rows->length;
    real *y = rows->scratch;
    for (size_t row = 0; row < rows->count; row++) {
        const real *dy = tl_row_element(rows, Y_GRADIENT, row, 0);
        real *dx = tl_row_element(rows, X_GRADIENT, row, 0);
        const row_norm norm =
            find_norm(tl_row_element(rows, SAVED, row, 0), y, length, *(const double *)parameters);
        const real scale = (real)norm.scale;
        if (norm.size < norm.eps) {
            const real eps = (real) * (const double *)parameters;
            SET_ROW(dx, length, AT(dy) / eps);
            continue;
        }
        const real inverse = (real)(1 / norm.size);
        map_row((affine_map){.scale = inverse}, norm.row, y, length);
        const vreal along = v_splat((real)products_of(dy, y, length).squares);
        SET_ROW(dx, length, v_fma(AT(y), -along, AT(dy)) * inverse * scale);
    }
}

/* The two factors of the inverse deviation. Their product could overflow. */
typedef struct row_scale {
    real inverse, rescaled;
} row_scale;

TL_INLINE row_scale standardize(const tl_norm_rows *rows, const real *x, real *unit) {
    affine_map map = {0};
    double rescaled = 1;
    if (rows->centred) {
        find_centre(x, unit, rows->length, &map);
    }
    if (!find_scale(x, unit, rows->length, rows->centred, rows->eps, &map)) {
        rescaled = find_rescaled(x, unit, rows->length, rows->centred, rows->eps, &map);
        x = unit;
    }
    map_row((affine_map){map.centre, map.offset, .scale = map.scale}, x, unit, rows->length);
    return (row_scale){map.scale, (real)rescaled};
}

static void layer_norm(const tl_norm_rows *rows) {
    const size_t length = rows->length;
    const real *weight = rows->weight;
    real *unit = rows->scratch, *dw = rows->weight_gradient, *db = rows->bias_gradient;
    if (dw != NULL) {
        memset(dw, 0, length * sizeof *dw);
    }
    if (db != NULL) {
        memset(db, 0, length * sizeof *db);
    }
    for (size_t row = 0; row < rows->count; row++) {
        const real *dy = (const real *)rows->y_gradient + row * length;
        const row_scale scale = standardize(rows, (const real *)rows->x + row * length, unit);
        if (dw != NULL) {
            SET_ROW(dw, length, v_fma(AT(dy), AT(unit), AT(dw)));
        }
        if (db != NULL) {
            SET_ROW(db, length, AT(db) + AT(dy));
        }
        if (rows->x_gradient == NULL) {
            continue;
        }
        real *dx = (real *)rows->x_gradient + row * length;
        if (weight != NULL) {
            SET_ROW(dx, length, AT(dy) * AT(weight));
            dy = dx;
        }
        const sums total = products_of(dy, unit, length);
        const real mean = rows->centred ? (real)(total.terms / (double)length) : 0;
        const vreal along = v_splat((real)(total.squares / (double)length));
        SET_ROW(dx, length,
                v_fma(AT(unit), -along, AT(dy) - mean) * scale.inverse * scale.rescaled);
    }
}

static void add_rows(size_t count, size_t length, const void *rows, size_t stride, void *sum) {
    enum { VECTORS = 4 };
    for (size_t first = 0; first < length; first += VECTORS * LANES) {
        vtotal totals[VECTORS] = {{{0}, {0}}};
        const size_t left = length - first;
        for (size_t row = 0; row < count; row++) {
            const real *from = (const real *)rows + row * stride + first;
            EACH(v, VECTORS) {
                if (v * LANES < left) {
                    v_add_to(&totals[v], v_load_up_to(from + v * LANES, left - v * LANES));
                }
            }
        }
        for (size_t v = 0; v < VECTORS && v * LANES < left; v++) {
            v_store_up_to((real *)sum + first + v * LANES, totals[v].sum, left - v * LANES);
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_normalize_backward_kernels) = {
    .softmax = softmax,
    .log_softmax = log_softmax,
    .l2_normalize = l2_normalize,
    .layer_norm = layer_norm,
    .add_rows = add_rows,
};
