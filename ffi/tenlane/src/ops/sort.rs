//! Sorting and top-k selection.

use super::Destination;
use crate::ffi::{made, wide};
use crate::{Context, Result, Tensor, TensorRef};

/// # Sorting
///
/// It is stable: equal elements keep their order, and NaN counts as larger than all else.
impl Context {
    /// `torch.sort` along `axis`: the sorted elements, and their i64 positions.
    #[doc(alias = "argsort")]
    pub fn sort(&self, x: &TensorRef, axis: i32, descending: bool) -> Result<(Tensor, Tensor)> {
        let mut values = None;
        let indices = create!(self, tl_sort(x, axis, descending, &mut values))?;
        Ok((Tensor::new(made(values)), Tensor::new(indices)))
    }

    #[doc = see!(sort, "into those of `values` and `indices` that are given")]
    pub fn sort_into(
        &self,
        x: &TensorRef,
        axis: i32,
        descending: bool,
        values: Option<&mut TensorRef>,
        indices: Option<&mut TensorRef>,
    ) -> Result<()> {
        let [mut values, mut indices] =
            [values.map(Destination::new), indices.map(Destination::new)];
        call!(self, tl_sort(x, axis, descending, values.as_mut(), indices.as_mut()))
    }

    /// `torch.topk` along `axis`: the `k` largest elements from the largest down, or the smallest
    /// from the smallest up, and their i64 positions.
    #[doc(alias = "topk")]
    pub fn top_k(
        &self,
        x: &TensorRef,
        k: usize,
        axis: i32,
        largest: bool,
    ) -> Result<(Tensor, Tensor)> {
        let mut values = None;
        let indices = create!(self, tl_top_k(x, wide(k), axis, largest, &mut values))?;
        Ok((Tensor::new(made(values)), Tensor::new(indices)))
    }

    #[doc = see!(top_k, "into those of `values` and `indices` that are given")]
    pub fn top_k_into(
        &self,
        x: &TensorRef,
        k: usize,
        axis: i32,
        largest: bool,
        values: Option<&mut TensorRef>,
        indices: Option<&mut TensorRef>,
    ) -> Result<()> {
        let [mut values, mut indices] =
            [values.map(Destination::new), indices.map(Destination::new)];
        call!(self, tl_top_k(x, wide(k), axis, largest, values.as_mut(), indices.as_mut()))
    }
}
