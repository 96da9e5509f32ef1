//! Normalisation layers over the last axis.

use tenlane::{Context, Result, Tensor, TensorRef, View};

use super::Weights;

/// `torch.nn.LayerNorm`.
pub(super) struct LayerNorm {
    weight: View<'static>,
    bias: View<'static>,
    eps: f64,
}

/// `torch.nn.RMSNorm`.
pub(super) struct RmsNorm {
    weight: View<'static>,
    eps: f64,
}

impl Weights<'_> {
    pub(super) fn layer_norm(&mut self, name: &str, eps: f64) -> Result<LayerNorm> {
        let weight = self.tensor(&format!("{name}.weight"))?;
        Ok(LayerNorm { weight, bias: self.tensor(&format!("{name}.bias"))?, eps })
    }

    pub(super) fn rms_norm(&mut self, name: &str, eps: f64) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: self.tensor(&format!("{name}.weight"))?, eps })
    }
}

impl LayerNorm {
    pub(super) fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        ctx.layer_norm(x, Some(&self.weight), Some(&self.bias), 1, self.eps)
    }
}

impl RmsNorm {
    pub(super) fn forward(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor> {
        ctx.rms_norm(x, Some(&self.weight), 1, self.eps)
    }

    pub(super) fn forward_into(
        &self,
        ctx: &Context,
        x: &TensorRef,
        dst: &mut TensorRef,
    ) -> Result<()> {
        ctx.rms_norm_into(x, Some(&self.weight), 1, self.eps, dst)
    }
}
