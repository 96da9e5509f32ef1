//! GPT-2 with a KV cache, such as `distilbert/distilgpt2`.

use tenlane::{
    Activation, AttentionOptions, Context, DType, Error, ErrorKind, INFER, Linear, Result, Tensor,
    TensorRef, View,
};

use super::{LayerNorm, Weights, chunks};

/// The features of an attention head, in each of OpenAI's sizes.
const HEAD_WIDTH: usize = 64;

/// The settings that cannot be inferred from the weights' shapes. The defaults are OpenAI's.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The attention heads, or `None` for one to each 64 features.
    pub heads: Option<usize>,
    /// The blocks to run, or `None` for all that the weights have.
    pub layers: Option<usize>,
    /// The activation of the feed-forward layers.
    pub activation: Activation,
    /// The epsilon of the layer norms.
    pub eps: f64,
    /// Whether the logits come from the word embeddings, or else from `lm_head`.
    pub is_tied: bool,
    /// Whether attention scores are divided by the square root of a head's width.
    pub scales_by_width: bool,
    /// Whether they are divided by the block's number, counted from 1.
    pub scales_by_depth: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            heads: None,
            layers: None,
            activation: Activation::GeluTanh,
            eps: 1e-5,
            is_tied: true,
            scales_by_width: true,
            scales_by_depth: false,
        }
    }
}

/// GPT-2 of any size, which is inferred from the weights.
pub struct Gpt2 {
    words: Linear,
    positions: View<'static>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    /// `None` if the logits come from `words`.
    head: Option<Linear>,
    heads: usize,
}

struct Block {
    head_width: usize,
    attention: AttentionOptions,
    attention_norm: LayerNorm,
    query_key_value: Linear,
    attention_output: Linear,
    hidden_norm: LayerNorm,
    hidden: Linear,
    output: Linear,
}

/// The KV cache of one text.
pub struct Cache {
    /// The number of tokens read so far. Lower it to forget the last ones.
    pub length: usize,
    keys_and_values: Vec<(Tensor, Tensor)>,
}

impl Gpt2 {
    /// With the default [`Settings`].
    pub fn new(weights: &mut Weights) -> Result<Self> {
        Self::with_settings(weights, &Settings::default())
    }

    /// Takes the names with or without their `transformer.` prefix.
    pub fn with_settings(weights: &mut Weights, settings: &Settings) -> Result<Self> {
        let prefix = if weights.has_layer("wte") { "" } else { "transformer." };
        let words = weights.head(&format!("{prefix}wte"))?;
        let head = (!settings.is_tied).then(|| weights.head("lm_head"));
        let positions = weights.tensor(&format!("{prefix}wpe.weight"))?;
        let [_, width] = positions.sizes()?;
        let heads = settings.heads.unwrap_or(width / HEAD_WIDTH);
        if width.checked_rem(heads) != Some(0) {
            let message = format!("{width} features do not make {heads} attention heads");
            return Err(Error::new(ErrorKind::Format, message));
        }
        let depth = weights.depth(|index| format!("{prefix}h.{index}.ln_1"));
        let blocks = (0..settings.layers.unwrap_or(depth))
            .map(|index| Block::new(weights, prefix, index, width / heads, settings))
            .collect::<Result<_>>()?;
        Ok(Self {
            head: head.transpose()?,
            heads,
            words,
            positions,
            blocks,
            norm: weights.layer_norm(&format!("{prefix}ln_f"), settings.eps)?,
        })
    }

    /// The most tokens in a text.
    pub fn max_length(&self) -> usize {
        self.positions.shape()[0]
    }

    /// An empty f32 cache with room for `capacity` tokens.
    pub fn cache(&self, ctx: &Context, capacity: usize) -> Result<Cache> {
        self.cache_as(ctx, capacity, DType::F32)
    }

    /// [`cache`](Self::cache) in f32, f16 or bf16.
    pub fn cache_as(&self, ctx: &Context, capacity: usize, dtype: DType) -> Result<Cache> {
        let shape = [self.heads, capacity, self.positions.shape()[1] / self.heads];
        let zeros = || ctx.zeros(dtype, &shape);
        let keys_and_values = self.blocks.iter().map(|_| Ok((zeros()?, zeros()?)));
        Ok(Cache { length: 0, keys_and_values: keys_and_values.collect::<Result<_>>()? })
    }

    /// Reads `tokens` after those in the cache, and gives the logits of the token that follows.
    pub fn forward(&self, ctx: &Context, tokens: &[i64], cache: &mut Cache) -> Result<Tensor> {
        let last = chunks(tokens, &mut cache.length, |chunk, start| {
            let mut x =
                self.words.embedding(ctx, &ctx.borrow(&[chunk.len()], chunk)?, DType::F32)?;
            ctx.add_assign(&mut x, &ctx.slice(&self.positions, 0, start..start + chunk.len())?)?;
            for (block, remembered) in self.blocks.iter().zip(&mut cache.keys_and_values) {
                x = block.forward(ctx, &x, remembered, start)?;
            }
            ctx.select(x, 0, -1)
        })?;
        self.head.as_ref().unwrap_or(&self.words).forward(ctx, &self.norm.forward(ctx, &last)?)
    }
}

/// GPT-2 stores its linear layers' weights as `[inputs, outputs]`.
fn linear(weights: &mut Weights, name: &str, activation: Activation) -> Result<Linear> {
    weights.linear_with(name, activation, |ctx, mut dense| {
        dense.weight = ctx.transpose(dense.weight, 0, 1)?;
        Ok(dense)
    })
}

impl Block {
    fn new(
        weights: &mut Weights,
        prefix: &str,
        index: usize,
        head_width: usize,
        settings: &Settings,
    ) -> Result<Self> {
        let name = format!("{prefix}h.{index}");
        let by_width = if settings.scales_by_width { (head_width as f64).sqrt() } else { 1.0 };
        let by_depth = if settings.scales_by_depth { (index + 1) as f64 } else { 1.0 };
        Ok(Self {
            head_width,
            attention: AttentionOptions::new().causal(true).scale(1.0 / (by_width * by_depth)),
            attention_norm: weights.layer_norm(&format!("{name}.ln_1"), settings.eps)?,
            query_key_value: linear(weights, &format!("{name}.attn.c_attn"), Activation::None)?,
            attention_output: linear(weights, &format!("{name}.attn.c_proj"), Activation::None)?,
            hidden_norm: weights.layer_norm(&format!("{name}.ln_2"), settings.eps)?,
            hidden: linear(weights, &format!("{name}.mlp.c_fc"), settings.activation)?,
            output: linear(weights, &format!("{name}.mlp.c_proj"), Activation::None)?,
        })
    }

    fn forward(
        &self,
        ctx: &Context,
        x: &TensorRef,
        (keys, values): &mut (Tensor, Tensor),
        position: usize,
    ) -> Result<Tensor> {
        let heads = self.query_key_value.forward(ctx, &self.attention_norm.forward(ctx, x)?)?;
        let heads = ctx.reshape(heads, &[x.shape()[0], INFER, self.head_width])?;
        let [query, key, value] = ctx.chunks(ctx.transpose(&heads, 0, 1)?, 0)?;
        let options = &self.attention;
        let mixed =
            ctx.attention_cached(&query, &key, &value, keys, values, position, None, options)?;
        let mixed = ctx.reshape(ctx.transpose(mixed, 0, 1)?, x.shape())?;
        let x = self.attention_output.forward_residual(ctx, &mixed, x)?;
        let hidden = self.hidden.forward(ctx, &self.hidden_norm.forward(ctx, &x)?)?;
        self.output.forward_residual(ctx, &hidden, &x)
    }
}
