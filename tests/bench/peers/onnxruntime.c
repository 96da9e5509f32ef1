/* ONNX Runtime through its C API, with every graph optimisation. The variant names the model's
 * file, and `+exact` keeps int8 sums from saturating on a CPU without VNNI. `+static` fixes the
 * sizes of named axes, so that it can fold what depends on them. The first output is
 * allocated once, and an output `present.N` is written over the input `past.N`, as in its makers'
 * own text generation. */
#include "../server.h"

#include <onnxruntime/core/session/onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check(api->call, #call)
enum { MOST = 32 };

static const OrtApi *api;
static OrtSession *session;
static OrtIoBinding *binding;
static OrtRunOptions *run_options;
static char *input_names[MOST], *output_names[MOST];
static OrtValue *inputs[MOST], *outputs[MOST];
static size_t input_count, output_count;

static void check(OrtStatus *status, const char *call) {
    if (status) {
        fail(call, api->GetErrorMessage(status));
    }
}

static void fix_dimensions(const request *asked, OrtSessionOptions *options) {
    char path[4096], line[256], *name;
    snprintf(path, sizeof path, "%s/dimensions.txt", asked->folder);
    FILE *file = fopen(path, "r");
    if (!file) {
        fail(path, "cannot be read");
    }
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        int64_t size = strtoll(line, &name, 10);
        CHECK(AddFreeDimensionOverrideByName(options, name + 1, size));
    }
    fclose(file);
}

static void open_session(const request *asked) {
    OrtEnv *environment;
    OrtSessionOptions *options;
    CHECK(CreateEnv(ORT_LOGGING_LEVEL_ERROR, "bench", &environment));
    CHECK(DisableTelemetryEvents(environment));
    CHECK(CreateSessionOptions(&options));
    CHECK(SetSessionGraphOptimizationLevel(options, ORT_ENABLE_ALL));
    CHECK(SetIntraOpNumThreads(options, asked->threads));
    if (has_option(asked, "exact")) {
        CHECK(AddSessionConfigEntry(options, "session.x64quantprecision", "1"));
    }
    if (has_option(asked, "static")) {
        fix_dimensions(asked, options);
    }
    const char *path = model_path(asked, "onnx");
    CHECK(CreateSession(environment, path, options, &session));
    CHECK(CreateRunOptions(&run_options));
    CHECK(SessionGetInputCount(session, &input_count));
    CHECK(SessionGetOutputCount(session, &output_count));
    if (input_count > MOST || output_count > MOST) {
        fail(path, "too many inputs or outputs");
    }
}

static void run_by_names(void) {
    CHECK(Run(session, run_options, (const char *const *)input_names,
              (const OrtValue *const *)inputs, input_count, (const char *const *)output_names,
              output_count, outputs));
}

void prepare(const request *asked) {
    api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    open_session(asked);
    note_loaded();
    OrtAllocator *allocator;
    OrtMemoryInfo *memory;
    CHECK(GetAllocatorWithDefaultOptions(&allocator));
    CHECK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    for (size_t output = 0; output < output_count; output++) {
        CHECK(SessionGetOutputName(session, output, allocator, &output_names[output]));
    }
    for (size_t input = 0; input < input_count; input++) {
        CHECK(SessionGetInputName(session, input, allocator, &input_names[input]));
        const char *name = input_names[input];
        array x = read_tensor(asked, "inputs", name);
        CHECK(CreateTensorWithDataAsOrtValue(memory, x.data, x.bytes, x.shape, x.rank,
                                             x.is_f32 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
                                                      : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                                             &inputs[input]));
        for (size_t output = 1; output < output_count && strncmp(name, "past.", 5) == 0; output++) {
            if (same(output_names[output] + strlen("present"), name + strlen("past"))) {
                outputs[output] = inputs[input];
            }
        }
    }
    run_by_names();
    CHECK(CreateIoBinding(session, &binding));
    for (size_t input = 0; input < input_count; input++) {
        CHECK(BindInput(binding, input_names[input], inputs[input]));
    }
    for (size_t output = 0; output < output_count; output++) {
        CHECK(BindOutput(binding, output_names[output], outputs[output]));
    }
}

void run(void) {
    CHECK(RunWithBinding(session, run_options, binding));
}

array finish(void) {
    array result = {0};
    CHECK(GetTensorMutableData(outputs[0], &result.data));
    CHECK(GetTensorSizeInBytes(outputs[0], &result.bytes));
    return result;
}
