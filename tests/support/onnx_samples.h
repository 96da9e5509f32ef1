/* Small models, in the notation of onnx_text.h, that between them reach every part of the reader,
 * the runner and the passes. Fuzzing starts from them, and faults are injected into them. */
#ifndef TESTS_SUPPORT_ONNX_SAMPLES_H
#define TESTS_SUPPORT_ONNX_SAMPLES_H

#include <stddef.h>

/* Each has one input, `x f32[n, 2, 3, 4]`, and a tensor as its first output. */
extern const char *const onnx_samples[];
extern const size_t onnx_sample_count;

#endif
