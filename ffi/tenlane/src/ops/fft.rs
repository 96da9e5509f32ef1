//! Fourier transforms and window functions.

use super::Destination;
use crate::ffi::{not_zero, set_flag, wide};
use crate::{Context, DType, Error, ErrorKind, PadMode, Result, Tensor, TensorRef, sys};

codes! {
    /// How a Fourier transform of `n` elements is scaled: PyTorch's `norm`.
    #[derive(Default)]
    FftNorm {
        /// The inverse transform is divided by `n`.
        #[default]
        Backward = TL_FFT_NORM_BACKWARD,
        /// Both are divided by the square root of `n`.
        Ortho = TL_FFT_NORM_ORTHO,
        /// The forward transform is divided by `n`.
        Forward = TL_FFT_NORM_FORWARD,
    }
}

codes! {
    /// A window function, for [`Context::window`].
    WindowFunction {
        /// `torch.hann_window`.
        Hann = TL_WINDOW_HANN,
        /// `torch.hamming_window`.
        Hamming = TL_WINDOW_HAMMING,
        /// `torch.blackman_window`.
        Blackman = TL_WINDOW_BLACKMAN,
    }
}

options! {
    /// The settings of [`Context::stft`] and [`Context::istft`], which can share them.
    StftOptions(tl_stft_options) {
        /// The samples from one frame to the next. The default is `fft_length / 4`.
        hop_length: usize => not_zero,
    }
    flags {
        /// Whether to scale as [`FftNorm::Ortho`] does.
        normalized = TL_STFT_NORMALIZED,
        /// Whether there are `fft_length` bins, and not `fft_length / 2 + 1`: `onesided=False`.
        two_sided = TL_STFT_TWO_SIDED,
        /// Whether the signal is complex, which makes its spectrum two-sided.
        complex = TL_STFT_COMPLEX,
    }
}

impl StftOptions {
    /// Whether the signal is padded so that frame `t` is centred on sample `t * hop_length`, and
    /// does not start there. The default is yes.
    pub fn center(mut self, center: bool) -> Self {
        set_flag(&mut self.0.flags, sys::TL_STFT_NO_CENTER, !center);
        self
    }

    /// How that padding is filled. The default is by reflection. A constant other than 0 is refused.
    pub fn pad_mode(mut self, mode: PadMode) -> Self {
        self.0.pad_mode = if mode.value() == 0.0 { mode.code() } else { u32::MAX };
        self
    }
}

/// The length along each axis. C takes their number from the axes.
#[derive(Clone, Copy)]
struct Lengths<'a>(Option<&'a [usize]>);

impl<'a> Lengths<'a> {
    fn new(lengths: Option<&'a [usize]>, axes: &[i32]) -> Result<Self> {
        if lengths.is_some_and(|lengths| lengths.len() != axes.len()) {
            return Err(Error::new(ErrorKind::Argument, "fft: each axis needs one length"));
        }
        Ok(Self(lengths))
    }
}

arguments! {
    |lengths: Lengths<'_>| -> *const i64 {
        lengths.0.map_or(std::ptr::null(), |lengths| lengths.as_ptr().cast())
    }
}

macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident, $into:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(
            &self, x: &TensorRef, axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm,
        ) -> Result<Tensor> {
            let lengths = Lengths::new(lengths, axes)?;
            create!(self, tl_fft(sys::$op, x, ..axes, lengths, norm)).map(Tensor::new)
        }

        #[doc = see!($name, "into `dst`")]
        pub fn $into(
            &self, x: &TensorRef, axes: &[i32], lengths: Option<&[usize]>, norm: FftNorm,
            dst: &mut TensorRef,
        ) -> Result<()> {
            let lengths = Lengths::new(lengths, axes)?;
            call!(self, tl_fft(sys::$op, x, ..axes, lengths, norm, &mut Destination::new(dst)))
        }
    )*};
}

/// # Fourier transforms
///
/// They take floats. A complex tensor has a last axis of size 2, as `torch.view_as_real` gives.
/// `axes` do not count that one, so -1 is the axis before it. `lengths` are the signal's along each
/// of `axes`, to which `x` is cropped or padded with zeros. Any length takes O(n log n) time.
impl Context {
    transforms! {
        /// `torch.fft.fftn`: complex to complex.
        #[doc(alias("fft2", "fftn", "dft"))]
        fft, fft_into = TL_FFT_FORWARD;
        /// `torch.fft.ifftn`: complex to complex.
        #[doc(alias("ifft2", "ifftn"))]
        ifft, ifft_into = TL_FFT_INVERSE;
        /// `torch.fft.rfftn`: real to complex. The last of `axes` keeps `length / 2 + 1` bins.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[4], &[1.0f32, 2.0, 3.0, 4.0])?;
        /// let bins = ctx.rfft(&x, &[-1], None, FftNorm::Backward)?;
        /// assert_eq!(bins.as_slice::<f32>()?, [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("rfft2", "rfftn"))]
        rfft, rfft_into = TL_FFT_REAL_FORWARD;
        /// `torch.fft.irfftn`: such bins to real. The default length of the last of `axes` is
        /// `2 * (bins - 1)`.
        #[doc(alias("irfft2", "irfftn"))]
        irfft, irfft_into = TL_FFT_REAL_INVERSE;
    }

    operations! {
        /// `torch.stft`: from `[..., samples]` to `[..., bins, frames, 2]`. `None` is a window of
        /// ones, and one shorter than `fft_length` is centred between zeros.
        #[doc(alias = "spectrogram")]
        fn stft, stft_into(
            x: &TensorRef, window: Option<&TensorRef>, fft_length: usize, options: &StftOptions
        ) = tl_stft(x, window, wide(fft_length), options);
        /// `torch.istft`: the inverse, cropped or padded with zeros to `length` samples.
        fn istft, istft_into(
            x: &TensorRef, window: Option<&TensorRef>, fft_length: usize, length: Option<usize>,
            options: &StftOptions
        ) = tl_istft(x, window, wide(fft_length), length.map_or(0, |n| not_zero(wide(n))), options);
    }

    /// A window of `length` floats. A `periodic` one, which suits [`stft`](Self::stft) and is
    /// PyTorch's default, is the symmetric one of `length + 1` without its last element.
    #[doc(alias("hann_window", "hamming_window", "blackman_window"))]
    pub fn window(
        &self,
        dtype: DType,
        function: WindowFunction,
        length: usize,
        periodic: bool,
    ) -> Result<Tensor> {
        create!(self, tl_tensor_window(dtype, function, wide(length), periodic)).map(Tensor::new)
    }
}
