/* Converting and scaling one filter of a convolution's weight. */
#include "ops/conv/filters.h"

#include "tensor/copy.h"

void tl_read_filter(const tl_filters *filters, size_t output, void *to, size_t input_stride,
                    size_t tap_stride) {
    const tl_tensor *weight = &filters->weight;
    const int64_t *shape = weight->shape, *strides = weight->strides;
    const int64_t size = (int64_t)tl_element_size(weight->dtype);
    const size_t to_size = tl_element_size(filters->dtype);
    const size_t inputs = (size_t)shape[TL_FILTER_INPUT];
    const int64_t step = inputs > 1 ? strides[TL_FILTER_INPUT] * size : 0;
    const int64_t first = (int64_t)output / shape[TL_FILTER_OUTPUT] * strides[TL_FILTER_GROUP] +
                          (int64_t)output % shape[TL_FILTER_OUTPUT] * strides[TL_FILTER_OUTPUT];
    for (int64_t row = 0; row < shape[TL_FILTER_ROW]; row++) {
        for (int64_t column = 0; column < shape[TL_FILTER_COLUMN]; column++) {
            int64_t at = first + row * strides[TL_FILTER_ROW] + column * strides[TL_FILTER_COLUMN];
            void *tap = (char *)to +
                        (size_t)(row * shape[TL_FILTER_COLUMN] + column) * tap_stride * to_size;
            tl_copy_run(filters->isa, inputs, weight->data + at * size, weight->dtype, step, tap,
                        filters->dtype, (int64_t)(input_stride * to_size));
            for (size_t i = 0; filters->scales != NULL && i < inputs; i++) {
                float *value = (float *)tap + i * input_stride;
                *value = (float)(*value * filters->scales[output]);
            }
        }
    }
}
