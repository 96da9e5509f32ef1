//! Fourier transforms, grid sampling and the operations on volumes, as methods of a value.

use crate::{Conv3dOptions, FftNorm, GridSampleOptions, Pooling3dOptions, StftOptions};
use crate::{Triple, Value};

/// # Signals and volumes
impl Value<'_> {
    methods! {
        #[doc(alias("fft2", "fftn", "dft"))]
        fft(axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm);
        #[doc(alias("ifft2", "ifftn"))]
        ifft(axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm);
        #[doc(alias("rfft2", "rfftn"))]
        rfft(axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm);
        #[doc(alias("irfft2", "irfftn"))]
        irfft(axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm);
        stft[][window](fft_length: usize, options: &StftOptions);
        istft[][window](fft_length: usize, length: Option<usize>, options: &StftOptions);
        grid_sample[grid](options: &GridSampleOptions);
        #[doc(alias("conv3d", "conv_transpose3d"))]
        convolve_3d[weight][bias](options: &Conv3dOptions);
        #[doc(alias = "max_pool3d")]
        max_pool_3d(window: impl Triple, options: &Pooling3dOptions);
        #[doc(alias = "avg_pool3d")]
        average_pool_3d(window: impl Triple, options: &Pooling3dOptions);
    }
}
