/* Fourier transforms, einsum, grid sampling and the operations on volumes, under faults. */
#include "robustness/faults/script.h"

#define OPERANDS(...) ARRAY(tl_tensor *, __VA_ARGS__)

SHM_TEST(faults, fourier_transforms) {
    EACH(tl_fft, TL_FFT_REAL_FORWARD, X(37, 6), AXES(0, 1), NULL, 0, Y);
    EACH(tl_stft, X(2, 20), X(6), 8, NULL, Y);
    EACH(tl_istft, X(5, 3, 2), NULL, 8, 0, NULL, Y);
    EACH(tl_tensor_window, TL_F32, TL_WINDOW_HANN, 8, true, NEW(tl_tensor));
    GRADIENTS(tl_fft, TL_FFT_REAL_INVERSE, X(3, 4, 2), AXES(0, 1), NULL, 0);
    GRADIENTS(tl_stft, X(20), CONSTANT(8), 8, NULL);
    GRADIENTS(tl_istft, X(5, 3, 2), NULL, 8, 0, NULL);
}

SHM_TEST(faults, einsum) {
    EACH(tl_einsum, "ijl,kjm,mk->ki", OPERANDS(X(2, 3, 2), X(4, 3, 2), X(2, 4)), Y);
    EACH(tl_einsum, "ij,kj", OPERANDS(T(TL_I32, 2, 3), T(TL_I32, 4, 3)), Y);
    GRADIENTS(tl_einsum, "iij,jk->k", OPERANDS(X(2, 2, 3), X(3, 4)));
}

SHM_TEST(faults, volumes_and_grids) {
    const int64_t window[] = {2, 2, 2};
    EACH(tl_convolve_3d, T(TL_F32, 2, 2, 3, 3, 3), T(TL_F32, 2, 1, 2, 2, 2), T(TL_F32, 2),
         OPTIONS(tl_conv_3d_options, .groups = 2), Y);
    EACH(tl_max_pool_3d, X(2, 2, 4, 2, 4), window, NULL, Y);
    EACH(tl_average_pool_3d, X(2, 4, 2, 4), window, NULL, Y);
    EACH(tl_grid_sample, X(1, 8, 3, 3), X(1, 2, 2, 2), NULL, Y);
    GRADIENTS(tl_convolve_3d, X(2, 2, 3, 3, 3), X(3, 2, 2, 2, 2), X(3), NULL);
    GRADIENTS(tl_max_pool_3d, X(2, 4, 2, 4), window, NULL);
    GRADIENTS(tl_average_pool_3d, X(2, 4, 2, 4), window, NULL);
    GRADIENTS(tl_grid_sample, X(1, 2, 3, 3), X(1, 2, 2, 2), NULL);
}
