//! Applying prepared layers to values.

use crate::layers::RnnResults;
use crate::{Context, Conv, DType, Gru, Input, Linear, Lstm, Result, TensorRef, Value};
use crate::{Error, ErrorKind, RnnOptions, RnnWeights};

/// A function from one value to another, for [`Value::apply`]: a prepared layer, or a module of the
/// `train` feature.
pub trait Layer {
    /// Applies the layer to `x`.
    fn apply<'a>(&self, x: &Value<'a>) -> Result<Value<'a>>;
}

/// [`RnnState`](crate::RnnState) as values, so that gradients pass through it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RecurrentState<'a> {
    /// The hidden state, `[layers * directions, batch, hidden]`. `None` means zeros.
    pub hidden: Option<Value<'a>>,
    /// The cell state, which only an LSTM has.
    pub cell: Option<Value<'a>>,
}

impl<'a> RecurrentState<'a> {
    /// A state to start from. A GRU takes no `cell`.
    pub fn new(hidden: Value<'a>, cell: Option<Value<'a>>) -> Self {
        Self { hidden: Some(hidden), cell }
    }
}

/// # Layers
impl<'a> Value<'a> {
    /// Applies a layer, so that it can be part of a chain.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let layer = Linear::new(&ctx, &ctx.tensor(&[2, 2], &[1.0f32, 1.0, 1.0, -1.0])?, None)?;
    /// let x = ctx.value(ctx.tensor(&[2], &[2.0f32, 3.0])?);
    /// assert_eq!(x.apply(&layer)?.relu()?.apply(&layer)?.as_slice::<f32>()?, [5.0, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn apply(&self, layer: &(impl Layer + ?Sized)) -> Result<Self> {
        layer.apply(self)
    }

    /// [`Linear::embedding`]: the rows of the layer's weight that `self` holds the indices of.
    pub fn look_up(&self, table: &Linear, dtype: DType) -> Result<Self> {
        Ok(self.scope_with(&[])?.into_value(table.embedding(self.context(), self, dtype)?))
    }

    /// [`Context::lstm`], from `state`. It stores the final state there.
    pub fn lstm(
        &self,
        weights: &[RnnWeights],
        lengths: Option<&TensorRef>,
        state: &mut RecurrentState<'a>,
        options: &RnnOptions,
    ) -> Result<Self> {
        self.recur(state, |ctx, [hidden, cell]| {
            ctx.lstm(self, weights, lengths, hidden, cell, options)
        })
    }

    /// [`Context::gru`], from `state`. It stores the final state there.
    pub fn gru(
        &self,
        weights: &[RnnWeights],
        lengths: Option<&TensorRef>,
        state: &mut RecurrentState<'a>,
        options: &RnnOptions,
    ) -> Result<Self> {
        if state.cell.is_some() {
            return Err(Error::new(ErrorKind::Argument, "gru: a GRU has no cell state"));
        }
        self.recur(state, |ctx, [hidden, _]| ctx.gru(self, weights, lengths, hidden, options))
    }

    /// Runs a recurrent operation on `self` and `state`, and stores the final state there.
    fn recur(
        &self,
        state: &mut RecurrentState<'a>,
        run: impl FnOnce(&Context, [Option<&TensorRef>; 2]) -> Result<RnnResults>,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&state.hidden, &state.cell])?;
        let (output, last) = run(scope.ctx, [state.hidden.as_deref(), state.cell.as_deref()])?;
        state.hidden = last.hidden.map(|hidden| scope.value(hidden));
        state.cell = last.cell.map(|cell| scope.value(cell));
        Ok(scope.into_value(output))
    }
}

macro_rules! layers {
    ($($name:ident),*) => {$(
        impl Layer for $name {
            fn apply<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
                Ok(x.scope_with(&[])?.into_value(self.forward(x.context(), x)?))
            }
        }
    )*};
}

layers!(Linear, Conv, Lstm, Gru);

macro_rules! with_residual {
    ($($name:ident),*) => {$(
        impl $name {
            /// [`forward_residual`](Self::forward_residual), of values.
            pub fn apply_residual<'a>(
                &self,
                x: &Value<'a>,
                residual: impl Input,
            ) -> Result<Value<'a>> {
                let scope = x.scope_with(&[&residual])?;
                let result = self.forward_residual(scope.ctx, x, &*residual.resolve(&scope)?)?;
                Ok(scope.into_value(result))
            }
        }
    )*};
}

with_residual!(Linear, Conv);

macro_rules! with_state {
    ($($name:ident),*) => {$(
        impl $name {
            /// [`forward_with`](Self::forward_with), of values.
            pub fn apply_with<'a>(
                &self,
                x: &Value<'a>,
                lengths: Option<&TensorRef>,
                state: &mut RecurrentState<'a>,
            ) -> Result<Value<'a>> {
                x.recur(state, |ctx, first| self.run_from(ctx, x, lengths, first))
            }
        }
    )*};
}

with_state!(Lstm, Gru);
