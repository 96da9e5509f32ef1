/* Bincount and one-hot. Both read their indices twice: for their range, and then to write. */
#include "ops/select/bins.h"

#include "tape/record.h"
#include "tenlane/select.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

void tl_count_into_bins(const tl_context *ctx, const tl_tensor *x, int64_t copies,
                        tl_value_range range, int64_t *bins) {
    tl_piece_reader reader;
    tl_piece_reader_init(&reader, ctx->isa, x, TL_I64);
    for (int64_t start = 0; start < reader.iterator.count; start += TL_PIECE_LENGTH) {
        tl_piece buffer;
        const int64_t *piece = tl_read_piece(&reader, start, &buffer);
        for (size_t i = 0, length = tl_piece_length(&reader, start); i < length; i++) {
            bins[tl_bin_of(piece + i, range)] += copies;
        }
    }
}

/* One thread adds them, in their order. */
static void add_weights(const tl_context *ctx, const tl_tensor *x, const tl_tensor *weights,
                        tl_value_range range, const tl_tensor *y) {
    tl_piece_reader index_reader, weight_reader;
    tl_piece_reader_init(&index_reader, ctx->isa, x, TL_I64);
    tl_piece_reader_init(&weight_reader, ctx->isa, weights, y->dtype);
    void *sums = y->data;
    for (int64_t start = 0; start < x->shape[0]; start += TL_PIECE_LENGTH) {
        tl_piece buffers[2];
        const int64_t *indices = tl_read_piece(&index_reader, start, &buffers[0]);
        const void *terms = tl_read_piece(&weight_reader, start, &buffers[1]);
        const size_t length = tl_piece_length(&index_reader, start);
        if (y->dtype == TL_F32) {
            for (size_t i = 0; i < length; i++) {
                ((float *)sums)[tl_bin_of(indices + i, range)] += ((const float *)terms)[i];
            }
        } else {
            for (size_t i = 0; i < length; i++) {
                ((double *)sums)[tl_bin_of(indices + i, range)] += ((const double *)terms)[i];
            }
        }
    }
}

/* The number of bins from 0 to `most`. It saturates, at a size that every result refuses. */
static int64_t bins_through(int64_t most) {
    return most + (most < INT64_MAX);
}

static tl_status bincount(tl_context *ctx, const tl_tensor *x, const tl_tensor *weights,
                          int64_t min_length, tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, 1));
    tl_dtype dtype = TL_I64;
    if (weights != NULL) {
        TL_TRY(tl_check_any_input(ctx, "weights", weights));
        TL_TRY(tl_check_shape(ctx, "weights", weights, x->shape, 1));
        dtype = weights->dtype == TL_F32 ? TL_F32 : TL_F64;
    }
    TL_REQUIRE(ctx, min_length >= 0, TL_ERR_ARGUMENT, "min_length is negative: %" PRId64,
               min_length);
    tl_value_range range = tl_range_of(ctx, x);
    TL_REQUIRE(ctx, range.least >= 0, TL_ERR_INDEX, "x has a negative element: %" PRId64,
               range.least);
    range.least = 0;
    const int64_t length = tl_max_int(bins_through(range.most), min_length);
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){dtype, &length, 1, .work_layout = TL_LAYOUT_ROW_MAJOR}, &y));
    tl_fill_elements(ctx, 0, y);
    if (weights != NULL) {
        add_weights(ctx, x, weights, range, y);
    } else {
        tl_tensor distinct;
        const int64_t copies = tl_undo_broadcast(x, &distinct);
        tl_count_into_bins(ctx, &distinct, copies, range, (int64_t *)y->data);
    }
    return TL_OK;
}

tl_status tl_bincount(tl_context *ctx, const tl_tensor *x, const tl_tensor *weights,
                      int64_t min_length, tl_tensor **result) {
    return TL_RECORDED(ctx, "bincount", bincount(ctx, x, weights, min_length, result),
                       TL_RULE_BINCOUNT, TL_INPUTS(x, weights), TL_RESULTS(result));
}

static inline __attribute__((always_inline)) void set_ones(size_t count, const int64_t *indices,
                                                           int64_t classes, char *rows,
                                                           const void *one, size_t size) {
    for (size_t i = 0; i < count; i++) {
        const uint64_t column = tl_bin_of(indices + i, (tl_value_range){0, classes - 1});
        memcpy(rows + (i * (size_t)classes + column) * size, one, size);
    }
}

static void write_one_hot(tl_context *ctx, const tl_tensor *indices, int64_t classes,
                          const tl_tensor *y) {
    const size_t size = tl_element_size(y->dtype);
    uint64_t one;
    tl_copy_run(ctx->isa, 1, &(uint8_t){1}, TL_U8, 1, &one, y->dtype, (int64_t)size);
    tl_fill_elements(ctx, 0, y);
    tl_piece_reader reader;
    tl_piece_reader_init(&reader, ctx->isa, indices, TL_I64);
    for (int64_t start = 0; start < reader.iterator.count; start += TL_PIECE_LENGTH) {
        tl_piece buffer;
        const int64_t *piece = tl_read_piece(&reader, start, &buffer);
        const size_t count = tl_piece_length(&reader, start);
        char *rows = y->data + start * classes * (int64_t)size;
        if (size == sizeof(float)) {
            set_ones(count, piece, classes, rows, &one, sizeof(float));
        } else if (size == sizeof(int64_t)) {
            set_ones(count, piece, classes, rows, &one, sizeof(int64_t));
        } else {
            set_ones(count, piece, classes, rows, &one, size);
        }
    }
}

static tl_status one_hot(tl_context *ctx, const tl_tensor *indices, int64_t classes, tl_dtype dtype,
                         tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "indices", indices, TL_INTEGERS));
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_ALL_DTYPES));
    TL_TRY(tl_check_shape_argument(ctx, indices->shape, indices->rank + 1));
    TL_REQUIRE(ctx, classes > 0 || classes == -1, TL_ERR_ARGUMENT,
               "classes is %" PRId64 ", expected a positive number, or -1 to infer it", classes);
    TL_REQUIRE(ctx, classes > 0 || tl_count(indices) > 0, TL_ERR_ARGUMENT,
               "indices is empty, so the number of classes must be given");
    const tl_value_range range = tl_range_of(ctx, indices);
    TL_REQUIRE(ctx, range.least >= 0, TL_ERR_INDEX, "index %" PRId64 " is negative", range.least);
    TL_REQUIRE(ctx, classes < 0 || range.most < classes, TL_ERR_INDEX,
               "index %" PRId64 " is out of range for %" PRId64 " classes", range.most, classes);
    tl_tensor shaped = *indices, *y;
    shaped.shape[shaped.rank++] = classes > 0 ? classes : bins_through(range.most);
    const tl_result_spec spec = {dtype, shaped.shape, shaped.rank,
                                 .work_layout = TL_LAYOUT_ROW_MAJOR};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    write_one_hot(ctx, indices, shaped.shape[indices->rank], y);
    return TL_OK;
}

tl_status tl_one_hot(tl_context *ctx, const tl_tensor *indices, int64_t classes, tl_dtype dtype,
                     tl_tensor **result) {
    return TL_CALL(ctx, "one_hot", one_hot(ctx, indices, classes, dtype, result));
}
