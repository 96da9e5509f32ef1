//! The demo's reader of handwritten digits. `digits/train.py` has the original.

use tenlane::{
    Activation, Context, Conv, ConvOptions, DType, INFER, Linear, Lstm, PoolingOptions, Result,
    RnnOptions, Tensor, TensorRef,
};

use super::Weights;

/// Two convolutions, then an LSTM that reads the pooled rows from top to bottom.
pub struct Digits {
    conv1: Conv,
    conv2: Conv,
    lstm: Lstm,
    fc: Linear,
}

impl Digits {
    /// Takes the weights in `digits/model.safetensors`.
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let conv = || ConvOptions::new().padding(1).activation(Activation::Relu);
        Ok(Self {
            conv1: weights.conv("conv1", conv())?,
            conv2: weights.conv("conv2", conv())?,
            lstm: weights.layer("lstm", |ctx, source| {
                let options = RnnOptions::new().batch_first(true);
                Lstm::from_bundle(ctx, source, "lstm.", &options)
            })?,
            fc: weights.linear("fc", Activation::None)?,
        })
    }

    /// The `[N, 10]` logits of `[N, 8, 8]` images whose pixels count ink from 0 to 16.
    pub fn forward(&self, ctx: &Context, images: &TensorRef) -> Result<Tensor> {
        let x = ctx.divide(&ctx.cast(images, DType::F32)?, 16.0)?;
        let x = ctx.permute(ctx.unsqueeze(x, 3)?, &[0, 3, 1, 2])?;
        let x = self.conv2.forward(ctx, &self.conv1.forward(ctx, &x)?)?;
        let x = ctx.max_pool(&x, &[2, 2], &PoolingOptions::new())?;
        let rows = ctx.reshape(ctx.permute(x, &[0, 2, 3, 1])?, &[INFER, 4, 4 * 16])?;
        self.fc.forward(ctx, &ctx.select(self.lstm.forward(ctx, &rows)?, 1, -1)?)
    }
}
