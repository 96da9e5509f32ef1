/* MatMulNBits and GatherBlockQuantized, whose weights have 2, 4 or 8 bits, with a scale and a zero
 * point for each block of a row. The weights stay as they are, and are dequantised to f32 in
 * registers, or a few rows at a time for GEMM. */
#include "kernels/int8/nbits.h"
#include "core/parallel.h"
#include "runner/layers/compose.h"
#include "tensor/copy.h"

/* The rows that are dequantised at once fit in L2, but are enough for GEMM if A has many. */
enum { CHUNK_BYTES = 256 << 10, CHUNK_UNIT = 48, MANY_ROWS = 128 };

/* Up to this many rows of A each decode the weights in registers. */
enum { GEMV_ROWS = 4 };

typedef struct weights {
    size_t bits, block_size, blocks;
    tl_tensor values, scales, zero_points; /* row-major; the last may have no data */
    size_t row_bytes, zero_point_bytes;    /* of a row; the second is for zero points in u8 */
} weights;

/* With `x` it multiplies by those rows of the weights. Otherwise it dequantises them. */
typedef struct decode_job {
    const weights *from;
    size_t first_row, rows;
    const tl_tensor *x; /* f32, with rows of whole blocks */
    float *to;
    tl_isa isa;
    tl_thread_scratch parameters;
} decode_job;

/* A row of `x` as f32, in place or in `buffer`. */
static const float *row_of_floats(const decode_job *job, const tl_tensor *x, size_t row,
                                  float *buffer) {
    const size_t size = tl_element_size(x->dtype), blocks = job->from->blocks;
    const void *from = x->data + row * blocks * size;
    if (x->dtype == TL_F32) {
        return from;
    }
    tl_copy_run(job->isa, blocks, from, x->dtype, (int64_t)size, buffer, TL_F32, sizeof(float));
    return buffer;
}

/* `buffer` starts with the default. */
static const float *row_of_zero_points(const decode_job *job, size_t row, float *buffer) {
    const weights *w = job->from;
    const tl_tensor *given = &w->zero_points;
    if (given->dtype != TL_U8) {
        return given->dtype != 0 ? row_of_floats(job, given, row, buffer) : buffer;
    }
    const uint8_t *packed = (const uint8_t *)given->data + row * w->zero_point_bytes;
    for (size_t block = 0, bit = 0; block < w->blocks; block++, bit += w->bits) {
        buffer[block] = (float)(packed[bit / 8] >> bit % 8 & ((1 << w->bits) - 1));
    }
    return buffer;
}

static void decode_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const decode_job *job = argument;
    const weights *w = job->from;
    const tl_nbits_kernels *kernels = tl_nbits_kernels_for(job->isa);
    const size_t length = w->blocks * w->block_size, all = TL_NBITS_ROWS * w->blocks;
    float *buffers = tl_scratch_of(job->parameters, thread);
    for (size_t i = 0; i < all; i++) {
        buffers[all + i] = (float)(1 << w->bits) / 2;
    }
    tl_nbits_rows rows = {w->bits, w->blocks, .block_size = w->block_size};
    for (size_t first = begin * TL_NBITS_ROWS; first < end * TL_NBITS_ROWS;
         first += TL_NBITS_ROWS) {
        const size_t count = tl_min_size(job->rows - first, TL_NBITS_ROWS);
        float *to[TL_NBITS_ROWS], sums[TL_NBITS_ROWS];
        for (size_t i = 0; i < TL_NBITS_ROWS; i++) {
            const size_t own = first + tl_min_size(i, count - 1), row = job->first_row + own;
            rows.values[i] = (const uint8_t *)w->values.data + row * w->row_bytes;
            rows.scales[i] = row_of_floats(job, &w->scales, row, buffers + i * w->blocks);
            rows.zero_points[i] = row_of_zero_points(job, row, buffers + all + i * w->blocks);
            to[i] = job->to + (job->x == NULL ? own * length : 0);
        }
        if (job->x == NULL) {
            kernels->dequantize(&rows, to);
        }
        for (size_t i = 0; job->x != NULL && i < (size_t)job->x->shape[0]; i++) {
            kernels->dot(&rows, (const float *)(const void *)job->x->data + i * length, sums);
            memcpy(job->to + i * job->rows + first, sums, count * sizeof *sums);
        }
    }
}

/* Fills `to`, which is f32: the product `[rows of x, rows]`, or the rows from `first_row`. */
static tl_status decode(tl_context *ctx, const weights *w, const tl_tensor *x, int64_t first_row,
                        const tl_tensor *to) {
    decode_job job = {w, (size_t)first_row,         (size_t)to->shape[x != NULL ? 1 : 0],
                      x, (float *)(void *)to->data, .isa = ctx->isa};
    TL_TRY(
        tl_scratch_per_thread(ctx, 2 * w->blocks * TL_NBITS_ROWS * sizeof(float), &job.parameters));
    const double terms = x != NULL ? (double)tl_count(x) : (double)to->shape[1];
    tl_parallel(ctx, tl_divide_up(job.rows, TL_NBITS_ROWS), 50 + 0.5 * terms, decode_rows, &job);
    return TL_OK;
}

static tl_status check(tl_context *ctx, tl_step *step) {
    const int64_t bits = tl_attr_int(step, "bits", 4), size = tl_attr_int(step, "block_size", 128);
    TL_REQUIRE(ctx, bits == 2 || bits == 4 || bits == 8, TL_ERR_UNSUPPORTED,
               "weights of %" PRId64 " bits", bits);
    TL_REQUIRE(ctx, size >= 16 && size <= INT32_MAX && (size & (size - 1)) == 0, TL_ERR_ARGUMENT,
               "block_size is %" PRId64 ", expected a power of two from 16", size);
    TL_REQUIRE(ctx, !tl_has_in(step, 4), TL_ERR_UNSUPPORTED, "the input g_idx");
    TL_REQUIRE(ctx, tl_attr_int(step, "gather_axis", 0) == 0, TL_ERR_UNSUPPORTED,
               "a gather_axis other than 0");
    return TL_OK;
}

static tl_status read_part(tl_context *ctx, tl_step *step, const char *name, const tl_tensor *given,
                           tl_dtypes allowed, size_t count, tl_tensor *view) {
    TL_TRY(tl_check_dtype(ctx, name, given->dtype, allowed));
    TL_REQUIRE(ctx, (size_t)tl_count(given) == count, TL_ERR_SHAPE,
               "%s is %s, expected %zu elements", name, tl_shape_of(given).text, count);
    TL_TRY(tl_temp_as(ctx, step, &given, given->dtype, TL_LAYOUT_ROW_MAJOR));
    *view = *given;
    return TL_OK;
}

/* `parts` are the values, the scales, and the zero points or NULL. */
static tl_status read_weights(tl_context *ctx, tl_step *step, const tl_tensor *const parts[3],
                              size_t rows, size_t columns, weights *w) {
    *w = (weights){(size_t)tl_attr_int(step, "bits", 4),
                   .block_size = (size_t)tl_attr_int(step, "block_size", 128)};
    w->blocks = tl_divide_up(columns, w->block_size);
    w->row_bytes = w->blocks * w->block_size * w->bits / 8;
    w->zero_point_bytes = tl_divide_up(w->blocks * w->bits, 8);
    TL_TRY(read_part(ctx, step, "the weight", parts[0], TL_ONLY(TL_U8),
                     tl_size_product(rows, w->row_bytes), &w->values));
    TL_TRY(read_part(ctx, step, "scales", parts[1], TL_FLOATS, rows * w->blocks, &w->scales));
    return parts[2] == NULL
               ? TL_OK
               : read_part(ctx, step, "zero_points", parts[2], TL_FLOATS | TL_ONLY(TL_U8),
                           rows * (parts[2]->dtype == TL_U8 ? w->zero_point_bytes : w->blocks),
                           &w->zero_points);
}

static tl_status gemv(tl_context *ctx, tl_step *step, const weights *w, tl_tensor a,
                      const tl_tensor *y) {
    const int64_t rest = (int64_t)(w->blocks * w->block_size) - a.shape[1];
    if (rest != 0) {
        TL_LET(step, a, tl_pad, TL_PAD_CONSTANT, &a, TL_SHAPE(0, rest), 0);
    }
    const tl_tensor *dense = &a;
    TL_TRY(tl_temp_as(ctx, step, &dense, TL_F32, TL_LAYOUT_ROW_MAJOR));
    return TL_CALL(ctx, "matmul", decode(ctx, w, dense, 0, y));
}

static tl_status gemm(tl_context *ctx, tl_step *step, const weights *w, const tl_tensor *a,
                      const tl_tensor *y) {
    const int64_t n = y->shape[1], length = (int64_t)(w->blocks * w->block_size);
    const int64_t cached = CHUNK_BYTES / (int64_t)sizeof(float) / length / CHUNK_UNIT;
    const int64_t chunk =
        tl_min_int(tl_max_int(cached, a->shape[0] < MANY_ROWS ? 1 : 4) * CHUNK_UNIT, n);
    tl_tensor b;
    TL_TRY(tl_temp_view(ctx, step, TL_F32, TL_SHAPE(chunk, length), TL_LAYOUT_ROW_MAJOR, &b));
    for (int64_t first = 0; first < n; first += chunk) {
        b.shape[0] = tl_min_int(chunk, n - first);
        TL_TRY(TL_CALL(ctx, "dequantize", decode(ctx, w, NULL, first, &b)));
        tl_tensor columns = tl_sliced(y, 1, first, b.shape[0], 1), right = tl_transposed(&b, 0, 1);
        right.shape[0] = a->shape[1];
        TL_TRY(tl_matmul(ctx, a, &right, TL_INTO(columns)));
    }
    return TL_OK;
}

/* It computes in f32, which is enough for every accuracy_level. */
static tl_status matmul(tl_context *ctx, tl_step *step) {
    enum { A, B, SCALES, ZERO_POINTS, BIAS = 5 };
    const int64_t k = tl_attr_int(step, "K", 0), n = tl_attr_int(step, "N", 0);
    const tl_tensor *given = tl_in(step, A);
    TL_TRY(tl_check_floats(ctx, "A", given, 1, TL_MAX_RANK));
    TL_REQUIRE(ctx, k > 0 && n > 0 && given->shape[given->rank - 1] == k, TL_ERR_SHAPE,
               "A is %s, but K is %" PRId64 " and N is %" PRId64, tl_shape_of(given).text, k, n);
    weights w;
    const tl_tensor *parts[] = {tl_in(step, B), tl_in(step, SCALES), tl_in(step, ZERO_POINTS)};
    TL_TRY(read_weights(ctx, step, parts, (size_t)n, (size_t)k, &w));

    const int64_t m = tl_count(given) / k;
    tl_tensor a, b, y;
    TL_TRY(tl_in_as(ctx, step, A, TL_F32, TL_LAYOUT_ROW_MAJOR, &a));
    tl_reshaped(&a, TL_SHAPE(m, k), &a);
    TL_TRY(tl_temp_view(ctx, step, TL_F32, TL_SHAPE(m, n), TL_LAYOUT_ROW_MAJOR, &y));
    TL_TRY(m <= GEMV_ROWS ? gemv(ctx, step, &w, a, &y) : gemm(ctx, step, &w, &a, &y));
    if (tl_has_in(step, BIAS)) {
        TL_TRY(tl_check_shape(ctx, "bias", tl_in(step, BIAS), &n, 1));
        TL_TRY(tl_in_as(ctx, step, BIAS, TL_F32, TL_LAYOUT_ANY, &b));
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &y, &b));
    }
    tl_tensor like = *given;
    like.shape[like.rank - 1] = n;
    tl_reshaped(&y, like.shape, like.rank, &y);
    return tl_out_as(ctx, step, 0, &y, given->dtype);
}

/* The indices as a vector, with the negative ones counted from the end. */
static tl_status read_indices(tl_context *ctx, tl_step *step, const tl_tensor *given,
                              int64_t length, tl_tensor *indices) {
    TL_TRY(tl_check_dtype(ctx, "indices", given->dtype, TL_ONLY(TL_I32) | TL_ONLY(TL_I64)));
    TL_TRY(
        tl_temp_view(ctx, step, TL_I64, given->shape, given->rank, TL_LAYOUT_ROW_MAJOR, indices));
    tl_copy_elements(ctx, given, indices);
    tl_reshaped(indices, TL_SHAPE(tl_count(given)), indices);
    int64_t *items = (int64_t *)(void *)indices->data;
    for (int64_t i = 0; i < indices->shape[0]; i++) {
        items[i] += items[i] < 0 && items[i] >= -length ? length : 0;
    }
    return TL_OK;
}

static tl_status gather(tl_context *ctx, tl_step *step) {
    enum { DATA, INDICES, SCALES, ZERO_POINTS };
    const tl_tensor *data = tl_in(step, DATA), *indices = tl_in(step, INDICES);
    size_t axis;
    TL_TRY(tl_check_rank(ctx, "data", data, 2, TL_MAX_RANK + 1 - indices->rank));
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "quantize_axis", 1), data->rank, &axis));
    TL_REQUIRE(ctx, axis + 1 == data->rank, TL_ERR_ARGUMENT, "quantize_axis must be the last");
    tl_tensor chosen, views[3], y, like = *indices;
    const tl_tensor *parts[] = {data, tl_in(step, SCALES), tl_in(step, ZERO_POINTS)};
    TL_TRY(read_indices(ctx, step, indices, data->shape[0], &chosen));
    for (size_t i = 0; i < 3 && parts[i] != NULL; i++) {
        TL_LET(step, views[i], tl_index_select, parts[i], 0, &chosen);
        parts[i] = &views[i];
    }
    const int64_t rows = tl_shape_count(views[0].shape, axis);
    const int64_t columns = data->shape[axis] * (8 / tl_attr_int(step, "bits", 4));
    const int64_t size = tl_attr_int(step, "block_size", 128),
                  rest = (size - columns % size) % size;
    if (rest != 0) { /* unlike MatMulNBits, it does not store the whole of a row's last block */
        TL_LET(step, views[0], tl_pad, TL_PAD_CONSTANT, &views[0],
               TL_SHAPE(0, rest * tl_attr_int(step, "bits", 4) / 8), 0);
    }
    weights w;
    TL_TRY(read_weights(ctx, step, parts, (size_t)rows, (size_t)columns, &w));
    TL_TRY(
        tl_temp_view(ctx, step, TL_F32, TL_SHAPE(rows, columns + rest), TL_LAYOUT_ROW_MAJOR, &y));
    TL_TRY(TL_CALL(ctx, "dequantize", decode(ctx, &w, NULL, 0, &y)));
    y.shape[1] = columns;
    for (size_t i = 1; i < data->rank; i++) {
        like.shape[like.rank++] = i < axis ? data->shape[i] : columns;
    }
    TL_LET(step, y, tl_tensor_reshape, &y, like.shape, like.rank);
    return tl_out_as(ctx, step, 0, &y, w.scales.dtype);
}

const tl_operator tl_nbits_operators[] = {
    TL_OPERATOR("MatMulNBits", matmul, 3, 6, .domain = TL_DOMAIN_MICROSOFT, .check = check,
                .attributes = "K:i! N:i! bits:i block_size:i! accuracy_level:i"),
    TL_OPERATOR("GatherBlockQuantized", gather, 3, 4, .domain = TL_DOMAIN_MICROSOFT, .check = check,
                .attributes = "bits:i block_size:i gather_axis:i quantize_axis:i"),
    {0},
};
