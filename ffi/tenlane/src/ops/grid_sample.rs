//! Sampling images and volumes at given coordinates.

use crate::{Context, TensorRef};

codes! {
    /// How [`Context::grid_sample`] interpolates.
    GridMode {
        /// PyTorch's `bilinear`, which is trilinear in a volume.
        Bilinear = TL_GRID_BILINEAR,
        /// PyTorch's `nearest`. A tie goes to the even position.
        Nearest = TL_GRID_NEAREST,
        /// PyTorch's `bicubic`, along each axis.
        Bicubic = TL_GRID_BICUBIC,
    }
}

codes! {
    /// What [`Context::grid_sample`] reads outside its input.
    GridPadding {
        /// Zeros.
        Zeros = TL_GRID_PADDING_ZEROS,
        /// The nearest pixel of the border.
        Border = TL_GRID_PADDING_BORDER,
        /// The input, reflected about the coordinates -1 and 1.
        Reflection = TL_GRID_PADDING_REFLECTION,
    }
}

options! {
    /// The settings of [`Context::grid_sample`].
    GridSampleOptions(tl_grid_sample_options) {
        /// The default is bilinear.
        mode: GridMode,
        /// The default is zeros.
        padding_mode: GridPadding,
    }
    flags {
        /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
        align_corners = TL_GRID_ALIGN_CORNERS,
    }
}

/// # Grid sampling
impl Context {
    operations! {
        /// `F.grid_sample`, of floats: samples `x`, `[N, C, H, W]`, at the points of `grid`,
        /// `[N, h, w, 2]`, and gives `[N, C, h, w]`. It also takes one or three spatial axes. A
        /// point lists the width's coordinate first, and -1 to 1 spans the input.
        fn grid_sample, grid_sample_into(
            x: &TensorRef, grid: &TensorRef, options: &GridSampleOptions
        ) = tl_grid_sample(x, grid, options);
    }
}
