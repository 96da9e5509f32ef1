//! Resizing images.

use crate::ffi::{not_zero, wide};
use crate::{Context, TensorRef};

codes! {
    /// How a resized pixel is made from the input's.
    ResizeMode {
        /// PyTorch's `nearest`, of any dtype: the pixel under the new one's top left corner.
        Nearest = TL_RESIZE_NEAREST,
        /// PyTorch's `nearest-exact`, of any dtype: the pixel under the new one's centre.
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
        /// For bilinear: whether to line up the centres of the corner pixels, and not their edges.
        align_corners = TL_RESIZE_ALIGN_CORNERS,
        /// For bilinear: whether to widen the filter when shrinking, as torchvision and Pillow do.
        antialias = TL_RESIZE_ANTIALIAS,
    }
}

/// Resizing.
impl Context {
    operations! {
        /// `F.interpolate`: resizes `x` from `[N, C, H, W]` to `[N, C, height, width]`.
        fn resize, resize_into(
            x: &TensorRef, height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions
        ) = tl_resize(mode, x, wide(height), wide(width), options);
    }
}
