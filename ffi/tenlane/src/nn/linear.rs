//! The linear (fully connected) module.

use super::uniform;
use crate::{Activation, Context, LinearOptions, Parameter, Result, Value};

/// `torch.nn.Linear`: `x * weight^T + bias`, from `[..., inputs]` to `[..., outputs]`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Parameter,
    /// `[outputs]`.
    pub bias: Option<Parameter>,
}

crate::impl_module!(Linear { weight, bias });
layers!(Linear);

builder! {
    /// A module with a bias.
    LinearBuilder for Linear(inputs: usize, outputs: usize) {
        /// Whether there is a bias. The default is yes.
        bias: bool = true,
    }
}

impl LinearBuilder {
    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<Linear> {
        let draw = |shape: &[usize]| uniform(ctx, self.dtype, shape, self.inputs);
        let weight = draw(&[self.outputs, self.inputs])?;
        Ok(Linear { weight, bias: self.bias.then(|| draw(&[self.outputs])).transpose()? })
    }
}

impl Linear {
    /// A module of existing parameters, such as the weight of an embedding that it is tied to.
    pub fn from_parts(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { weight, bias }
    }

    /// Applies the module.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        x.linear(&self.weight, &self.bias)
    }

    /// Applies the module and an activation, in one pass over the result.
    pub fn forward_activated<'a>(
        &self,
        x: &Value<'a>,
        activation: Activation,
    ) -> Result<Value<'a>> {
        x.linear_with(&self.weight, &self.bias, &LinearOptions::new().activation(activation))
    }

    /// A layer with a packed copy of the current weights, for inference.
    pub fn prepare(&self, ctx: &Context) -> Result<crate::Linear> {
        self.prepare_with(ctx, &LinearOptions::new())
    }

    /// [`prepare`](Self::prepare), with a fused activation or quantised weights.
    pub fn prepare_with(&self, ctx: &Context, options: &LinearOptions) -> Result<crate::Linear> {
        let bias = self.bias.as_ref().map(Parameter::view);
        crate::Linear::with_options(ctx, &self.weight.view(), bias.as_deref(), options)
    }
}
