/* OpenVINO through its C API, tuned for latency. The variant names the model's file, in OpenVINO's
 * format or else ONNX. It computes in f32, or with `+bf16` in bf16, which is its default where the
 * CPU has it. `+dynamic` lets it quantise the input of a layer with int8 weights. `+static`
 * compiles it for the shapes of the inputs alone. */
#include "../server.h"

#include <openvino/c/openvino.h>
#include <stdio.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static ov_infer_request_t *inference;

static void check(ov_status_e status, const char *call) {
    if (status != OK) {
        fail(call, ov_get_last_err_msg());
    }
}

static ov_model_t *read_static(const request *asked, const ov_core_t *core, const char *path) {
    ov_model_t *model;
    size_t inputs, count = 0;
    CHECK(ov_core_read_model(core, path, NULL, &model));
    CHECK(ov_model_inputs_size(model, &inputs));
    enum { MOST = 8 };
    char *names[MOST];
    ov_partial_shape_t shapes[MOST];
    if (inputs > MOST) {
        fail(path, "too many inputs");
    }
    for (size_t index = 0; index < inputs; index++) {
        ov_output_const_port_t *port;
        CHECK(ov_model_const_input_by_index(model, index, &port));
        CHECK(ov_port_get_any_name(port, &names[count]));
        array x = read_tensor(asked, "inputs", names[count]);
        /* Reshaping would give a scalar an axis. */
        if (x.rank > 0) {
            CHECK(ov_partial_shape_create_static((int64_t)x.rank, x.shape, &shapes[count++]));
        }
    }
    CHECK(ov_model_reshape(model, (const char **)names, shapes, count));
    return model;
}

static ov_compiled_model_t *compile(const request *asked) {
    char threads[16];
    snprintf(threads, sizeof threads, "%d", asked->threads);
    const char *settings[][2] = {
        {"PERFORMANCE_HINT", "LATENCY"},
        {"INFERENCE_NUM_THREADS", threads},
        {"ENABLE_HYPER_THREADING", "YES"},
        /* At one thread the benchmark chooses the core. */
        {"ENABLE_CPU_PINNING", asked->threads > 1 ? "YES" : "NO"},
        {"INFERENCE_PRECISION_HINT", has_option(asked, "bf16") ? "bf16" : "f32"},
        {"DYNAMIC_QUANTIZATION_GROUP_SIZE", has_option(asked, "dynamic") ? "32" : "0"},
    };
    ov_core_t *core;
    CHECK(ov_core_create(&core));
    for (size_t index = 0; index < sizeof settings / sizeof *settings; index++) {
        CHECK(ov_core_set_property(core, "CPU", settings[index][0], settings[index][1]));
    }
    const char *extension = access(model_path(asked, "xml"), F_OK) == 0 ? "xml" : "onnx";
    ov_compiled_model_t *model;
    const char *path = model_path(asked, extension);
    if (has_option(asked, "static")) {
        ov_model_t *source = read_static(asked, core, path);
        CHECK(ov_core_compile_model(core, source, "CPU", 0, &model));
        ov_model_free(source);
    } else {
        CHECK(ov_core_compile_model_from_file(core, path, "CPU", 0, &model));
    }
    return model;
}

void prepare(const request *asked) {
    ov_compiled_model_t *model = compile(asked);
    CHECK(ov_compiled_model_create_infer_request(model, &inference));
    note_loaded();
    size_t inputs;
    CHECK(ov_compiled_model_inputs_size(model, &inputs));
    for (size_t index = 0; index < inputs; index++) {
        ov_output_const_port_t *port;
        char *name;
        CHECK(ov_compiled_model_input_by_index(model, index, &port));
        CHECK(ov_port_get_any_name(port, &name));
        array x = read_tensor(asked, "inputs", name);
        ov_shape_t shape = {.rank = (int64_t)x.rank, .dims = x.shape};
        ov_tensor_t *tensor;
        CHECK(ov_tensor_create_from_host_ptr(x.is_f32 ? F32 : I64, shape, x.data, &tensor));
        CHECK(ov_infer_request_set_input_tensor_by_index(inference, index, tensor));
    }
}

void run(void) {
    CHECK(ov_infer_request_infer(inference));
}

array finish(void) {
    ov_tensor_t *tensor;
    array result = {0};
    CHECK(ov_infer_request_get_output_tensor_by_index(inference, 0, &tensor));
    CHECK(ov_tensor_data(tensor, &result.data));
    CHECK(ov_tensor_get_byte_size(tensor, &result.bytes));
    return result;
}
