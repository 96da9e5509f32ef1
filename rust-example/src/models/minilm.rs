//! Sentence embeddings from a BERT encoder, such as `sentence-transformers/all-MiniLM-L6-v2`.

use tenlane::{
    Activation, AttentionOptions, Context, DType, INFER, Linear, Result, Tensor, TensorRef, View,
};

use super::{LayerNorm, Weights};

const EPS: f64 = 1e-12;

/// The encoder, with the mean of its outputs as the embedding.
pub struct MiniLm {
    words: View<'static>,
    positions: View<'static>,
    token_types: View<'static>,
    norm: LayerNorm,
    blocks: Vec<Block>,
}

struct Block {
    heads: usize,
    query_key_value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl MiniLm {
    /// `heads` is the config's `num_attention_heads`, which is 12 for MiniLM.
    pub fn new(weights: &mut Weights, heads: usize) -> Result<Self> {
        let mut blocks = vec![Block::new(weights, 0, heads)?];
        while weights.has_layer(&format!("encoder.layer.{}.output.dense", blocks.len())) {
            blocks.push(Block::new(weights, blocks.len(), heads)?);
        }
        Ok(Self {
            words: weights.tensor("embeddings.word_embeddings.weight")?,
            positions: weights.tensor("embeddings.position_embeddings.weight")?,
            token_types: weights.tensor("embeddings.token_type_embeddings.weight")?,
            norm: weights.layer_norm("embeddings.LayerNorm", EPS)?,
            blocks,
        })
    }

    /// The `[N, L, width]` states of `[N, L]` tokens. `mask`, `[N, L]`, is false at padding.
    pub fn forward(
        &self,
        ctx: &Context,
        tokens: &TensorRef,
        mask: Option<&TensorRef>,
    ) -> Result<Tensor> {
        let mut x = ctx.embedding(&self.words, tokens)?;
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

    /// The `[N, width]` embeddings, each of length 1, for the arguments of [`Self::forward`].
    pub fn embed(&self, ctx: &Context, tokens: &TensorRef, mask: &TensorRef) -> Result<Tensor> {
        let mut states = self.forward(ctx, tokens, Some(mask))?;
        ctx.multiply_assign(&mut states, &ctx.unsqueeze(ctx.cast(mask, DType::F32)?, 2)?)?;
        ctx.l2_normalize(&ctx.sum(&states, &[1], false)?, 1, EPS)
    }
}

impl Block {
    fn new(weights: &mut Weights, index: usize, heads: usize) -> Result<Self> {
        let name = |part: &str| format!("encoder.layer.{index}.{part}");
        let attention = name("attention.self");
        Ok(Self {
            heads,
            query_key_value: weights.layer(&attention, |ctx, source| {
                let joined = |part: &str| {
                    let get = |role: &str| source.get(&format!("{attention}.{role}.{part}"));
                    ctx.concatenate(&[&get("query")?, &get("key")?, &get("value")?], 0)
                };
                Linear::new(ctx, &joined("weight")?, Some(&joined("bias")?))
            })?,
            attention_output: weights.linear(&name("attention.output.dense"), Activation::None)?,
            attention_norm: weights.layer_norm(&name("attention.output.LayerNorm"), EPS)?,
            intermediate: weights.linear(&name("intermediate.dense"), Activation::Gelu)?,
            output: weights.linear(&name("output.dense"), Activation::None)?,
            output_norm: weights.layer_norm(&name("output.LayerNorm"), EPS)?,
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
