/* The encodings of a tensor: raw bytes, a typed list, external data, or sparse. */
#include "onnx/tensor.h"

#include "graph/graph.h"
#include "io/lazy.h"

#include <stdio.h>

/* The field numbers of TensorProto, SparseTensorProto and StringStringEntryProto. */
enum { DIMS = 1, DATA_TYPE, SEGMENT, FLOAT_DATA, INT32_DATA, INT64_DATA = 7, NAME, RAW_DATA };
enum { DOUBLE_DATA = 10, EXTERNAL_DATA = 13, DATA_LOCATION };
enum { SPARSE_VALUES = 1, SPARSE_INDICES, SPARSE_DIMS };
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { LOCATION_EXTERNAL = 1 };

#define fail_tensor(in, x, format, ...) \
    tl_fail_damaged(in, "the tensor %s " format, tl_quote((x)->name).text, __VA_ARGS__)

tl_text tl_onnx_lack(int64_t data_type, size_t rank) {
    tl_text lack = {{0}};
    if (tl_dtype_of_onnx(data_type) == 0) {
        snprintf(lack.text, sizeof lack.text, "dtype %s", tl_onnx_dtype_name(data_type));
    } else if (rank > TL_MAX_RANK) {
        snprintf(lack.text, sizeof lack.text, "tensors of more than %d axes", TL_MAX_RANK);
    }
    return lack;
}

/* Gives `made` to the arena, whether or not this succeeds. Its storage stays writable. */
static tl_status adopt(tl_context *ctx, tl_arena *arena, tl_tensor *made, tl_onnx_tensor *x) {
    x->tensor = made;
    tl_status status = tl_arena_keep_tensor(ctx, arena, &x->tensor);
    tl_tensor_destroy(made);
    return status;
}

/* The caller fills in the elements. */
static tl_status allocate(tl_context *ctx, tl_arena *arena, const tl_tensor *description,
                          tl_onnx_tensor *x) {
    tl_tensor *made;
    TL_TRY(tl_tensor_allocate(ctx, description, &made));
    tl_freeze_source_tensor(made);
    return adopt(ctx, arena, made, x);
}

tl_status tl_fetch_onnx_tensor(tl_context *ctx, tl_arena *arena, tl_onnx_tensor *x) {
    if (x->lazy.read == NULL) {
        return TL_OK;
    }
    tl_tensor *made;
    TL_TRY(x->lazy.read(ctx, x->tensor, x->lazy.offset, &made));
    x->lazy.read = NULL;
    return adopt(ctx, arena, made, x);
}

/* Reads the shape in field `number`. It may set `x->unsupported` instead. */
static tl_status describe(tl_protobuf *in, const tl_proto_message *message, uint32_t number,
                          int64_t data_type, tl_arena *arena, tl_onnx_tensor *x,
                          tl_tensor *description) {
    int64_t shape[TL_MAX_RANK] = {0};
    size_t rank;
    TL_TRY(tl_proto_numbers(in, message, number, TL_WIRE_VARINT, 8, shape, TL_MAX_RANK, &rank));
    tl_text lack = tl_onnx_lack(data_type, rank);
    if (lack.text[0] != '\0') {
        x->unsupported = lack.text;
        return tl_arena_keep_text(in->ctx, arena, &x->unsupported);
    }
    if (tl_describe(in->ctx, tl_dtype_of_onnx(data_type), shape, rank, description) != TL_OK) {
        return fail_tensor(in, x, "has the shape %s", tl_shape_text(shape, rank).text);
    }
    return TL_OK;
}

static tl_status check_bytes(tl_protobuf *in, const tl_onnx_tensor *x, const tl_tensor *description,
                             uint64_t bytes) {
    if (bytes == tl_bytes(description)) {
        return TL_OK;
    }
    return fail_tensor(in, x, "has %" PRIu64 " bytes, but %s %s takes %zu", bytes,
                       tl_dtype_name(description->dtype), tl_shape_of(description).text,
                       tl_bytes(description));
}

static tl_status copy_from_memory(tl_context *ctx, const tl_tensor *description, uint64_t offset,
                                  tl_tensor **out) {
    const char *input = description->storage->foreign.user;
    TL_TRY(tl_tensor_allocate(ctx, description, out));
    memcpy((*out)->data, input + offset, tl_bytes(description));
    tl_freeze_source_tensor(*out);
    return TL_OK;
}

static tl_status read_bytes(tl_protobuf *in, tl_proto_span span, const tl_tensor *description,
                            tl_arena *arena, tl_onnx_tensor *x) {
    tl_context *ctx = in->ctx;
    TL_TRY(check_bytes(in, x, description, tl_span_bytes(span)));
    if (tl_count(description) <= TL_EAGER_ELEMENTS) {
        TL_TRY(allocate(ctx, arena, description, x));
        return tl_proto_copy(in, span, x->tensor->data);
    }
    if (in->buffer != NULL) {
        tl_tensor without_data;
        TL_TRY(tl_describe_lazy(ctx, in->source, description, span.at, &without_data, &x->lazy));
        x->tensor = &without_data;
        return tl_arena_keep_tensor(ctx, arena, &x->tensor);
    }
    tl_tensor *made;
    TL_TRY(
        tl_tensor_wrap(ctx, description, &(tl_foreign_memory){.user = (void *)in->window}, &made));
    x->lazy = (tl_lazy_tensor){copy_from_memory, span.at};
    return adopt(ctx, arena, made, x);
}

/* Every dtype without a list of its own is in `int32_data`, and a 16-bit float as its bits. */
static tl_status read_list(tl_protobuf *in, const tl_proto_message *tensor,
                           const tl_tensor *description, tl_arena *arena, tl_onnx_tensor *x) {
    tl_dtype dtype = description->dtype;
    uint32_t number = dtype == TL_F32   ? FLOAT_DATA
                      : dtype == TL_F64 ? DOUBLE_DATA
                      : dtype == TL_I64 ? INT64_DATA
                                        : INT32_DATA;
    tl_wire_type type = dtype == TL_F32   ? TL_WIRE_FIXED32
                        : dtype == TL_F64 ? TL_WIRE_FIXED64
                                          : TL_WIRE_VARINT;
    const tl_proto_field *list = &tensor->fields[number];
    if (type != TL_WIRE_VARINT && list->count == 1 && list->type == TL_WIRE_BYTES) {
        return read_bytes(in, list->span, description, arena, x);
    }
    size_t wanted = (size_t)tl_count(description), count;
    bool may_fit = wanted <= tl_span_bytes(tensor->span);
    if (may_fit) {
        TL_TRY(allocate(in->ctx, arena, description, x));
    }
    TL_TRY(tl_proto_numbers(in, tensor, number, type, tl_element_size(dtype),
                            may_fit ? x->tensor->data : NULL, may_fit ? wanted : 0, &count));
    if (count != wanted) {
        return fail_tensor(in, x, "has %zu elements, but the shape %s", count,
                           tl_shape_of(description).text);
    }
    return TL_OK;
}

static tl_status read_decimal(tl_protobuf *in, const tl_onnx_tensor *x, const char *key,
                              const char *text, uint64_t *value) {
    enum { MAX_DIGITS = 18 };
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS || text[digits] != '\0') {
        return fail_tensor(in, x, "has external data whose %s is %s", key, tl_quote(text).text);
    }
    for (*value = 0; *text != '\0'; text++) {
        *value = *value * 10 + (uint64_t)(*text - '0');
    }
    return TL_OK;
}

static tl_status read_external(tl_tensor_reader *reader, const tl_proto_message *tensor,
                               const tl_tensor *description, tl_arena *arena, tl_onnx_tensor *x) {
    tl_protobuf *in = reader->in;
    const char *location = "";
    uint64_t offset = 0, length = 0;
    tl_proto_span rest = tensor->span;
    for (uint32_t left = tensor->fields[EXTERNAL_DATA].count; left > 0; left--) {
        tl_proto_message entry;
        const char *key, *value;
        TL_TRY(tl_proto_open_next(in, &rest, EXTERNAL_DATA, &entry));
        TL_TRY(tl_proto_name(in, &entry.fields[ENTRY_KEY], arena, &key));
        TL_TRY(tl_proto_name(in, &entry.fields[ENTRY_VALUE], arena, &value));
        if (strcmp(key, "location") == 0) {
            location = value;
        } else if (strcmp(key, "offset") == 0 || strcmp(key, "length") == 0) {
            TL_TRY(read_decimal(in, x, key, value, key[0] == 'o' ? &offset : &length));
        }
    }
    if (location[0] == '\0') {
        return fail_tensor(in, x, "%s", "has external data with no location");
    }
    if (length != 0) {
        TL_TRY(check_bytes(in, x, description, length));
    }
    tl_tensor *made;
    TL_TRY(tl_find_external(in, &reader->external, location, description, offset, &made, &x->lazy));
    TL_TRY(adopt(in->ctx, arena, made, x));
    return tl_count(description) <= TL_EAGER_ELEMENTS ? tl_fetch_onnx_tensor(in->ctx, arena, x)
                                                      : TL_OK;
}

static tl_status read_dense(tl_tensor_reader *reader, const tl_proto_field *field, tl_arena *arena,
                            tl_onnx_tensor *x, int64_t *data_type) {
    tl_protobuf *in = reader->in;
    tl_proto_message tensor;
    tl_tensor description = {0};
    *x = (tl_onnx_tensor){0};
    TL_TRY(tl_proto_open(in, field, &tensor));
    TL_TRY(tl_proto_name(in, &tensor.fields[NAME], arena, &x->name));
    *data_type = (int64_t)tensor.fields[DATA_TYPE].value;
    if (*data_type == 0) {
        return fail_tensor(in, x, "%s", "has no dtype");
    }
    TL_TRY(describe(in, &tensor, DIMS, *data_type, arena, x, &description));
    if (tensor.fields[SEGMENT].count != 0) {
        x->unsupported = "tensors in segments";
    }
    if (x->unsupported != NULL) {
        return TL_OK;
    }
    if (tensor.fields[DATA_LOCATION].value == LOCATION_EXTERNAL) {
        return read_external(reader, &tensor, &description, arena, x);
    }
    const tl_proto_field *raw = &tensor.fields[RAW_DATA];
    return raw->type == TL_WIRE_BYTES && tl_span_bytes(raw->span) != 0
               ? read_bytes(in, raw->span, &description, arena, x)
               : read_list(in, &tensor, &description, arena, x);
}

/* `indices` has a row-major index for each value, or a row of coordinates. */
static tl_status scatter(tl_protobuf *in, const tl_tensor *values, const tl_tensor *indices,
                         const tl_onnx_tensor *x) {
    const tl_tensor *dense = x->tensor;
    int64_t count = tl_count(dense);
    size_t size = tl_element_size(dense->dtype), width = indices->rank == 2 ? dense->rank : 1;
    const int64_t *bounds = indices->rank == 2 ? dense->shape : &count;
    if (values->rank != 1 || indices->dtype != TL_I64 || indices->rank < 1 || indices->rank > 2 ||
        indices->shape[0] != values->shape[0] ||
        (indices->rank == 2 && indices->shape[1] != (int64_t)width)) {
        return fail_tensor(in, x, "is sparse, with values %s but %s indices %s",
                           tl_shape_of(values).text, tl_dtype_name(indices->dtype),
                           tl_shape_of(indices).text);
    }
    memset(dense->data, 0, tl_bytes(dense));
    const int64_t *index = (const int64_t *)indices->data;
    for (size_t i = 0; i < (size_t)values->shape[0]; i++) {
        int64_t at = 0;
        for (size_t axis = 0; axis < width; axis++, index++) {
            if (*index < 0 || *index >= bounds[axis]) {
                return fail_tensor(in, x, "has the shape %s, but the sparse index %" PRId64,
                                   tl_shape_of(dense).text, *index);
            }
            at = at * bounds[axis] + *index;
        }
        memcpy(dense->data + (size_t)at * size, values->data + i * size, size);
    }
    return TL_OK;
}

static tl_status read_sparse(tl_tensor_reader *reader, const tl_proto_field *field, tl_arena *arena,
                             tl_onnx_tensor *x) {
    tl_protobuf *in = reader->in;
    tl_proto_message sparse;
    tl_onnx_tensor values, indices;
    int64_t data_type, index_type;
    tl_tensor description = {0};
    TL_TRY(tl_proto_open(in, field, &sparse));
    TL_TRY(read_dense(reader, &sparse.fields[SPARSE_VALUES], arena, &values, &data_type));
    TL_TRY(read_dense(reader, &sparse.fields[SPARSE_INDICES], arena, &indices, &index_type));
    *x = (tl_onnx_tensor){values.name, .unsupported = values.unsupported != NULL
                                                          ? values.unsupported
                                                          : indices.unsupported};
    TL_TRY(describe(in, &sparse, SPARSE_DIMS, data_type, arena, x, &description));
    if (x->unsupported != NULL) {
        return TL_OK;
    }
    reader->sparse_bytes += tl_bytes(&description);
    TL_REQUIRE(in->ctx, reader->sparse_bytes <= TL_ONNX_MAX_BYTES, TL_ERR_LIMIT,
               "the sparse tensors of %s are past the limit of %d bytes when dense",
               tl_quote(in->source->path).text, TL_ONNX_MAX_BYTES);
    TL_TRY(tl_fetch_onnx_tensor(in->ctx, arena, &values));
    TL_TRY(tl_fetch_onnx_tensor(in->ctx, arena, &indices));
    TL_TRY(allocate(in->ctx, arena, &description, x));
    return scatter(in, values.tensor, indices.tensor, x);
}

tl_status tl_read_onnx_tensor(tl_tensor_reader *reader, const tl_proto_field *field, bool is_sparse,
                              tl_arena *arena, tl_onnx_tensor *out) {
    return is_sparse ? read_sparse(reader, field, arena, out)
                     : read_dense(reader, field, arena, out, &(int64_t){0});
}
