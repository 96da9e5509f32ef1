/* oneDNN: dnnl_sgemm, and the matmul, inner product and convolution primitives. It chooses the
 * layout of prepared weights, and of a convolution's images unless the variant is channels-last.
 * No change of layout is timed. */
#include "../server.h"

#include <dnnl.h>
#include <dnnl_debug.h>

#define CHECK(call) check(call, #call)

static dnnl_engine_t engine;
static dnnl_stream_t stream;
static dnnl_primitive_desc_t plan;
static dnnl_primitive_t primitive;
static dnnl_exec_arg_t arguments[4];
static int argument_count;
static array x, y, result;

static void check(dnnl_status_t status, const char *call) {
    if (status != dnnl_success) {
        fail(call, dnnl_status2str(status));
    }
}

static dnnl_memory_desc_t layout(const array *of, dnnl_format_tag_t tag) {
    dnnl_memory_desc_t made;
    CHECK(dnnl_memory_desc_create_with_tag(&made, of->rank, of->shape, dnnl_f32, tag));
    return made;
}

static dnnl_memory_desc_t row_major(const array *of) {
    dnnl_memory_desc_t made;
    CHECK(dnnl_memory_desc_create_with_strides(&made, of->rank, of->shape, dnnl_f32, NULL));
    return made;
}

static array result_of(size_t rank, const int64_t *shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        count *= shape[axis];
    }
    array made = new_result(count);
    for (; made.rank < rank; made.rank++) {
        made.shape[made.rank] = shape[made.rank];
    }
    return made;
}

static void reorder(const array *plain, dnnl_memory_t chosen, bool to_plain) {
    dnnl_memory_t wrapped;
    CHECK(dnnl_memory_create(&wrapped, row_major(plain), engine, plain->data));
    dnnl_exec_arg_t ends[] = {{DNNL_ARG_FROM, to_plain ? chosen : wrapped},
                              {DNNL_ARG_TO, to_plain ? wrapped : chosen}};
    const_dnnl_memory_desc_t from, to;
    CHECK(dnnl_memory_get_memory_desc(ends[0].memory, &from));
    CHECK(dnnl_memory_get_memory_desc(ends[1].memory, &to));
    dnnl_primitive_desc_t description;
    dnnl_primitive_t mover;
    CHECK(dnnl_reorder_primitive_desc_create(&description, from, engine, to, engine, NULL));
    CHECK(dnnl_primitive_create(&mover, description));
    CHECK(dnnl_primitive_execute(mover, stream, 2, ends));
    CHECK(dnnl_stream_wait(stream));
}

static void bind(int argument, const array *plain) {
    dnnl_memory_t chosen;
    CHECK(dnnl_memory_create(&chosen,
                             dnnl_primitive_desc_query_md(plan, dnnl_query_exec_arg_md, argument),
                             engine, DNNL_MEMORY_ALLOCATE));
    reorder(plain, chosen, false);
    arguments[argument_count++] = (dnnl_exec_arg_t){argument, chosen};
}

static void plan_linear(const request *asked, array *bias) {
    int64_t outputs = y.shape[0], inputs = y.shape[1];
    result = result_of(2, (int64_t[]){x.shape[0], outputs});
    if (same(asked->variant, "inner-product")) {
        CHECK(dnnl_inner_product_forward_primitive_desc_create(
            &plan, engine, dnnl_forward_inference, row_major(&x), layout(&y, dnnl_format_tag_any),
            row_major(bias), row_major(&result), NULL));
        return;
    }
    const float *stored = y.data;
    y = result_of(2, (int64_t[]){inputs, outputs});
    for (size_t at = 0; at < y.count; at++) {
        ((float *)y.data)[at] = stored[at % outputs * inputs + at / outputs];
    }
    bias->rank = 2, bias->shape[0] = 1, bias->shape[1] = outputs;
    CHECK(dnnl_matmul_primitive_desc_create(&plan, engine, row_major(&x),
                                            layout(&y, dnnl_format_tag_any), row_major(bias),
                                            row_major(&result), NULL));
}

static void plan_conv(const request *asked, const array *bias) {
    int64_t stride = asked->settings[0], padding = asked->settings[1], groups = asked->settings[2];
    int64_t size = y.shape[2], reach = 2 * padding - size;
    result = result_of(4, (int64_t[]){x.shape[0], y.shape[0], (x.shape[2] + reach) / stride + 1,
                                      (x.shape[3] + reach) / stride + 1});
    if (groups > 1) {
        y = (array){y.data, {groups, y.shape[0] / groups, y.shape[1], size, size}, .rank = 5};
    }
    dnnl_format_tag_t tag = same(asked->variant, "channels-last") ? dnnl_nhwc : dnnl_format_tag_any;
    dnnl_dims_t strides = {stride, stride}, paddings = {padding, padding};
    CHECK(dnnl_convolution_forward_primitive_desc_create(
        &plan, engine, dnnl_forward_inference, dnnl_convolution_auto, layout(&x, tag),
        layout(&y, dnnl_format_tag_any), row_major(bias), layout(&result, tag), strides, NULL,
        paddings, paddings, NULL));
}

void prepare(const request *asked) {
    CHECK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    x = read_tensor(asked, "inputs", "x");
    if (same(asked->kind, "matmul")) {
        y = read_tensor(asked, "inputs", "y");
        result = result_of(2, (int64_t[]){x.shape[0], y.shape[1]});
        if (same(asked->variant, "sgemm")) {
            return;
        }
        CHECK(dnnl_matmul_primitive_desc_create(&plan, engine, row_major(&x), row_major(&y), NULL,
                                                row_major(&result), NULL));
    } else {
        y = read_tensor(asked, "weights", "weight");
        array bias = read_tensor(asked, "weights", "bias");
        if (same(asked->kind, "linear")) {
            plan_linear(asked, &bias);
        } else {
            plan_conv(asked, &bias);
        }
        bind(DNNL_ARG_BIAS, &bias);
    }
    bind(DNNL_ARG_SRC, &x);
    bind(DNNL_ARG_WEIGHTS, &y);
    bind(DNNL_ARG_DST, &result);
    CHECK(dnnl_primitive_create(&primitive, plan));
}

void run(void) {
    if (primitive) {
        CHECK(dnnl_primitive_execute(primitive, stream, argument_count, arguments));
        CHECK(dnnl_stream_wait(stream));
    } else {
        int64_t m = x.shape[0], k = x.shape[1], n = y.shape[1];
        CHECK(dnnl_sgemm('N', 'N', m, n, k, 1, x.data, k, y.data, n, 0, result.data, n));
    }
}

array finish(void) {
    if (primitive) {
        reorder(&result, arguments[argument_count - 1].memory, true);
    }
    return result;
}
