//! The reader of handwritten digits of [`models::digits`](crate::models::digits).

use tenlane::{Context, DType, PoolingOptions, Result, Value, impl_module, nn};

/// Two convolutions, then an LSTM that reads the pooled rows from top to bottom.
pub struct Digits {
    conv1: nn::Conv,
    conv2: nn::Conv,
    lstm: nn::Lstm,
    fc: nn::Linear,
}
impl_module!(Digits { conv1, conv2, lstm, fc });

impl Digits {
    /// With random weights.
    pub fn new(ctx: &Context) -> Result<Self> {
        let conv = |inputs| nn::Conv::builder(inputs, 16, &[3, 3]).padding(1).build(ctx);
        Ok(Self {
            conv1: conv(1)?,
            conv2: conv(16)?,
            lstm: nn::Lstm::builder(4 * 16, 32).batch_first(true).build(ctx)?,
            fc: nn::Linear::new(ctx, 32, 10)?,
        })
    }

    /// The `[N, 10]` logits of `[N, 8, 8]` images whose pixels count ink from 0 to 16.
    pub fn forward<'a>(&self, images: &Value<'a>) -> Result<Value<'a>> {
        let x = (images.cast(DType::F32)? / 16.0)?.unsqueeze(1)?.channels_last()?;
        let x = x.apply(&self.conv1)?.relu()?.apply(&self.conv2)?.relu()?;
        let rows = x.max_pool(&[2, 2], &PoolingOptions::new())?.permute(&[0, 2, 3, 1])?;
        rows.flatten(2)?.apply(&self.lstm)?.select(1, -1)?.apply(&self.fc)
    }
}
