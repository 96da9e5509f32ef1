/* Loading, running and checking the models of tests. */
#include "support/onnx.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_TENSORS = COUNT_OF(((onnx_case *)NULL)->tensors) };

const char *formatted(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = guarded_memory(bytes);
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

tl_tensor *onnx_tensor(const char *text) {
    onnx_literal literal = onnx_literal_from_text(text);
    tl_dtype dtype = TL_F32;
    while (dtype < TL_BOOL && strcmp(tl_dtype_name(dtype), literal.dtype) != 0) {
        dtype++;
    }
    tl_tensor *x = zeros(dtype, literal.shape, literal.rank);
    if ((size_t)tl_tensor_count(x) * tl_dtype_size(dtype) != literal.elements.size) {
        cr_assert_fail("the values of %s do not fill its shape", text);
    }
    if (literal.elements.size != 0) {
        memcpy(tl_tensor_data_mut(x), literal.elements.data, literal.elements.size);
    }
    free(literal.elements.data);
    return x;
}

message onnx_bytes(const onnx_case *test) {
    message file = onnx_from_text(test->text, test->tensors);
    char *guarded = memcpy(guarded_memory(file.size), file.data, file.size);
    free(file.data);
    return (message){guarded, file.size, 0};
}

static void destroy_model(void *model) {
    tl_model_destroy(model);
}

tl_model *keep_model(tl_model *model) {
    static char byte;
    RESULT(tl_tensor_borrow, TL_U8, SCALAR, &byte,
           OPTIONS(tl_borrow_options, .release = destroy_model, .user = model));
    return model;
}

/* The bytes are overwritten afterwards, since a model may not need them. */
static tl_status load(tl_context *context, const onnx_case *test, const tl_model_options *options,
                      tl_model **model) {
    message file = onnx_from_text(test->text, test->tensors);
    tl_status status = tl_model_load_bytes(context, file.data, file.size, options, model);
    explicit_bzero(file.data, file.size);
    free(file.data);
    return status;
}

static tl_model *loaded(const onnx_case *test, const tl_model_options *options, const char *file,
                        int line) {
    tl_model *model;
    check_status(load(ctx, test, options, &model), TL_OK, "", test->text, file, line);
    return keep_model(model);
}

tl_model *onnx_model(const onnx_case *test, const tl_model_options *options) {
    return loaded(test, options, __FILE__, __LINE__);
}

/* The tensors that the text does not embed. */
static onnx_case inputs_of(const onnx_case *test) {
    onnx_case inputs = {test->text, {0}};
    for (size_t i = 0, count = 0; test->tensors[i] != NULL; i++) {
        if (!onnx_embeds(test->text, i)) {
            inputs.tensors[count++] = test->tensors[i];
        }
    }
    return inputs;
}

/* `results` are as `result` parameters. */
static tl_status run(tl_context *context, const tl_model *model, const tl_tensor *const *tensors,
                     tl_tensor **results, size_t result_count) {
    tl_model_input inputs[MOST_TENSORS] = {0};
    tl_model_output outputs[MOST_TENSORS] = {0};
    size_t count = 0;
    for (; count < MOST_TENSORS && tensors[count] != NULL; count++) {
        inputs[count].tensor = tensors[count];
    }
    if (result_count > MOST_TENSORS) {
        cr_assert_fail("the model has too many outputs for this helper");
    }
    for (size_t i = 0; i < result_count; i++) {
        outputs[i].tensor = results[i];
    }
    tl_status status = tl_model_run(context, model, inputs, count, outputs, result_count);
    for (size_t i = 0; i < result_count; i++) {
        results[i] = outputs[i].tensor;
        tl_sequence_destroy(outputs[i].sequence);
    }
    return status;
}

static tl_status run_all(const tl_model *model, const tl_tensor *const *inputs,
                         tl_tensor ***results) {
    size_t count = tl_model_output_count(model);
    *results = (tl_tensor **)guarded_memory((count + 1) * sizeof(tl_tensor *));
    tl_status status = run(ctx, model, inputs, *results, count);
    for (size_t i = 0; i < count; i++) {
        keep((*results)[i]);
    }
    return status;
}

tl_tensor **model_outputs(const tl_model *model, const tl_tensor *const *inputs, const char *file,
                          int line) {
    tl_tensor **results;
    check_status(run_all(model, inputs, &results), TL_OK, "", "running", file, line);
    return results;
}

tl_tensor **onnx_outputs(const onnx_case *test, const char *file, int line) {
    onnx_case inputs = inputs_of(test);
    return model_outputs(loaded(test, NULL, file, line), inputs.tensors, file, line);
}

static tl_status load_and_run(tl_context *context, const void *test, tl_tensor **result) {
    tl_model *model;
    onnx_case inputs = inputs_of(test);
    tl_status status = load(context, test, NULL, &model);
    status = status != TL_OK ? status : run(context, model, inputs.tensors, result, 1);
    tl_model_destroy(model);
    return status;
}

static void check_output(const tl_tensor *y, const tl_tensor *expected, double rtol, double atol,
                         const char *file, int line) {
    check_close(y, expected, rtol, atol, file, line);
    tl_dtype dtype = tl_tensor_dtype(y), wanted = tl_tensor_dtype(expected);
    bool is_exact = rtol == 0 && atol == 0;
    if (dtype != wanted && (is_exact || wanted != TL_F64 || dtype > TL_BF16)) {
        cr_assert_fail("%s:%d: the output is %s, expected %s", file, line, tl_dtype_name(dtype),
                       tl_dtype_name(wanted));
    }
    if (is_exact && dtype == TL_I64) { /* which a double cannot hold */
        check_same_bits(y, expected, file, line);
    }
}

void check_gives(const tl_tensor *expected, double rtol, double atol, const onnx_case *test,
                 bool is_everywhere, const char *file, int line) {
    const tl_model *model = loaded(test, NULL, file, line);
    onnx_case inputs = inputs_of(test), strided = inputs;
    for (size_t i = 0; inputs.tensors[i] != NULL; i++) {
        strided.tensors[i] = scrambled(inputs.tensors[i], (uint64_t)line + i);
    }
    for (int pass = 0; pass < 2; pass++) {
        const tl_tensor *y =
            model_outputs(model, (pass ? &strided : &inputs)->tensors, file, line)[0];
        check_output(y, expected, rtol, atol, file, line);
        for (size_t i = 0; inputs.tensors[i] != NULL; i++) {
            check_same_bits(inputs.tensors[i], strided.tensors[i], file, line);
        }
    }
    if (is_everywhere) {
        check_everywhere(load_and_run, test, expected, rtol, atol, file, line);
    }
}

void check_onnx_fails(tl_status status, const char *part, const onnx_case *test, bool loads,
                      const char *file, int line) {
    if (loads) {
        onnx_case inputs = inputs_of(test);
        tl_tensor **results;
        check_status(run_all(loaded(test, NULL, file, line), inputs.tensors, &results), status,
                     part, test->text, file, line);
    } else {
        tl_model *model;
        check_status(load(ctx, test, NULL, &model), status, part, test->text, file, line);
    }
}
