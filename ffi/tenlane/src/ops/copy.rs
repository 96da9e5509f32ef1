//! Filling, copying and casting.

use crate::{Context, DType, Result, Scalar, Tensor, TensorRef};

/// # Copying and casting
impl Context {
    /// Sets every element to `value`. An integer dtype drops the fraction, and a floating one
    /// rounds. A finite value that is then out of the dtype's range is an error.
    #[doc(alias("fill_", "zero_"))]
    pub fn fill(&self, value: impl Into<Scalar>, dst: &mut TensorRef) -> Result<()> {
        match value.into() {
            Scalar::Float(value) => call!(self, tl_fill(value, dst)),
            Scalar::Int(value) => call!(self, tl_fill_int(value, dst)),
        }
    }

    /// Copies `src` to `dst`, broadcasting to its shape and casting to its dtype.
    ///
    /// Floats round to nearest, ties to even. A float converts to an integer by truncating: NaN
    /// becomes 0, and i32 and i64 saturate. Every other narrowing to an integer wraps. Any nonzero
    /// value converts to true.
    #[doc(alias = "copy_")]
    pub fn copy(&self, src: &TensorRef, dst: &mut TensorRef) -> Result<()> {
        call!(self, tl_copy(src, dst))
    }

    /// A copy of `x` in `dtype`, by the rules of [`copy`](Self::copy). It keeps the layout of `x`.
    #[doc(alias("to", "type_as", "astype"))]
    pub fn cast(&self, x: &TensorRef, dtype: DType) -> Result<Tensor> {
        create!(self, tl_cast(x, dtype)).map(Tensor::new)
    }

    /// A contiguous (row-major) copy of `x`. Unlike PyTorch's `contiguous`, it always copies.
    #[doc(alias = "clone")]
    pub fn contiguous(&self, x: &TensorRef) -> Result<Tensor> {
        create!(self, tl_contiguous(x)).map(Tensor::new)
    }

    /// A channels-last (NHWC) copy of `x`, whose shape is `[N, C, ...]`. Only the strides change,
    /// as with `torch.channels_last`. Convolution and pooling are fastest on this layout.
    #[doc(alias = "nhwc")]
    pub fn channels_last(&self, x: &TensorRef) -> Result<Tensor> {
        create!(self, tl_channels_last(x)).map(Tensor::new)
    }
}
