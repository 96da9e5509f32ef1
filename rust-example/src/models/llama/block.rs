//! One block: grouped-query attention with RoPE, and a gated feed-forward network.

use tenlane::{
    Activation, AttentionOptions, Context, INFER, Linear, Result, RotaryPairs, Tensor, TensorRef,
    View,
};

use super::names::Names;
use super::{Settings, invalid};
use crate::models::{Dense, Gated, Joined, RmsNorm, Weights};

/// Where new tokens go in the cache.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// All in one text, from position `start` on.
    Text { index: usize, start: usize },
    /// One in each text, at these positions.
    Batch(&'a TensorRef),
}

/// What is the same for every block in one pass through the model.
pub(super) struct Step<'a> {
    pub(super) place: Place<'a>,
    /// Broadcasts to `[texts, heads, tokens]`.
    pub(super) positions: &'a TensorRef,
    pub(super) cosines: &'a TensorRef,
    pub(super) sines: &'a TensorRef,
}

pub(super) struct Block {
    heads: usize,
    key_value_heads: usize,
    attention: AttentionOptions,
    attention_norm: RmsNorm,
    query_key_value: Joined,
    attention_output: Linear,
    hidden_norm: RmsNorm,
    hidden: Gated,
    output: Linear,
}

impl Block {
    pub(super) fn new(
        weights: &mut Weights,
        names: &Names,
        index: usize,
        settings: &Settings,
    ) -> Result<Self> {
        let name = |part: &str| format!("{}.{index}.{part}", names.blocks);
        let projections = names.query_key_value.map(name);
        let query_key_value = weights.joined(&name("qkv"), &projections, |ctx, role, dense| {
            projection(ctx, dense, &projections[role], role, settings)
        })?;
        let hidden =
            weights.gated(&name("gated"), &names.gate_and_up.map(name), settings.activation)?;
        let mut attention = AttentionOptions::new();
        if let Some(window) = settings.window(index) {
            attention = attention.sliding_window(window);
        }
        Ok(Self {
            heads: settings.heads,
            key_value_heads: settings.key_value_heads,
            attention,
            attention_norm: weights.rms_norm(&name(names.attention_norm), settings.eps)?,
            query_key_value,
            attention_output: weights.linear(&name(names.attention_output), Activation::None)?,
            hidden_norm: weights.rms_norm(&name(names.hidden_norm), settings.eps)?,
            hidden,
            output: weights.linear(&name(names.output), Activation::None)?,
        })
    }

    /// `x` is `[texts, tokens, width]`. With `only_last`, the other tokens go no further than the
    /// cache.
    pub(super) fn forward(
        &self,
        ctx: &Context,
        mut x: Tensor,
        cache: &mut (Tensor, Tensor),
        step: &Step,
        only_last: bool,
    ) -> Result<Tensor> {
        let mut normed = self.attention_norm.forward(ctx, &x)?;
        let mixed = self.attend(ctx, &normed, cache, step, only_last)?;
        if only_last {
            (x, normed) = (ctx.slice(x, 1, -1..)?, ctx.slice(normed, 1, -1..)?);
        }
        self.attention_output.forward_residual_assign(ctx, &mixed, &mut x)?;
        self.hidden_norm.forward_into(ctx, &x, &mut normed)?;
        let hidden = self.hidden.forward(ctx, &normed)?;
        self.output.forward_residual_assign(ctx, &hidden, &mut x)?;
        Ok(x)
    }

    fn attend(
        &self,
        ctx: &Context,
        x: &TensorRef,
        (keys, values): &mut (Tensor, Tensor),
        step: &Step,
        only_last: bool,
    ) -> Result<Tensor> {
        let [texts, tokens, _] = x.sizes()?;
        let turning = self.heads + self.key_value_heads;
        let shape = [texts, tokens, turning + self.key_value_heads, INFER];
        let heads = ctx.reshape(self.query_key_value.forward(ctx, x)?, &shape)?;
        let heads = ctx.transpose(heads, 1, 2)?;
        let value = ctx.slice(&heads, 1, turning..)?;
        let turned = ctx.rotary_at(
            &ctx.slice(&heads, 1, ..turning)?,
            step.cosines,
            step.sines,
            step.positions,
            RotaryPairs::Halves,
        )?;
        let key = ctx.slice(&turned, 1, self.heads..)?;
        let mut query = ctx.slice(&turned, 1, ..self.heads)?;
        if only_last {
            query = ctx.slice(query, 2, -1..)?;
        }

        let options = &self.attention;
        let alone = |keys: &mut TensorRef, values: &mut TensorRef, start| {
            ctx.attention_cached(&query, &key, &value, keys, values, start, None, options)
        };
        let mixed = match step.place {
            Place::Text { start, .. } if keys.shape()[0] == 1 => alone(keys, values, start),
            Place::Text { index, start } => {
                let mut keys = ctx.slice(keys, 0, index..=index)?;
                alone(&mut keys, &mut ctx.slice(values, 0, index..=index)?, start)
            }
            Place::Batch(starts) => ctx.attention_cached_batch(
                &query, &key, &value, keys, values, starts, None, None, options,
            ),
        }?;
        ctx.reshape(ctx.transpose(mixed, 1, 2)?, &[texts, query.shape()[2], INFER])
    }
}

/// The weights of the queries (`role` 0), keys (1) or values (2), in the order of transformers.
fn projection(
    ctx: &Context,
    mut dense: Dense,
    name: &str,
    role: usize,
    settings: &Settings,
) -> Result<Dense> {
    let heads = if role == 0 { settings.heads } else { settings.key_value_heads };
    let ([outputs, _], width) = (dense.weight.sizes()?, settings.head_width);
    if heads.checked_mul(width) != Some(outputs) {
        return Err(invalid(format!("{name} has {outputs} outputs, not {heads} heads of {width}")));
    }
    // RoPE is faster on halves than on interleaved pairs, and moving whole rows loses nothing.
    if settings.is_interleaved && role != 2 {
        let in_halves = |rows: View<'static>| {
            let pairs = ctx.reshape(&rows, &[heads, width / 2, 2, INFER])?;
            ctx.reshape(ctx.transpose(pairs, 1, 2)?, rows.shape())
        };
        dense.weight = in_halves(dense.weight)?;
        dense.bias = dense.bias.map(in_halves).transpose()?;
    }
    Ok(dense)
}
