/* tl_convolve, and the gradients of convolution, pooling and resizing, under faults. */
#include "robustness/faults/script.h"

#define CONV_OPTIONS(...) OPTIONS(tl_conv_options, __VA_ARGS__)

SHM_TEST(faults, plain_convolutions) {
    EACH(tl_convolve, T(TL_F32, 2, 3, 6, 6), T(TL_F32, 8, 3, 3, 3), T(TL_F32, 8),
         CONV_OPTIONS(.stride = {2, 2}), Y);
    GRADIENTS(
        tl_convolve, W(TL_F64, 2, 7), W(TL_F64, 2, 3, 3), W(TL_F64, 3),
        CONV_OPTIONS(.stride = {2}, .activation = TL_ACTIVATION_SILU, .flags = TL_CONV_TRANSPOSED));
    GRADIENTS(tl_convolve, W(TL_F32, 1, 16, 4, 4), W(TL_F32, 16, 16, 3, 3), NULL,
              CONV_OPTIONS(.padding_before = {2, 2}));
    GRADIENTS(tl_convolve, W(TL_F32, 4, 3, 4, 4), W(TL_F32, 3, 1, 3, 3), NULL,
              CONV_OPTIONS(.groups = 3));
}

SHM_TEST(faults, convolution_layer_gradients) {
    SCRIPT {
        tl_conv *layer;
        tl_tensor **y;
        CALL(tl_conv_create, X(5, 2, 3), NULL, CONV_OPTIONS(.activation = TL_ACTIVATION_GELU),
             OUT(layer));
        tl_tape *tape = begin_recording();
        CALL(tl_conv_forward, layer, W(TL_F32, 2, 7), W(TL_F32, 5, 1), NEW_RESULT(y));
        take_gradients(tape, *y);
    }
}

SHM_TEST(faults, image_gradients) {
    GRADIENTS(tl_max_pool, X(2, 3, 4, 5), SHAPE(2, 2), NULL);
    GRADIENTS(tl_average_pool, X(2, 3, 4, 5), SHAPE(2, 2), NULL);
    GRADIENTS(tl_adaptive_average_pool, X(2, 3, 5), SHAPE(2));
    GRADIENTS(tl_resize, TL_RESIZE_NEAREST, X(1, 2, 3, 4), 5, 6, NULL);
    GRADIENTS(tl_resize, TL_RESIZE_BILINEAR, X(1, 2, 3, 4), 5, 6, NULL);
}
