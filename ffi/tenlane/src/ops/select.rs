//! Selecting by value: masks, distinct values, binary search, counting and repeating.

use super::Destination;
use crate::ffi::{made, wide};
use crate::{Context, DType, Operand, Result, Tensor, TensorRef};

/// What [`Context::unique`] and [`Context::unique_along`] give: tensors, or else values.
#[derive(Clone, Debug)]
#[expect(clippy::exhaustive_structs, reason = "it is made to be destructured")]
pub struct Unique<T = Tensor> {
    /// The distinct elements or slices, in ascending order.
    pub values: T,
    /// For each element or slice of the input, its i64 position in `values`.
    pub inverse: T,
    /// How often each of `values` occurs, as i64.
    pub counts: T,
}

/// # Selecting by value
///
/// The shape of most of these results depends on the elements of an input, and a destination must
/// have that shape. Masks are bool, and indices and counts may have any integer dtype.
impl Context {
    /// `Tensor.masked_fill`: `value` where `mask` is true, and `x` elsewhere. The three are
    /// broadcast together.
    pub fn masked_fill(
        &self,
        x: &TensorRef,
        mask: &TensorRef,
        value: impl Operand,
    ) -> Result<Tensor> {
        let value = self.operand(&value, x.dtype())?;
        create!(self, tl_masked_fill(x, mask, &*value)).map(Tensor::new)
    }

    #[doc = see!(masked_fill, "into `dst`")]
    pub fn masked_fill_into(
        &self,
        x: &TensorRef,
        mask: &TensorRef,
        value: impl Operand,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let value = self.operand(&value, x.dtype())?;
        call!(self, tl_masked_fill(x, mask, &*value, &mut Destination::new(dst)))
    }

    #[doc = see!(masked_fill, "in place. It writes only the masked elements")]
    #[doc(alias = "masked_fill_")]
    pub fn masked_fill_assign(
        &self,
        x: &mut TensorRef,
        mask: &TensorRef,
        value: impl Operand,
    ) -> Result<()> {
        let value = self.operand(&value, x.dtype())?;
        let mut dst = Destination::new(x);
        call!(self, tl_masked_fill(&*x, mask, &*value, &mut dst))
    }

    operations! {
        /// `torch.masked_select`, or `x[mask]` for equal shapes: the elements where `mask` is true,
        /// along one axis and in row-major order. The two are broadcast together.
        fn masked_select, masked_select_into(x: &TensorRef, mask: &TensorRef)
            = tl_masked_select(x, mask);
        /// `torch.nonzero`: the i64 coordinates of the elements that are not zero, in row-major
        /// order, with shape `[count, rank]`.
        #[doc(alias = "argwhere")]
        fn nonzero, nonzero_into(x: &TensorRef) = tl_nonzero(x);
        /// `F.one_hot`, in `dtype`: `indices` of shape `[...]` give `[..., classes]`. `None` means
        /// one more class than the largest index.
        fn one_hot, one_hot_into(indices: &TensorRef, classes: Option<usize>, dtype: DType)
            = tl_one_hot(indices, classes.map_or(-1, wide), dtype);
        /// `torch.bincount`: how often each number from 0 occurs in the rank-1 `x`, in at least
        /// `min_length` i64 bins. With `weights`, each bin is their sum in order: in f32 for f32
        /// weights, and in f64 for all others.
        fn bincount, bincount_into(x: &TensorRef, weights: Option<&TensorRef>, min_length: usize)
            = tl_bincount(x, weights, wide(min_length));
    }

    /// `torch.unique`, with its inverse and counts. `inverse` has the shape of `x`. `-0` equals
    /// `0`, and each NaN is distinct.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let nodes = ctx.tensor(&[5], &[7i64, 3, 7, 9, 3])?;
    /// let Unique { values, inverse, counts } = ctx.unique(&nodes)?;
    /// assert_eq!(values.as_slice::<i64>()?, [3, 7, 9]);
    /// assert_eq!(inverse.as_slice::<i64>()?, [1, 0, 1, 2, 0]);
    /// assert_eq!(counts.as_slice::<i64>()?, [2, 2, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unique(&self, x: &TensorRef) -> Result<Unique> {
        let (mut values, mut inverse) = (None, None);
        let counts = create!(self, tl_unique(x, &mut values, &mut inverse))?;
        let [values, inverse, counts] = [made(values), made(inverse), counts].map(Tensor::new);
        Ok(Unique { values, inverse, counts })
    }

    /// `torch.unique` with `dim`: the distinct slices along `axis`, such as a matrix's rows for
    /// axis 0, in lexicographic order. `inverse` has an element for each slice.
    pub fn unique_along(&self, x: &TensorRef, axis: i32) -> Result<Unique> {
        let (mut values, mut inverse) = (None, None);
        let counts = create!(self, tl_unique_along(x, axis, &mut values, &mut inverse))?;
        let [values, inverse, counts] = [made(values), made(inverse), counts].map(Tensor::new);
        Ok(Unique { values, inverse, counts })
    }

    /// `torch.searchsorted`: for each of `values`, the i64 position at which inserting it keeps
    /// `sorted` in order, before any equal elements, or after them if `right`.
    ///
    /// `sorted` ascends along its last axis, which is not checked. It has rank 1, or else a row for
    /// each row of `values`.
    #[doc(alias = "bucketize")]
    pub fn searchsorted(
        &self,
        sorted: &TensorRef,
        values: impl Operand,
        right: bool,
    ) -> Result<Tensor> {
        let values = self.operand(&values, sorted.dtype())?;
        create!(self, tl_searchsorted(sorted, &*values, right)).map(Tensor::new)
    }

    #[doc = see!(searchsorted, "into `dst`")]
    pub fn searchsorted_into(
        &self,
        sorted: &TensorRef,
        values: impl Operand,
        right: bool,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let values = self.operand(&values, sorted.dtype())?;
        call!(self, tl_searchsorted(sorted, &*values, right, &mut Destination::new(dst)))
    }

    /// `torch.repeat_interleave`: each position of `axis`, repeated in place. `repeats` is one
    /// count, or a tensor with one for each position.
    pub fn repeat_interleave(
        &self,
        x: &TensorRef,
        repeats: impl Operand,
        axis: i32,
    ) -> Result<Tensor> {
        let repeats = self.operand(&repeats, DType::I64)?;
        create!(self, tl_repeat_interleave(x, &*repeats, axis)).map(Tensor::new)
    }

    #[doc = see!(repeat_interleave, "into `dst`")]
    pub fn repeat_interleave_into(
        &self,
        x: &TensorRef,
        repeats: impl Operand,
        axis: i32,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let repeats = self.operand(&repeats, DType::I64)?;
        call!(self, tl_repeat_interleave(x, &*repeats, axis, &mut Destination::new(dst)))
    }
}
