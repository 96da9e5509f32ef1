//! Pooling, and the pairs of sizes that it shares with convolution.

use crate::ffi::neither_zero;
use crate::{Context, TensorRef};

/// A setting for height and width: `[height, width]`, or one number for both. A 1-D operation takes
/// one number. It rejects a pair whose two values differ, unless the second is a padding of 0, or a
/// stride or dilation of 1.
#[expect(private_bounds, reason = "sealed")]
pub trait Pair: Copy + crate::ffi::Setting<[i64; 2]> {}

impl Pair for usize {}
impl Pair for [usize; 2] {}

options! {
    /// The settings of [`Context::max_pool`] and [`Context::average_pool`].
    PoolingOptions(tl_pooling_options) {
        /// The default is the window's size.
        stride: impl Pair => neither_zero,
        /// Added on both sides. At most half the window.
        padding: impl Pair,
        /// For max pooling only. The default is 1.
        dilation: impl Pair => neither_zero,
    }
    flags {
        /// Whether to keep a final window that extends past the padded input.
        ceil_mode = TL_POOLING_CEIL,
        /// Whether to leave the padding out of an average's divisor, as `count_include_pad=False`.
        exclude_padding = TL_POOLING_EXCLUDE_PADDING,
    }
}

/// # Pooling
///
/// It takes floats over the last one or two axes of `[N, C, L]` or `[N, C, H, W]`, or the same
/// without `N`. A new result is channels-last (NHWC) if `x` is.
impl Context {
    operations! {
        /// `F.max_pool1d` or `F.max_pool2d`. `window` is the kernel size, of length one or two.
        /// Padding is ignored, and NaN propagates.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[1, 3], &[-3.0f32, -2.0, -1.0])?;
        /// let y = ctx.max_pool(&x, &[3], &PoolingOptions::new().stride(2).padding(1))?;
        /// assert_eq!(ctx.to_vec::<f32>(&y)?, [-2.0, -1.0]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias("max_pool1d", "max_pool2d"))]
        fn max_pool, max_pool_into(x: &TensorRef, window: &[usize], options: &PoolingOptions)
            = tl_max_pool(x, ..window, options);
        /// `F.avg_pool1d` or `F.avg_pool2d`. `window` is the kernel size, of length one or two.
        #[doc(alias("avg_pool1d", "avg_pool2d"))]
        fn average_pool, average_pool_into(
            x: &TensorRef, window: &[usize], options: &PoolingOptions
        ) = tl_average_pool(x, ..window, options);
        /// `adaptive_avg_pool1d` or `adaptive_avg_pool2d`: the last axes get these `sizes`.
        #[doc(alias("adaptive_avg_pool1d", "adaptive_avg_pool2d"))]
        fn adaptive_average_pool, adaptive_average_pool_into(x: &TensorRef, sizes: &[usize])
            = tl_adaptive_average_pool(x, ..sizes);
    }
}
