//! A BERT encoder, such as `sentence-transformers/all-MiniLM-L6-v2`.

use tenlane::{
    Activation, AttentionOptions, Context, DType, INFER, Linear, Result, Tensor, TensorRef, Value,
    View,
};

use super::{Joined, LayerNorm, Weights};

/// The settings that cannot be inferred from the weights' shapes.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The attention heads, which are 12 in MiniLM.
    pub heads: usize,
    /// The blocks to run, or `None` for all that the weights have.
    pub layers: Option<usize>,
    /// The activation of the feed-forward layers.
    pub activation: Activation,
    /// The epsilon of the layer norms.
    pub eps: f64,
}

impl Settings {
    /// The settings of the original BERT.
    pub fn new(heads: usize) -> Self {
        Self { heads, layers: None, activation: Activation::Gelu, eps: 1e-12 }
    }
}

/// How a sentence's hidden states are pooled into one vector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// The state of the first token.
    Cls,
    /// The greatest of each feature.
    Max,
    /// The mean.
    Mean,
    /// The sum divided by the square root of the length.
    MeanSqrtLength,
}

impl Pooling {
    /// The `[N, width]` vectors of `[N, L, width]` states. `mask`, `[N, L]`, is false at padding.
    pub fn apply<'a>(self, states: &Value<'a>, mask: &TensorRef) -> Result<Value<'a>> {
        let mask = states.context().value(mask).unsqueeze(2)?;
        let sum = || states.where_(&mask, 0.0)?.sum(&[1], false);
        let length = || mask.cast(DType::F32)?.sum(&[1], false);
        match self {
            Self::Cls => states.select(1, 0),
            Self::Max => states.where_(&mask, f64::NEG_INFINITY)?.max(&[1], false),
            Self::Mean => sum()? / length()?,
            Self::MeanSqrtLength => sum()? / length()?.sqrt()?,
        }
    }
}

/// BERT of any size, which is inferred from the weights.
pub struct MiniLm {
    words: View<'static>,
    positions: View<'static>,
    token_types: View<'static>,
    norm: LayerNorm,
    blocks: Vec<Block>,
}

struct Block {
    heads: usize,
    query_key_value: Joined,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl MiniLm {
    /// With [`Settings::new`].
    pub fn new(weights: &mut Weights, heads: usize) -> Result<Self> {
        Self::with_settings(weights, &Settings::new(heads))
    }

    /// Takes the names of transformers' `BertModel`.
    pub fn with_settings(weights: &mut Weights, settings: &Settings) -> Result<Self> {
        let depth = weights.depth(|index| format!("encoder.layer.{index}.output.dense"));
        let blocks = (0..settings.layers.unwrap_or(depth))
            .map(|index| Block::new(weights, index, settings))
            .collect::<Result<_>>()?;
        Ok(Self {
            words: weights.table("embeddings.word_embeddings.weight")?,
            positions: weights.tensor("embeddings.position_embeddings.weight")?,
            token_types: weights.tensor("embeddings.token_type_embeddings.weight")?,
            norm: weights.layer_norm("embeddings.LayerNorm", settings.eps)?,
            blocks,
        })
    }

    /// The most tokens in a sentence.
    pub fn max_length(&self) -> usize {
        self.positions.shape()[0]
    }

    /// The `[N, L, width]` states of `[N, L]` tokens. `mask`, `[N, L]`, is false at padding.
    pub fn forward(
        &self,
        ctx: &Context,
        tokens: &TensorRef,
        mask: Option<&TensorRef>,
    ) -> Result<Tensor> {
        let mut x = ctx.embedding(&self.words, tokens)?;
        if x.dtype() != DType::F32 {
            x = ctx.cast(&x, DType::F32)?;
        }
        let [batch, length, _] = x.sizes()?;
        ctx.add_assign(&mut x, &ctx.select(&self.token_types, 0, 0)?)?;
        ctx.add_assign(&mut x, &ctx.slice(&self.positions, 0, 0..length)?)?;
        x = self.norm.forward(ctx, &x)?;
        let mask = mask.map(|mask| ctx.reshape(mask, &[batch, 1, 1, length])).transpose()?;
        for block in &self.blocks {
            x = block.forward(ctx, &x, mask.as_deref())?;
        }
        Ok(x)
    }
}

impl Block {
    fn new(weights: &mut Weights, index: usize, settings: &Settings) -> Result<Self> {
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        let attention = name("attention.self");
        let parts = ["query", "key", "value"].map(|role| format!("{attention}.{role}"));
        Ok(Self {
            heads: settings.heads,
            query_key_value: weights.joined(&attention, &parts, |_, _, dense| Ok(dense))?,
            attention_output: weights.linear(&name("attention.output.dense"), Activation::None)?,
            attention_norm: weights
                .layer_norm(&name("attention.output.LayerNorm"), settings.eps)?,
            intermediate: weights.linear(&name("intermediate.dense"), settings.activation)?,
            output: weights.linear(&name("output.dense"), Activation::None)?,
            output_norm: weights.layer_norm(&name("output.LayerNorm"), settings.eps)?,
        })
    }

    fn forward(&self, ctx: &Context, x: &TensorRef, mask: Option<&TensorRef>) -> Result<Tensor> {
        let shape = [x.shape()[0], x.shape()[1], 3 * self.heads, INFER];
        let heads = ctx.reshape(self.query_key_value.forward(ctx, x)?, &shape)?;
        let [query, key, value] = ctx.chunks(ctx.transpose(&heads, 1, 2)?, 1)?;
        let mixed = ctx.attention(&query, &key, &value, mask, &AttentionOptions::new())?;
        let mixed = ctx.reshape(ctx.transpose(mixed, 1, 2)?, x.shape())?;
        let x = self.attention_output.forward_residual(ctx, &mixed, x)?;
        let x = self.attention_norm.forward(ctx, &x)?;
        let hidden = self.intermediate.forward(ctx, &x)?;
        self.output_norm.forward(ctx, &self.output.forward_residual(ctx, &hidden, &x)?)
    }
}
