//! The multi-head attention module.

use super::{Dropout, Linear, Module, Visitor, check_probability, invalid};
use crate::{AttentionOptions, Context, DType, Error, ErrorKind, Parameter, Result};
use crate::{TensorRef, Value};

/// `torch.nn.MultiheadAttention`. Sequences are `[length, batch, features]`, or with
/// [`batch_first`](MultiheadAttentionBuilder::batch_first) `[batch, length, features]`, or a single
/// `[length, features]`. The attention weights are never stored, so it cannot return them.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let attention = nn::MultiheadAttention::builder(8, 2).batch_first(true).build(&ctx)?;
/// let x = ctx.value(ctx.zeros(DType::F32, &[1, 3, 8])?);
/// let is_padding = ctx.tensor(&[1, 3], &[false, false, true])?;
/// let masks = nn::AttentionMasks::new().key_padding(&is_padding).causal(true);
/// assert_eq!(attention.forward_with(&x, &x, &x, &masks)?.shape(), [1, 3, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct MultiheadAttention {
    /// The projections of the query, key and value: `in_proj_weight`, `[3 * features, features]`,
    /// or if their sizes differ `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.
    pub in_proj_weights: Vec<Parameter>,
    /// Their biases, `[3 * features]`.
    pub in_proj_bias: Option<Parameter>,
    /// The projection of the result.
    pub out_proj: Linear,
    heads: usize,
    batch_first: bool,
    dropout: Dropout,
}

impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let names = if self.in_proj_weights.len() == 1 { &["in"][..] } else { &["q", "k", "v"] };
        for (name, weight) in names.iter().zip(&self.in_proj_weights) {
            visitor.add(format_args!("{name}_proj_weight"), weight);
        }
        visitor.add("in_proj_bias", &self.in_proj_bias);
        visitor.add("out_proj", &self.out_proj);
        visitor.add("dropout", &self.dropout);
    }
}

layers!(MultiheadAttention);

builder! {
    /// A module with biases and no dropout. `heads` must divide `features`.
    MultiheadAttentionBuilder for MultiheadAttention(features: usize, heads: usize) {
        /// Whether the projections have biases. The default is yes.
        bias: bool = true,
        /// Whether the batch is the first axis, and not the second.
        batch_first: bool = false,
        /// The probability of dropout on the attention weights, in training mode. The default is 0.
        dropout: f64 = 0.0,
        /// The features of a key. The default is those of a query.
        #[doc(alias = "kdim")]
        key_features: usize = features,
        /// The features of a value. The default is those of a query.
        #[doc(alias = "vdim")]
        value_features: usize = features,
    }
}

impl MultiheadAttentionBuilder {
    /// Creates the module.
    pub fn build(&self, ctx: &Context) -> Result<MultiheadAttention> {
        let Self { features, heads, dtype, batch_first, .. } = *self;
        check_probability("MultiheadAttention", self.dropout)?;
        if features == 0 || features.checked_rem(heads) != Some(0) {
            let cause = format!("{heads} heads do not divide {features} features");
            return invalid(format!("MultiheadAttention: {cause}"));
        }
        let xavier = |outputs: usize, inputs: usize| {
            let bound = (6.0 / (outputs as f64 + inputs as f64)).sqrt();
            ctx.random_uniform(dtype, &[outputs, inputs], -bound, bound).map(Parameter::new)
        };
        let bias = |size| self.bias.then(|| ctx.zeros(dtype, &[size]).map(Parameter::new));
        let mut out_proj =
            Linear::builder(features, features).dtype(dtype).bias(false).build(ctx)?;
        out_proj.bias = bias(features).transpose()?;
        let inputs = [features, self.key_features, self.value_features];
        Ok(MultiheadAttention {
            in_proj_weights: match inputs == [features; 3] {
                true => vec![xavier(3 * features, features)?],
                false => {
                    inputs.iter().map(|&size| xavier(features, size)).collect::<Result<_>>()?
                }
            },
            in_proj_bias: bias(3 * features).transpose()?,
            out_proj,
            heads,
            batch_first,
            dropout: Dropout::new(self.dropout),
        })
    }
}

/// The masks of [`MultiheadAttention::forward_with`]. As in PyTorch's module, and unlike in
/// [`Context::attention`], a bool mask is true where a query may **not** attend to a key. A floating
/// one is added to the scores.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct AttentionMasks<'m> {
    key_padding: Option<&'m TensorRef>,
    attention: Option<&'m TensorRef>,
    causal: bool,
}

impl<'m> AttentionMasks<'m> {
    /// No masks.
    pub fn new() -> Self {
        Self::default()
    }

    /// `[batch, keys]`, or `[keys]` for a single sequence.
    #[doc(alias = "key_padding_mask")]
    pub fn key_padding(self, mask: &'m TensorRef) -> Self {
        Self { key_padding: Some(mask), ..self }
    }

    /// `[queries, keys]`, or `[batch * heads, queries, keys]`.
    #[doc(alias = "attn_mask")]
    pub fn attention(self, mask: &'m TensorRef) -> Self {
        Self { attention: Some(mask), ..self }
    }

    /// Whether to mask the keys after each query's own position too.
    #[doc(alias = "is_causal")]
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// The one mask for [`Value::attention`] of `query`, `[batch, heads, queries, ...]`.
    fn combined<'a>(&self, query: &Value<'a>, keys: usize) -> Result<Option<Value<'a>>>
    where
        'm: 'a,
    {
        let [batch, heads, queries, _] = query.sizes()?;
        let shaped =
            |name: &str, mask: &'m TensorRef, full: &[usize], short: usize, shape: &[usize]| {
                let (mask, without_batch) = (query.new_value(mask), &full[1..]);
                match mask.shape() {
                    given if given == full => mask.reshape(shape),
                    given if given == without_batch && short == 1 => Ok(mask),
                    given => {
                        let cause = format!("the {name} mask has shape {given:?}, not {full:?}");
                        Err(Error::new(ErrorKind::Shape, format!("MultiheadAttention: {cause}")))
                    }
                }
            };
        let padding = (self.key_padding)
            .map(|mask| shaped("key padding", mask, &[batch, keys], batch, &[batch, 1, 1, keys]));
        let each_head = [batch, heads, queries, keys];
        let scores = (self.attention)
            .map(|mask| shaped("attention", mask, &[batch * heads, queries, keys], 1, &each_head));
        let is_bool = |mask: &Value<'_>| mask.dtype() == DType::Bool;
        Ok(Some(match (padding.transpose()?, scores.transpose()?) {
            (None, None) => return Ok(None),
            (Some(mask), None) | (None, Some(mask)) if is_bool(&mask) => mask.not()?,
            (Some(mask), None) | (None, Some(mask)) => mask,
            (Some(a), Some(b)) if is_bool(&a) && is_bool(&b) => a.or(b)?.not()?,
            (Some(hidden), Some(added)) | (Some(added), Some(hidden)) if is_bool(&hidden) => {
                added.masked_fill(&hidden, f64::NEG_INFINITY)?
            }
            (Some(a), Some(b)) => a.add(b)?,
        }))
    }
}

impl MultiheadAttention {
    /// Self-attention, with no masks.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        self.forward_with(x, x, x, &AttentionMasks::new())
    }

    /// The attention of `query` to `key` and `value`, in the shape of `query`. A query whose keys
    /// are all masked attends to nothing, and gives the output's bias.
    pub fn forward_with<'a>(
        &self,
        query: &Value<'a>,
        key: &Value<'_>,
        value: &Value<'_>,
        masks: &AttentionMasks<'_>,
    ) -> Result<Value<'a>> {
        let scope = query.scope_with(&[key, value])?;
        let inputs = [query, key, value].map(|x| scope.value(&x.view));
        if !matches!(inputs.each_ref().map(|x| x.rank()), [2, 2, 2] | [3, 3, 3]) {
            let [q, k, v] = inputs.each_ref().map(|x| x.shape());
            let cause = format!("shapes {q:?}, {k:?} and {v:?} must all have rank 2 or rank 3");
            return Err(Error::new(ErrorKind::Shape, format!("MultiheadAttention: {cause}")));
        }
        let [q, k, v] = self.project(&inputs)?.map(|x| self.split_heads(&x));
        let (q, k, v) = (q?, k?, v?);
        let mask = masks.combined(&q, k.shape()[2])?;
        let options = AttentionOptions::new().causal(masks.causal).dropout(self.dropout.rate());
        // The result borrows neither the keys nor the masks, so it takes the query's lifetime.
        let heads = scope.value(scope.ctx.attention(&q, &k, &v, mask.as_deref(), &options)?);
        let axes = if self.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] };
        self.out_proj.forward(&heads.permute(&axes)?.reshape(query.shape())?)
    }

    fn project<'a>(&self, inputs: &[Value<'a>; 3]) -> Result<[Value<'a>; 3]> {
        let query = &inputs[0];
        let weights = match &self.in_proj_weights[..] {
            [all] if inputs.iter().all(|x| x.as_raw() == query.as_raw()) => {
                return query.linear(all, &self.in_proj_bias)?.chunks(-1);
            }
            [all] => all.on(query)?.chunks(0)?,
            [q, k, v] => [q.on(query)?, k.on(query)?, v.on(query)?],
            _ => return invalid("MultiheadAttention: it needs one or three projections".into()),
        };
        let biases = self.in_proj_bias.as_ref().map(|bias| bias.on(query)?.chunks::<3>(0));
        let biases = biases.transpose()?;
        let one = |i: usize| inputs[i].linear(&weights[i], biases.as_ref().map(|all| &all[i]));
        Ok([one(0)?, one(1)?, one(2)?])
    }

    /// A view as `[batch, heads, length, features / heads]`.
    fn split_heads<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        let (first, second, features, is_batch_first) = match *x.shape() {
            [length, features] => (1, length, features, true),
            _ => x.sizes().map(|[a, b, features]| (a, b, features, self.batch_first))?,
        };
        let axes = if is_batch_first { [0, 2, 1, 3] } else { [1, 2, 0, 3] };
        x.reshape(&[first, second, self.heads, features / self.heads])?.permute(&axes)
    }
}
