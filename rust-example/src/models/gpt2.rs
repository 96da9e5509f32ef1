//! GPT-2 with a key-value cache, such as `distilbert/distilgpt2`.

use tenlane::{
    Activation, AttentionOptions, Context, DType, INFER, Linear, LinearOptions, Result, Tensor,
    TensorRef, View,
};

use super::weights::weight_and_bias;
use super::{LayerNorm, Weights};

const EPS: f64 = 1e-5;
/// The features of an attention head, in every size of GPT-2.
pub const HEAD_WIDTH: usize = 64;

/// GPT-2 of any size: the weights tell which.
pub struct Gpt2 {
    words: View<'static>,
    positions: View<'static>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

struct Block {
    attention_norm: LayerNorm,
    query_key_value: Linear,
    attention_output: Linear,
    hidden_norm: LayerNorm,
    hidden: Linear,
    output: Linear,
}

/// What the model remembers of one text.
pub struct Cache {
    /// The number of tokens read so far. Lower it to forget the last ones.
    pub length: usize,
    keys_and_values: Vec<(Tensor, Tensor)>,
}

impl Gpt2 {
    /// Takes the names with or without their `transformer.` prefix.
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let prefix = if weights.has_layer("wte") { "" } else { "transformer." };
        let mut blocks = vec![Block::new(weights, &format!("{prefix}h.0"))?];
        while weights.has_layer(&format!("{prefix}h.{}.ln_1", blocks.len())) {
            blocks.push(Block::new(weights, &format!("{prefix}h.{}", blocks.len()))?);
        }
        let words = weights.tensor(&format!("{prefix}wte.weight"))?;
        Ok(Self {
            head: weights.layer("lm_head", |ctx, _| Linear::new(ctx, &words, None))?,
            words,
            positions: weights.tensor(&format!("{prefix}wpe.weight"))?,
            blocks,
            norm: weights.layer_norm(&format!("{prefix}ln_f"), EPS)?,
        })
    }

    /// The most tokens in a text.
    pub fn max_length(&self) -> usize {
        self.positions.shape()[0]
    }

    /// An empty cache with room for `capacity` tokens.
    pub fn cache(&self, ctx: &Context, capacity: usize) -> Result<Cache> {
        let heads = self.words.shape()[1] / HEAD_WIDTH;
        let zeros = || ctx.zeros(DType::F32, &[heads, capacity, HEAD_WIDTH]);
        let keys_and_values = self.blocks.iter().map(|_| Ok((zeros()?, zeros()?)));
        Ok(Cache { length: 0, keys_and_values: keys_and_values.collect::<Result<_>>()? })
    }

    /// Reads `tokens` after those in the cache, and gives the logits of the token that follows.
    pub fn forward(&self, ctx: &Context, tokens: &[i64], cache: &mut Cache) -> Result<Tensor> {
        let (start, end) = (cache.length, cache.length + tokens.len());
        let mut x = ctx.embedding(&self.words, &ctx.borrow(&[tokens.len()], tokens)?)?;
        ctx.add_assign(&mut x, &ctx.slice(&self.positions, 0, start..end)?)?;
        for (block, remembered) in self.blocks.iter().zip(&mut cache.keys_and_values) {
            x = block.forward(ctx, &x, remembered, start)?;
        }
        cache.length = end;
        self.head.forward(ctx, &self.norm.forward(ctx, &ctx.select(&x, 0, -1)?)?)
    }
}

/// GPT-2 stores its linear layers' weights as `[inputs, outputs]`.
fn linear(weights: &mut Weights, name: &str, activation: Activation) -> Result<Linear> {
    weights.layer(name, |ctx, source| {
        let (weight, bias) = weight_and_bias(source, name)?;
        let options = LinearOptions::new().activation(activation);
        Linear::with_options(ctx, &ctx.transpose(&weight, 0, 1)?, bias.as_deref(), &options)
    })
}

impl Block {
    fn new(weights: &mut Weights, name: &str) -> Result<Self> {
        Ok(Self {
            attention_norm: weights.layer_norm(&format!("{name}.ln_1"), EPS)?,
            query_key_value: linear(weights, &format!("{name}.attn.c_attn"), Activation::None)?,
            attention_output: linear(weights, &format!("{name}.attn.c_proj"), Activation::None)?,
            hidden_norm: weights.layer_norm(&format!("{name}.ln_2"), EPS)?,
            hidden: linear(weights, &format!("{name}.mlp.c_fc"), Activation::GeluTanh)?,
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
        let heads = ctx.reshape(heads, &[x.shape()[0], INFER, HEAD_WIDTH])?;
        let [query, key, value] = ctx.chunks(ctx.transpose(&heads, 0, 1)?, 0)?;
        let causal = AttentionOptions::new().causal(true);
        let mixed =
            ctx.attention_cached(&query, &key, &value, keys, values, position, None, &causal)?;
        let mixed = ctx.reshape(ctx.transpose(mixed, 0, 1)?, x.shape())?;
        let x = self.attention_output.forward_residual(ctx, &mixed, x)?;
        let hidden = self.hidden.forward(ctx, &self.hidden_norm.forward(ctx, &x)?)?;
        self.output.forward_residual(ctx, &hidden, &x)
    }
}
