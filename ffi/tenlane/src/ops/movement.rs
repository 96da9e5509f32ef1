//! Joining, flipping, padding, masking, indexing and resizing.

use crate::ffi::wide;
use crate::{Context, TensorRef, sys};

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    Constant(f64),
    /// The mirror image, less the edge: `[1, 2, 3]` goes on `2, 1`.
    Reflect,
    /// The edge, repeated: `[1, 2, 3]` goes on `3, 3`.
    Replicate,
}

impl PadMode {
    fn code(self) -> sys::tl_pad_mode {
        match self {
            Self::Constant(_) => sys::TL_PAD_CONSTANT,
            Self::Reflect => sys::TL_PAD_REFLECT,
            Self::Replicate => sys::TL_PAD_REPLICATE,
        }
    }

    fn value(self) -> f64 {
        if let Self::Constant(value) = self { value } else { 0.0 }
    }
}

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
        height_scale: f64,
        /// The same for the width.
        width_scale: f64,
    }
    flags {
        /// For bilinear: whether to line up the centres of the corner pixels, and not their edges.
        align_corners = TL_RESIZE_ALIGN_CORNERS,
        /// For bilinear: whether to widen the filter when shrinking, as torchvision and Pillow do.
        antialias = TL_RESIZE_ANTIALIAS,
    }
}

/// Moving elements, of any dtype.
impl Context {
    operations! {
        /// `torch.cat`: joins one or more tensors along `axis`.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[3], &[1, 2, 3])?;
        /// let longer = ctx.concatenate(&[&x, &ctx.slice(&x, 0, ..2)?], 0)?;
        /// assert_eq!(longer.as_slice::<i32>()?, [1, 2, 3, 1, 2]);
        ///
        /// let steps: Vec<Tensor> = vec![x, longer];
        /// let all = ctx.concatenate(&Vec::from_iter(steps.iter().map(Tensor::as_ref)), 0)?;
        /// assert_eq!(all.shape(), [8]);
        /// # Ok::<(), Error>(())
        /// ```
        fn concatenate, concatenate_into(tensors: &[&TensorRef], axis: i32)
            = tl_concatenate(..tensors, axis);
        /// `torch.stack`: joins tensors of one shape along a new axis.
        fn stack, stack_into(tensors: &[&TensorRef], axis: i32) = tl_stack(..tensors, axis);
        /// `torch.flip`: a copy of `x` with `axes` reversed.
        fn flip, flip_into, flip_assign(x: &TensorRef, axes: &[i32]) = tl_flip(x, ..axes);
        /// `F.pad`. `padding` holds pairs of amounts, before and after, from the last axis
        /// backwards: for an image, `[left, right, top, bottom]`. A negative amount crops.
        fn pad, pad_into(x: &TensorRef, padding: &[i64], mode: PadMode)
            = tl_pad(mode.code(), x, ..padding, mode.value());
        /// `torch.tril`: `x` with zeros wherever `column - row > diagonal`.
        fn lower_triangle, lower_triangle_into, lower_triangle_assign(x: &TensorRef, diagonal: i64)
            = tl_lower_triangle(x, diagonal);
        /// `torch.triu`: `x` with zeros wherever `column - row < diagonal`.
        fn upper_triangle, upper_triangle_into, upper_triangle_assign(x: &TensorRef, diagonal: i64)
            = tl_upper_triangle(x, diagonal);
        /// `F.interpolate`: resizes `x` from `[N, C, H, W]` to `[N, C, height, width]`.
        fn resize, resize_into(
            x: &TensorRef, height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions
        ) = tl_resize(mode, x, wide(height), wide(width), options);
    }
}

/// Indexing. Indices may have any integer dtype. One that is negative or past the end is an error.
impl Context {
    operations! {
        /// `torch.index_select`: the positions `indices` of `axis`, in their order.
        fn index_select, index_select_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_index_select(x, axis, indices);
        /// `F.embedding`: rows of a `[V, D]` table. `indices` of shape `[...]` give `[..., D]`.
        fn embedding, embedding_into(table: &TensorRef, indices: &TensorRef)
            = tl_embedding(table, indices);
        /// `torch.gather`. Along axis 0, `result[i][j] = x[indices[i][j]][j]`, and so on.
        fn gather, gather_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_gather(x, axis, indices);
        /// `torch.scatter_add`: `x` with, along axis 0, `result[indices[i][j]][j] += source[i][j]`.
        fn scatter_add, scatter_add_into, scatter_add_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef
        ) = tl_scatter_add(x, axis, indices, source);
    }
}
