//! 3-D convolution and pooling.

use crate::ffi::{Setting, neither_zero, not_zero, set_flag, wide};
use crate::{Context, TensorRef, sys};

/// A setting for a volume: `[depth, height, width]`, or one number for all three.
#[expect(private_bounds, reason = "sealed")]
pub trait Triple: Copy + Setting<[i64; 3]> {}

impl Triple for usize {}
impl Triple for [usize; 3] {}

settings! {
    |all: usize| -> [i64; 3] { [wide(all); 3] }
    |triple: [usize; 3]| -> [i64; 3] { triple.map(wide) }
}

/// A window's sizes, which live until the end of the statement that passes them.
struct Window([i64; 3]);

arguments! {
    |window: &Window| -> *const i64 { window.0.as_ptr() }
}

options! {
    /// The settings of [`Context::convolve_3d`].
    Conv3dOptions(tl_conv_3d_options) {
        /// The default is 1.
        stride: impl Triple => neither_zero,
        /// The default is 1.
        dilation: impl Triple => neither_zero,
        /// Zero padding at the start of each axis. A transposed convolution crops by as much.
        padding_before: impl Triple,
        /// The same at the end of each axis.
        padding_after: impl Triple,
        /// Added to a transposed convolution's result at the end of each axis.
        output_padding: impl Triple,
        /// Splits the channels into this many independent convolutions. The default is 1.
        groups: usize => not_zero,
    }
    flags {
        /// Whether this is the transposed convolution.
        transposed = TL_CONV_TRANSPOSED,
    }
}

impl Conv3dOptions {
    /// PyTorch's `padding`: the same before and after.
    pub fn padding(self, padding: impl Triple) -> Self {
        self.padding_before(padding).padding_after(padding)
    }

    /// As [`ConvOptions::winograd`](crate::ConvOptions::winograd), for a height and width of 3.
    pub fn winograd(mut self, winograd: bool) -> Self {
        set_flag(&mut self.0.flags, sys::TL_CONV_NO_WINOGRAD, !winograd);
        self
    }
}

options! {
    /// The settings of [`Context::max_pool_3d`] and [`Context::average_pool_3d`].
    Pooling3dOptions(tl_pooling_3d_options) {
        /// The default is the window's size.
        stride: impl Triple => neither_zero,
        /// Added on both sides. At most half the window.
        padding: impl Triple,
        /// For max pooling only. The default is 1.
        dilation: impl Triple => neither_zero,
    }
    flags {
        /// Whether to keep a final window that extends past the padded input.
        ceil_mode = TL_POOLING_CEIL,
        /// Whether to leave the padding out of an average's divisor, as `count_include_pad=False`.
        exclude_padding = TL_POOLING_EXCLUDE_PADDING,
    }
}

/// # Volumes
///
/// These take `[N, C, D, H, W]`, or the same without `N`. A new result is channels-last (NDHWC) if
/// `x` is.
impl Context {
    operations! {
        /// `F.conv3d` or `F.conv_transpose3d`, on f32 or f64. `weight` is
        /// `[outputs, inputs / groups, depth, height, width]`, or starts with
        /// `[inputs, outputs / groups]` if transposed.
        #[doc(alias("conv3d", "conv_transpose3d"))]
        fn convolve_3d, convolve_3d_into(
            x: &TensorRef, weight: &TensorRef, bias: Option<&TensorRef>, options: &Conv3dOptions
        ) = tl_convolve_3d(x, weight, bias, options);
        /// `F.max_pool3d`, of floats. Padding is ignored, and NaN propagates.
        #[doc(alias = "max_pool3d")]
        fn max_pool_3d, max_pool_3d_into(
            x: &TensorRef, window: impl Triple, options: &Pooling3dOptions
        ) = tl_max_pool_3d(x, &Window(window.to_field()), options);
        /// `F.avg_pool3d`, of floats.
        #[doc(alias = "avg_pool3d")]
        fn average_pool_3d, average_pool_3d_into(
            x: &TensorRef, window: impl Triple, options: &Pooling3dOptions
        ) = tl_average_pool_3d(x, &Window(window.to_field()), options);
    }
}
