//! Gather and scatter: reading and writing at positions given by an index tensor.

use super::Destination;
use crate::{Context, Operand, Result, Tensor, TensorRef};

codes! {
    /// How [`Context::scatter_reduce`] combines the values that have one destination.
    ScatterReduction {
        /// PyTorch's `"sum"`.
        Sum = TL_REDUCE_SUM,
        /// PyTorch's `"prod"`.
        Product = TL_REDUCE_PRODUCT,
        /// PyTorch's `"mean"`. That of integers is rounded down.
        Mean = TL_REDUCE_MEAN,
        /// PyTorch's `"amin"`.
        Min = TL_REDUCE_MIN,
        /// PyTorch's `"amax"`.
        Max = TL_REDUCE_MAX,
    }
}

/// # Indexing
///
/// Indices may have any integer dtype. One that is past the end is an error, and so is a negative
/// one, except in [`index_put`](Self::index_put). Nothing is then written.
///
/// Where indices repeat, the last one wins, and sums go in their order. The `_assign` forms touch
/// only the elements that the indices name, so processes can update different rows of one
/// [`SharedTensor`](crate::SharedTensor) with no lock.
impl Context {
    operations! {
        /// `torch.index_select`: the positions `indices` of `axis`, in their order.
        fn index_select, index_select_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_index_select(x, axis, indices);
        /// `F.embedding`: rows of a `[V, D]` table. `indices` of shape `[...]` give `[..., D]`.
        fn embedding, embedding_into(table: &TensorRef, indices: &TensorRef)
            = tl_embedding(table, indices);
        /// `torch.gather`. Along axis 0, `result[i][j] = x[indices[i][j]][j]`, and so on.
        #[doc(alias = "take_along_dim")]
        fn gather, gather_into(x: &TensorRef, axis: i32, indices: &TensorRef)
            = tl_gather(x, axis, indices);
        /// `torch.scatter_add`: `x` with, along axis 0, `result[indices[i][j]][j] += source[i][j]`.
        fn scatter_add, scatter_add_into, scatter_add_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef
        ) = tl_scatter_add(x, axis, indices, source);
        /// `torch.scatter_reduce`: as [`scatter_add`](Self::scatter_add), with any reduction. The
        /// element of `x` is one of the terms if `include_self` is true. An element that no index
        /// names keeps its value.
        #[doc(alias("scatter_mean", "scatter_max", "scatter_min", "index_reduce"))]
        fn scatter_reduce, scatter_reduce_into, scatter_reduce_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef,
            reduction: ScatterReduction, include_self: bool
        ) = tl_scatter_reduce(reduction, x, axis, indices, source, include_self);
        /// `torch.index_copy`: `x` with, along axis 0, `result[indices[i]] = source[i]`.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let mut memory = ctx.zeros(DType::F32, &[3, 2])?;
        /// let nodes = ctx.tensor(&[3], &[2, 0, 2])?;
        /// let rows = ctx.tensor(&[3, 2], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        /// ctx.index_copy_assign(&mut memory, 0, &nodes, &rows)?;
        /// assert_eq!(memory.as_slice::<f32>()?, [3.0, 4.0, 0.0, 0.0, 5.0, 6.0]);
        /// # Ok::<(), Error>(())
        /// ```
        fn index_copy, index_copy_into, index_copy_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef
        ) = tl_index_copy(x, axis, indices, source);
        /// `torch.index_add`: `x` with, along axis 0, `result[indices[i]] += source[i]`.
        fn index_add, index_add_into, index_add_assign(
            x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef
        ) = tl_index_add(x, axis, indices, source);
        /// `torch_geometric.utils.softmax`: a softmax of each set of positions along `axis` that have
        /// the same integer in `segments`, such as the edges that end at one node.
        #[doc(alias("scatter_softmax", "edge_softmax"))]
        fn segment_softmax, segment_softmax_into, segment_softmax_assign(
            x: &TensorRef, axis: i32, segments: &TensorRef
        ) = tl_segment_softmax(x, axis, segments);
    }

    /// `torch.scatter`: `x` with, along axis 0, `result[indices[i][j]][j] = source[i][j]`. A number,
    /// or a tensor of rank 0, is written at every index.
    pub fn scatter(
        &self,
        x: &TensorRef,
        axis: i32,
        indices: &TensorRef,
        source: impl Operand,
    ) -> Result<Tensor> {
        let source = self.operand(&source, x.dtype())?;
        create!(self, tl_scatter(x, axis, indices, &*source)).map(Tensor::new)
    }

    #[doc = see!(scatter, "into `dst`")]
    pub fn scatter_into(
        &self,
        x: &TensorRef,
        axis: i32,
        indices: &TensorRef,
        source: impl Operand,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let source = self.operand(&source, x.dtype())?;
        call!(self, tl_scatter(x, axis, indices, &*source, &mut Destination::new(dst)))
    }

    #[doc = see!(scatter, "in place")]
    pub fn scatter_assign(
        &self,
        x: &mut TensorRef,
        axis: i32,
        indices: &TensorRef,
        source: impl Operand,
    ) -> Result<()> {
        let (source, mut dst) = (self.operand(&source, x.dtype())?, Destination::new(x));
        call!(self, tl_scatter(&*x, axis, indices, &*source, &mut dst))
    }

    /// `torch.index_put`: `x` with `result[indices[0], indices[1], ...] = values`, or with
    /// `accumulate`, `+=`. The indices are for the leading axes, and are broadcast together. A
    /// negative one counts from the end, and a bool tensor is a mask. `values` is broadcast too.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let mut counts = ctx.zeros(DType::I32, &[2, 2])?;
    /// let (rows, columns) = (ctx.tensor(&[3], &[0, 1, 0])?, ctx.tensor(&[3], &[1, 0, -1])?);
    /// ctx.index_put_assign(&mut counts, &[&rows, &columns], 1, true)?;
    /// assert_eq!(counts.as_slice::<i32>()?, [0, 2, 1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("index_fill", "setitem"))]
    pub fn index_put(
        &self,
        x: &TensorRef,
        indices: &[&TensorRef],
        values: impl Operand,
        accumulate: bool,
    ) -> Result<Tensor> {
        let values = self.operand(&values, x.dtype())?;
        create!(self, tl_index_put(x, ..indices, &*values, accumulate)).map(Tensor::new)
    }

    #[doc = see!(index_put, "into `dst`")]
    pub fn index_put_into(
        &self,
        x: &TensorRef,
        indices: &[&TensorRef],
        values: impl Operand,
        accumulate: bool,
        dst: &mut TensorRef,
    ) -> Result<()> {
        let values = self.operand(&values, x.dtype())?;
        call!(self, tl_index_put(x, ..indices, &*values, accumulate, &mut Destination::new(dst)))
    }

    #[doc = see!(index_put, "in place")]
    pub fn index_put_assign(
        &self,
        x: &mut TensorRef,
        indices: &[&TensorRef],
        values: impl Operand,
        accumulate: bool,
    ) -> Result<()> {
        let (values, mut dst) = (self.operand(&values, x.dtype())?, Destination::new(x));
        call!(self, tl_index_put(&*x, ..indices, &*values, accumulate, &mut dst))
    }
}
