//! New contiguous tensors of constants, ranges and identity matrices.

use crate::ffi::wide;
use crate::{Context, DType, Result, Scalar, Tensor};

/// # New tensors
impl Context {
    /// A tensor of zeros.
    #[doc(alias("empty", "zeros_like"))]
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        create!(self, tl_tensor_zeros(dtype, ..shape)).map(Tensor::new)
    }

    /// A tensor with `value` in every element, by the rules of [`fill`](Self::fill).
    #[doc(alias("ones", "ones_like", "full_like"))]
    pub fn full(&self, dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Tensor> {
        match value.into() {
            Scalar::Float(value) => create!(self, tl_tensor_full(dtype, ..shape, value)),
            Scalar::Int(value) => create!(self, tl_tensor_full_int(dtype, ..shape, value)),
        }
        .map(Tensor::new)
    }

    /// The vector of `start + i * step`, up to but not including `stop`. `step` must lead from
    /// `start` towards `stop`. An integer dtype takes only whole numbers.
    pub fn arange<S: Into<Scalar>>(
        &self,
        dtype: DType,
        start: S,
        stop: S,
        step: S,
    ) -> Result<Tensor> {
        match [start, stop, step].map(Into::into) {
            [Scalar::Int(start), Scalar::Int(stop), Scalar::Int(step)] => {
                create!(self, tl_tensor_arange_int(dtype, start, stop, step))
            }
            bounds => {
                let [start, stop, step] = bounds.map(Scalar::to_f64);
                create!(self, tl_tensor_arange(dtype, start, stop, step))
            }
        }
        .map(Tensor::new)
    }

    /// `torch.eye`: a `[rows, columns]` matrix with ones on its diagonal and zeros elsewhere.
    #[doc(alias = "eye")]
    pub fn identity(&self, dtype: DType, rows: usize, columns: usize) -> Result<Tensor> {
        create!(self, tl_tensor_identity(dtype, wide(rows), wide(columns))).map(Tensor::new)
    }
}
