//! Resizing images.

use crate::ffi::{not_zero, wide};
use crate::{Context, TensorRef};

codes! {
    /// The interpolation method.
    ResizeMode {
        /// PyTorch's `nearest`, of any dtype: the input pixel under the output pixel's top left
        /// corner.
        Nearest = TL_RESIZE_NEAREST,
        /// PyTorch's `nearest-exact`, of any dtype: the input pixel under the output pixel's
        /// centre.
        NearestExact = TL_RESIZE_NEAREST_EXACT,
        /// PyTorch's `bilinear`, of floats.
        Bilinear = TL_RESIZE_BILINEAR,
    }
}

options! {
    /// The settings of [`Context::resize`].
    ResizeOptions(tl_resize_options) {
        /// PyTorch's `scale_factor` for the height. The default is the ratio of the two heights.
        height_scale: f64 => not_zero,
        /// The same for the width.
        width_scale: f64 => not_zero,
    }
    flags {
        /// For bilinear: whether to align the centres of the corner pixels instead of their edges.
        align_corners = TL_RESIZE_ALIGN_CORNERS,
        /// For bilinear: whether to widen the filter when downsampling, as torchvision and Pillow
        /// do.
        antialias = TL_RESIZE_ANTIALIAS,
    }
}

/// # Resizing
impl Context {
    operations! {
        /// `F.interpolate`: resizes `x` from `[N, C, H, W]` to `[N, C, height, width]`.
        #[doc(alias = "interpolate")]
        fn resize, resize_into(
            x: &TensorRef, height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions
        ) = tl_resize(mode, x, wide(height), wide(width), options);
    }
}
