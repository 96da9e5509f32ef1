/* Recognising the images and windows that convolution methods treat as plain matrices. */
#include "ops/conv/method.h"

bool tl_pixel_stride(const tl_tensor *image, int64_t *stride) {
    int64_t pixels = 1;
    *stride = image->shape[TL_C];
    for (size_t i = 0; i < 3; i++) {
        size_t axis = i < 2 ? TL_W - i : TL_N;
        if (image->shape[axis] > 1) {
            *stride = pixels == 1 ? image->strides[axis] : *stride;
            if (image->strides[axis] != *stride * pixels) {
                return false;
            }
            pixels *= image->shape[axis];
        }
    }
    return image->strides[TL_C] == 1 || image->shape[TL_C] == 1;
}

bool tl_is_pointwise(const tl_conv_pass *pass, int64_t *x_pixel) {
    const tl_window *window = &pass->shape.window;
    bool same = true;
    for (size_t axis = 0; axis < 2; axis++) {
        same = same && window->size[axis] == 1 && window->stride[axis] == 1 &&
               window->before[axis] == 0 &&
               pass->x.shape[TL_H + axis] == pass->y.shape[TL_H + axis];
    }
    return same && tl_pixel_stride(&pass->x, x_pixel);
}
