//! Joining, flipping, padding and masking.

use crate::{Context, Result, Tensor, TensorRef, sys};

/// How padding is filled.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// With a constant value.
    Constant(f64),
    /// By reflection about the edge element: `[1, 2, 3]` continues `2, 1`.
    Reflect,
    /// By repeating the edge element: `[1, 2, 3]` continues `3, 3`.
    Replicate,
}

impl PadMode {
    pub(crate) fn code(self) -> sys::tl_pad_mode {
        match self {
            Self::Constant(_) => sys::TL_PAD_CONSTANT,
            Self::Reflect => sys::TL_PAD_REFLECT,
            Self::Replicate => sys::TL_PAD_REPLICATE,
        }
    }

    pub(crate) fn value(self) -> f64 {
        if let Self::Constant(value) = self { value } else { 0.0 }
    }
}

/// # Joining and padding
///
/// These take any dtype.
impl Context {
    operations! {
        /// `torch.cat`: joins one or more tensors along `axis`. For a `Vec` of tensors, use
        /// [`concatenate_iter`](Self::concatenate_iter).
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let x = ctx.tensor(&[3], &[1, 2, 3])?;
        /// let longer = ctx.concatenate(&[&x, &ctx.slice(&x, 0, ..2)?], 0)?;
        /// assert_eq!(longer.as_slice::<i32>()?, [1, 2, 3, 1, 2]);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias = "cat")]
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
        #[doc(alias = "tril")]
        fn lower_triangle, lower_triangle_into, lower_triangle_assign(x: &TensorRef, diagonal: i64)
            = tl_lower_triangle(x, diagonal);
        /// `torch.triu`: `x` with zeros wherever `column - row < diagonal`.
        #[doc(alias = "triu")]
        fn upper_triangle, upper_triangle_into, upper_triangle_assign(x: &TensorRef, diagonal: i64)
            = tl_upper_triangle(x, diagonal);
    }

    /// [`concatenate`](Self::concatenate), of a `Vec`, a slice or an iterator of tensors.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let steps: Vec<Tensor> = vec![ctx.tensor(&[2], &[1, 2])?, ctx.tensor(&[1], &[3])?];
    /// assert_eq!(ctx.concatenate_iter(&steps, 0)?.as_slice::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("cat", "concat"))]
    pub fn concatenate_iter(
        &self,
        tensors: impl IntoIterator<Item: AsRef<TensorRef>>,
        axis: i32,
    ) -> Result<Tensor> {
        as_list(tensors, |tensors| self.concatenate(tensors, axis))
    }

    /// [`stack`](Self::stack), of a `Vec`, a slice or an iterator of tensors.
    pub fn stack_iter(
        &self,
        tensors: impl IntoIterator<Item: AsRef<TensorRef>>,
        axis: i32,
    ) -> Result<Tensor> {
        as_list(tensors, |tensors| self.stack(tensors, axis))
    }
}

fn as_list<T>(
    tensors: impl IntoIterator<Item: AsRef<TensorRef>>,
    join: impl FnOnce(&[&TensorRef]) -> T,
) -> T {
    let tensors = Vec::from_iter(tensors);
    join(&Vec::from_iter(tensors.iter().map(AsRef::as_ref)))
}
