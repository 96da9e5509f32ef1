/* Loading and running the small ONNX models that onnx_text.h describes. Each macro takes a model's
 * text and then its tensors: the inputs in order, and those that `$N` embeds. */
#ifndef TESTS_SUPPORT_ONNX_H
#define TESTS_SUPPORT_ONNX_H

#include "support/onnx_text.h"
#include "support/support.h"

typedef struct onnx_case {
    const char *text;
    const tl_tensor *tensors[24];
} onnx_case;

#define ONNX_CASE(...) ONNX_CASE_OF(__VA_ARGS__, NULL)
#define ONNX_CASE_OF(text, ...) (&(const onnx_case){text, {__VA_ARGS__}})

/* As sprintf, kept. */
__attribute__((format(printf, 1, 2))) const char *formatted(const char *format, ...);

/* The tensor that a TENSOR of the notation stands for, kept: `TENSOR("i32[2]{1, 2}")`. */
#define TENSOR(text) onnx_tensor(text)

/* The file's bytes, kept, and the loaded model, kept. */
#define ONNX_BYTES(...) onnx_bytes(ONNX_CASE(__VA_ARGS__))
#define MODEL(...) onnx_model(ONNX_CASE(__VA_ARGS__), NULL)

/* Loads and runs on `ctx`, and gives the first output, or all of them. They are kept. */
#define RUN(...) (RUN_ALL(__VA_ARGS__)[0])
#define RUN_ALL(...) onnx_outputs(ONNX_CASE(__VA_ARGS__), __FILE__, __LINE__)

/* The same for a loaded model and its inputs. */
#define RUN_MODEL(...) RUN_MODEL_OF(__VA_ARGS__, NULL)
#define RUN_MODEL_OF(model, ...) \
    model_outputs(model, (const tl_tensor *[]){__VA_ARGS__}, __FILE__, __LINE__)

/* The first output has the dtype, shape and exact values of the TENSOR `expected`, both with the
 * inputs as they are and with scrambled strides, and no input changes:
 *     assert_gives("i64[2]{4, 6}", "Add(x, [3, 4])", TENSOR("[1, 2]")); */
#define assert_gives(expected, ...) assert_gives_close(TENSOR(expected), 0, 0, __VA_ARGS__)

/* The same within tolerances, for a tensor, which may be an f64 reference for another float. */
#define assert_gives_close(expected, rtol, atol, ...) \
    check_gives(expected, rtol, atol, ONNX_CASE(__VA_ARGS__), false, __FILE__, __LINE__)

/* That, and assert_everywhere on loading and running. */
#define assert_gives_everywhere(expected, rtol, atol, ...) \
    check_gives(expected, rtol, atol, ONNX_CASE(__VA_ARGS__), true, __FILE__, __LINE__)

/* Loading gives `status`, and a message that contains `part`. */
#define assert_load_fails(status, part, ...) \
    check_onnx_fails(status, part, ONNX_CASE(__VA_ARGS__), false, __FILE__, __LINE__)

/* Loading succeeds, and running fails so. */
#define assert_run_fails(status, part, ...) \
    check_onnx_fails(status, part, ONNX_CASE(__VA_ARGS__), true, __FILE__, __LINE__)

/* Returns `model`, and destroys it with the kept tensors. */
tl_model *keep_model(tl_model *model);

tl_tensor *onnx_tensor(const char *text);
message onnx_bytes(const onnx_case *test);
tl_model *onnx_model(const onnx_case *test, const tl_model_options *options);
tl_tensor **onnx_outputs(const onnx_case *test, const char *file, int line);
tl_tensor **model_outputs(const tl_model *model, const tl_tensor *const *inputs, const char *file,
                          int line);
void check_gives(const tl_tensor *expected, double rtol, double atol, const onnx_case *test,
                 bool is_everywhere, const char *file, int line);
void check_onnx_fails(tl_status status, const char *part, const onnx_case *test, bool loads,
                      const char *file, int line);

#endif
