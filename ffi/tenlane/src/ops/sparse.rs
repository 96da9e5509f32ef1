//! Sparse gradients: a lookup that gives one, and the steps that take one.

use std::ops::DerefMut;

use crate::ffi::{made, wide};
use crate::{AdamOptions, AdamState, Context, Result, Tensor, TensorRef};

/// # Sparse gradients
///
/// They need the feature `train`. A table's sparse gradient is a list of row `indices`, and one of
/// `rows` for each. Nothing here costs time or memory for the table's other rows.
impl Context {
    operations! {
        /// `F.embedding` with `sparse=True`: the result of [`embedding`](Self::embedding). If the
        /// table is a parameter or a watched value, its gradient stays
        /// [sparse](crate::Gradients::sparse). The row `padding_index` gets none.
        fn sparse_embedding, sparse_embedding_into(
            table: &TensorRef, indices: &TensorRef, padding_index: Option<usize>
        ) = tl_sparse_embedding(table, indices, padding_index.map_or(-1, wide));
    }

    /// `torch.Tensor.coalesce`: each index once, in ascending order and as i64, and the sum of its
    /// rows, added in their order.
    pub fn coalesce(&self, indices: &TensorRef, rows: &TensorRef) -> Result<(Tensor, Tensor)> {
        let (mut distinct, mut sums) = (None, None);
        call!(self, tl_coalesce(indices, rows, &mut distinct, &mut sums))?;
        Ok((Tensor::new(made(distinct)), Tensor::new(made(sums))))
    }

    /// One step of `torch.optim.SGD` on the rows that `indices` names, which may repeat.
    pub fn sparse_sgd_step(
        &self,
        parameter: &mut TensorRef,
        indices: &TensorRef,
        rows: &TensorRef,
        learning_rate: f64,
    ) -> Result<()> {
        call!(self, tl_sparse_sgd_step(parameter, indices, rows, learning_rate))
    }

    /// One step of `torch.optim.SparseAdam` on the rows that `indices` names, which may repeat. A
    /// weight decay is an error.
    pub fn sparse_adam_step<T: DerefMut<Target = TensorRef>>(
        &self,
        parameter: &mut TensorRef,
        indices: &TensorRef,
        rows: &TensorRef,
        state: &mut AdamState<T>,
        learning_rate: f64,
        options: &AdamOptions,
    ) -> Result<()> {
        let (first, second) = (&mut *state.first_moment, &mut *state.second_moment);
        let (step, rate) = (&mut *state.step, learning_rate);
        call!(
            self,
            tl_sparse_adam_step(parameter, indices, rows, first, second, step, rate, options)
        )
    }
}
