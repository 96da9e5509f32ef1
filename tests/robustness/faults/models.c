/* Loading, running and sharing models under faults. */
#include "robustness/faults/script.h"
#include "support/onnx.h"
#include "support/onnx_samples.h"

static tl_status run(tl_context *context, const tl_model *model, const tl_tensor *x,
                     tl_tensor **result) {
    tl_model_output output = {.tensor = *result};
    tl_status status = tl_model_run(context, model, &(tl_model_input){.tensor = x}, 1, &output, 1);
    *result = output.tensor;
    return status;
}

/* With one input and one `result`, which the script can watch. */
#define tl_model_run run // NOLINT(readability-identifier-naming)

static void write_model(const char *text) {
    message file = onnx_from_text(text, NULL);
    write_file("model.onnx", file.data, file.size);
    free(file.data);
}

SHM_TEST(faults, reading_models) {
    static const float weights[1100] = {1, 2, 3};
    write_file("weights", weights, sizeof weights);
    write_model("a = Add(f32[1100]@\"weights\", f32[1]@\"weights\" 4); Add(a, f32[1100]~1)");
    EACH(tl_model_load, "model.onnx", NULL, NEW(tl_model));
}

SHM_TEST(faults, loading_and_running_models) {
    for (size_t i = 0; i < onnx_sample_count; i++) {
        message file = onnx_from_text(onnx_samples[i], NULL);
        SCRIPT {
            tl_model *model;
            CALL(tl_model_load_bytes, file.data, file.size, NULL, OUT(model));
            CALL(tl_model_run, model, T(TL_F32, 1, 2, 3, 4), Y);
        }
        free(file.data);
    }
}

SHM_TEST(faults, sharing_models) {
    write_model("input x f32[1, 2]; metadata \"k\" \"v\"; MatMul(x, f32[2, 2]~1)");
    SCRIPT {
        tl_model *model;
        tl_bundle *packed;
        CALL(tl_model_load, "model.onnx", NULL, OUT(model));
        CALL(tl_model_packed, model, UNREAD(packed));
        CALL(tl_model_from_packed, packed, NEW(tl_model));
        tl_bundle_destroy(packed);
        CALL(tl_model_share, "model", model, NULL, NEW(tl_model));
        CALL(tl_model_open, "model", NULL, OUT(model));
        TRY(tl_profile_start, faulty_ctx);
        CALL(tl_model_run, model, T(TL_F32, 1, 2), Y);
    }
    EACH(tl_sequence_create, (const tl_tensor *[]){X(2), X(3)}, 2, NEW(tl_sequence));
}
