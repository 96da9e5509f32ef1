//! Gradients that may be sparse: adding them up, and getting at the sparse ones.

use crate::{
    Context, Error, ErrorKind, Gradients, Module, Parameter, Result, Tensor, TensorRef, Watched,
};

/// A dense gradient, or with `indices` the coalesced rows of a sparse one.
#[derive(Debug)]
pub(crate) struct Gradient {
    pub values: Tensor,
    pub indices: Option<Tensor>,
}

impl Gradient {
    pub(crate) fn coalesced(ctx: &Context, indices: &TensorRef, rows: &TensorRef) -> Result<Self> {
        let (indices, values) = ctx.coalesce(indices, rows)?;
        Ok(Self { values, indices: Some(indices) })
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.indices.is_none()
    }

    /// The sum is sparse if both are.
    pub(super) fn add(&mut self, ctx: &Context, mut other: Self) -> Result<()> {
        match (&self.indices, &other.indices) {
            (None, None) => ctx.add_assign(&mut self.values, &other.values)?,
            (None, Some(indices)) => {
                ctx.index_add_assign(&mut self.values, 0, indices, &other.values)?
            }
            (Some(indices), None) => {
                ctx.index_add_assign(&mut other.values, 0, indices, &self.values)?;
                *self = other;
            }
            (Some(first), Some(second)) => {
                let indices = ctx.concatenate(&[first, second], 0)?;
                let rows = ctx.concatenate(&[&self.values, &other.values], 0)?;
                *self = Self::coalesced(ctx, &indices, &rows)?;
            }
        }
        Ok(())
    }
}

/// # Sparse gradients
///
/// The gradient of a table is sparse if only sparse lookups have used it: those of an
/// [`Embedding`](crate::nn::Embedding) that was built `sparse`, or
/// [`Value::sparse_embedding`](crate::Value::sparse_embedding). Clipping, scaling, accumulating and
/// the optimisers take it as it is.
impl Gradients {
    /// The sparse gradient of `x`: the i64 indices of the rows that were looked up, each once and in
    /// ascending order, and the gradient of each.
    pub fn sparse(&self, x: &impl Watched) -> Option<(&Tensor, &Tensor)> {
        let gradient = self.find(x)?;
        Some((gradient.indices.as_ref()?, &gradient.values))
    }

    /// Sets the gradient of a parameter to a sparse one, with a row for each index. Rows with the
    /// same index are summed.
    pub fn insert_sparse(
        &mut self,
        ctx: &Context,
        parameter: &Parameter,
        indices: &TensorRef,
        rows: &TensorRef,
    ) -> Result<()> {
        let (dtype, shape) = (rows.dtype(), rows.shape());
        if (dtype, shape.get(1..)) != (parameter.dtype(), parameter.shape().get(1..)) {
            let kind = if dtype == parameter.dtype() { ErrorKind::Shape } else { ErrorKind::DType };
            let message =
                format!("insert_sparse: {shape:?} of {dtype} are no rows of {parameter:?}");
            return Err(Error::new(kind, message));
        }
        *self.slot(parameter) = Some(Gradient::coalesced(ctx, indices, rows)?);
        Ok(())
    }

    /// Makes the sparse gradients of a module's parameters dense.
    #[doc(alias = "to_dense")]
    pub fn densify(&mut self, ctx: &Context, module: &(impl Module + ?Sized)) -> Result<()> {
        for parameter in module.parameters() {
            if let Some((indices, rows)) = self.sparse(&parameter) {
                let mut dense = ctx.zeros(parameter.dtype(), parameter.shape())?;
                ctx.index_copy_assign(&mut dense, 0, indices, rows)?;
                self.insert(&parameter, dense)?;
            }
        }
        Ok(())
    }
}
