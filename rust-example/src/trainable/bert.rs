//! The BERT encoder of [`models::minilm`](crate::models::minilm), with dropout.

use tenlane::{Activation, AttentionOptions, Bundle, Context, DType, Error, ErrorKind, INFER};
use tenlane::{Module, Result, TensorRef, Value, impl_module, nn};

use crate::models::minilm::Settings;

/// The probabilities of dropping a hidden feature, and an attention weight.
#[derive(Clone, Copy, Debug)]
pub struct Dropouts {
    /// `hidden_dropout_prob`.
    pub hidden: f64,
    /// `attention_probs_dropout_prob`.
    pub attention: f64,
}

/// transformers' `BertModel`, without its pooler.
pub struct Bert {
    words: nn::Embedding,
    positions: nn::Embedding,
    token_types: nn::Embedding,
    norm: nn::LayerNorm,
    dropout: nn::Dropout,
    blocks: Vec<Block>,
}
impl_module!(Bert {
    words: "embeddings.word_embeddings",
    positions: "embeddings.position_embeddings",
    token_types: "embeddings.token_type_embeddings",
    norm: "embeddings.LayerNorm",
    dropout,
    blocks: "encoder.layer",
});

struct Block {
    query: nn::Linear,
    key: nn::Linear,
    value: nn::Linear,
    attention_output: Output,
    intermediate: nn::Linear,
    output: Output,
    mode: nn::Mode,
    heads: usize,
    attention_dropout: f64,
    activation: Activation,
}
impl_module!(Block {
    query: "attention.self.query",
    key: "attention.self.key",
    value: "attention.self.value",
    attention_output: "attention.output",
    intermediate: "intermediate.dense",
    output,
    mode,
    heads: _,
    attention_dropout: _,
    activation: _,
});

/// The end of each half of a block.
struct Output {
    dense: nn::Linear,
    dropout: nn::Dropout,
    norm: nn::LayerNorm,
}
impl_module!(Output { dense, dropout, norm: "LayerNorm" });

impl Bert {
    /// A trainable f32 copy of a checkpoint, which gives the sizes.
    pub fn load(
        ctx: &Context,
        checkpoint: &Bundle,
        settings: &Settings,
        dropouts: Dropouts,
    ) -> Result<Self> {
        let sizes = |module: &str| checkpoint.get(&format!("{module}.weight"))?.sizes::<2>();
        let table = |name: &str| {
            let [rows, width] = sizes(&format!("embeddings.{name}_embeddings"))?;
            nn::Embedding::new(ctx, rows, width)
        };
        let [inner, width] = sizes("encoder.layer.0.intermediate.dense")?;
        let norm = || nn::LayerNorm::builder(&[width]).eps(settings.eps).build(ctx);
        let output = |inputs| -> Result<_> {
            let dense = nn::Linear::new(ctx, inputs, width)?;
            Ok(Output { dense, dropout: nn::Dropout::new(dropouts.hidden), norm: norm()? })
        };
        let block = |_| {
            Ok(Block {
                query: nn::Linear::new(ctx, width, width)?,
                key: nn::Linear::new(ctx, width, width)?,
                value: nn::Linear::new(ctx, width, width)?,
                attention_output: output(width)?,
                intermediate: nn::Linear::new(ctx, width, inner)?,
                output: output(inner)?,
                mode: nn::Mode::default(),
                heads: settings.heads,
                attention_dropout: dropouts.attention,
                activation: settings.activation,
            })
        };
        let has_block =
            |i: &usize| checkpoint.contains(&format!("encoder.layer.{i}.output.dense.weight"));
        let depth = settings.layers.unwrap_or_else(|| (0..).take_while(has_block).count());
        if let Some(absent) = (0..depth).find(|index| !has_block(index)) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("it has no encoder.layer.{absent}"),
            ));
        }
        let model = Self {
            words: table("word")?,
            positions: table("position")?,
            token_types: table("token_type")?,
            norm: norm()?,
            dropout: nn::Dropout::new(dropouts.hidden),
            blocks: (0..depth).map(block).collect::<Result<_>>()?,
        };
        let mut mismatch = model.load_state_dict_partly(ctx, checkpoint)?;
        mismatch.unexpected.clear();
        match mismatch.is_empty() {
            true => Ok(model),
            false => Err(Error::new(ErrorKind::Format, mismatch.to_string())),
        }
    }

    /// The most tokens in a sentence.
    pub fn max_length(&self) -> usize {
        self.positions.weight.shape()[0]
    }

    /// The features of each token.
    pub fn width(&self) -> usize {
        self.words.weight.shape()[1]
    }

    /// The `[N, L, width]` states of `[N, L]` tokens. `mask`, `[N, L]`, is false at padding.
    pub fn forward<'a>(&self, tokens: &Value<'a>, mask: &TensorRef) -> Result<Value<'a>> {
        let (ctx, [batch, length]) = (tokens.context(), tokens.sizes()?);
        let positions = self.positions.weight.on(tokens)?.slice(0, 0..length)?;
        let first_type = tokens.new_value(ctx.zeros(DType::I64, &[])?).apply(&self.token_types)?;
        let x = (tokens.apply(&self.words)? + first_type + positions)?;
        let x = x.apply(&self.norm)?.apply(&self.dropout)?;
        let mask = ctx.reshape(mask, &[batch, 1, 1, length])?;
        self.blocks.iter().try_fold(x, |x, block| block.forward(&x, &mask))
    }
}

impl Block {
    fn forward<'a>(&self, x: &Value<'a>, mask: &TensorRef) -> Result<Value<'a>> {
        let split = [x.shape()[0], x.shape()[1], self.heads, INFER];
        let heads = |layer| x.apply(layer)?.reshape(&split)?.transpose(1, 2);
        let dropout = if self.mode.is_training() { self.attention_dropout } else { 0.0 };
        let options = AttentionOptions::new().dropout(dropout);
        let mixed = heads(&self.query)?.attention(
            heads(&self.key)?,
            heads(&self.value)?,
            mask,
            &options,
        )?;
        let x = self.attention_output.forward(&mixed.transpose(1, 2)?.flatten(2)?, x)?;
        self.output.forward(&self.intermediate.forward_activated(&x, self.activation)?, &x)
    }
}

impl Output {
    fn forward<'a>(&self, x: &Value<'a>, residual: &Value<'a>) -> Result<Value<'a>> {
        (x.apply(&self.dense)?.apply(&self.dropout)? + residual)?.apply(&self.norm)
    }
}
