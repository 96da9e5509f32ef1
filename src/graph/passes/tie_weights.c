/* PyTorch's TorchScript exporter writes a tied embedding twice: as the table of a Gather, and
 * transposed as the weight of a MatMul. This pass makes the MatMul read the table. */
#include "graph/passes/match.h"
#include "tensor/check.h"

#include <stdio.h>

/* The rows of a table that are compared together, so that both matrices stay in the cache. */
enum { BLOCK = 32 };

static bool is_large_matrix(const tl_tensor *x) {
    return x != NULL && x->rank == 2 && tl_is_float(x->dtype) && tl_count(x) > TL_EAGER_ELEMENTS;
}

static inline bool is_same_element(const char *a, const char *b, size_t size) {
    return size == sizeof(float) ? memcmp(a, b, sizeof(float)) == 0 : memcmp(a, b, size) == 0;
}

/* Whether `weight` has the bits of the transposed `table`. */
static bool is_transpose(const tl_tensor *table, const tl_tensor *weight) {
    const size_t rows = (size_t)table->shape[0], columns = (size_t)table->shape[1];
    const size_t size = tl_element_size(table->dtype);
    bool same = true;
    for (size_t first = 0; same && first < rows; first += BLOCK) {
        for (size_t column = 0; column < columns; column++) {
            for (size_t row = first; row < tl_min_size(first + BLOCK, rows); row++) {
                same &= is_same_element(table->data + (row * columns + column) * size,
                                        weight->data + (column * rows + row) * size, size);
            }
        }
    }
    return same;
}

/* `seen` has the latest table of each dtype and shape. A weight's note is the table that it is the
 * transpose of, or else itself, so it is compared once. */
tl_status tl_tie_weights(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    const bool is_product = tl_node_is(node, "MatMul");
    tl_graph_value *matrix = tl_node_input(node, is_product);
    if (!tl_node_is_any(node, "MatMul Gather") || !is_large_matrix(matrix->constant)) {
        return TL_OK;
    }
    char key[64];
    snprintf(key, sizeof key, "%d %" PRId64 " %" PRId64, (int)matrix->dtype,
             matrix->constant->shape[is_product], matrix->constant->shape[!is_product]);
    tl_string_map_entry *entry = tl_string_map_find(&sweep->seen, key);
    if (entry == NULL) {
        return is_product ? TL_OK : tl_string_map_add(ctx, &sweep->seen, key, matrix);
    }
    if (!is_product) {
        entry->value = matrix;
        return TL_OK;
    }
    tl_graph_value *table = matrix->note != NULL ? matrix->note : entry->value, *transposed;
    if (table->constant == NULL || table == matrix) {
        return TL_OK;
    }
    if (matrix->note == NULL) {
        const tl_tensor *rows, *weight;
        TL_TRY(tl_graph_read(ctx, table, &rows));
        TL_TRY(tl_graph_read(ctx, matrix, &weight));
        matrix->note = is_transpose(rows, weight) ? table : matrix;
    }
    if (matrix->note == table) {
        TL_TRY(tl_insert_value(ctx, node, &(tl_node_spec){"Transpose", TL_OPERANDS(table)},
                               &transposed));
        tl_graph_set_input(node, 1, transposed);
    }
    return TL_OK;
}
