//! What a model's config or metadata says of it.

use tenlane::{Activation, Result, RopeType, RotaryOptions};

use super::invalid;

/// The settings that cannot be inferred from the weights' shapes.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The blocks to run.
    pub layers: usize,
    /// The heads of the queries.
    pub heads: usize,
    /// The heads of the keys and of the values, which divide `heads`.
    pub key_value_heads: usize,
    /// The features of a head.
    pub head_width: usize,
    /// The most tokens in a text.
    pub max_length: usize,
    /// The activation of the feed-forward layers' gates.
    pub activation: Activation,
    /// The epsilon of the RMS norms.
    pub eps: f64,
    /// Whether the logits come from the word embeddings, or else from a layer of their own.
    pub is_tied: bool,
    /// RoPE's base: `rope_theta` in transformers.
    pub rope_base: f64,
    /// How RoPE's frequencies are scaled.
    pub rope_scaling: RopeScaling,
    /// Whether the weights of queries and keys have RoPE's pairs in adjacent rows, as llama.cpp's
    /// converter leaves them for Llama, or else in the two halves of a head.
    pub is_interleaved: bool,
    /// The most keys that a query sees, or `None` for all.
    pub sliding_window: Option<usize>,
    /// The blocks that see all keys in spite of `sliding_window`.
    pub full_attention: Vec<usize>,
}

/// A scaling of RoPE's frequencies. The fields are those of [`RotaryOptions`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "RotaryOptions describes the fields")]
pub enum RopeScaling {
    /// No scaling.
    None,
    /// Position interpolation.
    Linear { factor: f64 },
    /// Llama 3.1's.
    Llama3 { factor: f64, original_length: usize, low_freq_factor: f64, high_freq_factor: f64 },
    /// YaRN.
    Yarn(Yarn),
}

/// The settings of YaRN, as in [`RotaryOptions`], whose defaults apply to a `None`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "RotaryOptions describes the fields")]
pub struct Yarn {
    pub factor: f64,
    pub original_length: usize,
    pub attention_factor: Option<f64>,
    pub beta_fast: Option<f64>,
    pub beta_slow: Option<f64>,
    pub truncate: bool,
}

impl Settings {
    /// The settings of the original Llama, with these sizes.
    pub fn new(layers: usize, heads: usize, head_width: usize) -> Self {
        Self {
            layers,
            heads,
            key_value_heads: heads,
            head_width,
            max_length: 2048,
            activation: Activation::Silu,
            eps: 1e-6,
            is_tied: false,
            rope_base: 10_000.0,
            rope_scaling: RopeScaling::None,
            is_interleaved: false,
            sliding_window: None,
            full_attention: Vec::new(),
        }
    }

    pub(super) fn window(&self, block: usize) -> Option<usize> {
        self.sliding_window.filter(|_| !self.full_attention.contains(&block))
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { heads, key_value_heads, head_width, .. } = *self;
        let fault = if self.layers == 0 {
            "the model has no blocks".into()
        } else if heads == 0 || heads.checked_rem(key_value_heads) != Some(0) {
            format!("{heads} attention heads do not share {key_value_heads} key heads evenly")
        } else if head_width == 0 || head_width % 2 != 0 {
            format!("RoPE cannot pair up the {head_width} features of a head")
        } else {
            return Ok(());
        };
        Err(invalid(fault))
    }
}

impl RopeScaling {
    /// The most tokens in a text, for a model that states `length` and was first trained on
    /// `original_length`. Most models with linear or YaRN scaling state the length before scaling.
    pub fn max_length(self, length: usize, original_length: usize) -> usize {
        match self {
            Self::Linear { factor } | Self::Yarn(Yarn { factor, .. }) => {
                length.max((original_length as f64 * factor) as usize)
            }
            Self::None | Self::Llama3 { .. } => length,
        }
    }

    pub(super) fn options<'a>(self) -> RotaryOptions<'a> {
        let scaled = |rope_type, factor| RotaryOptions::new().rope_type(rope_type).factor(factor);
        match self {
            Self::None => RotaryOptions::new(),
            Self::Linear { factor } => scaled(RopeType::Linear, factor),
            Self::Llama3 { factor, original_length, low_freq_factor, high_freq_factor } => {
                scaled(RopeType::Llama3, factor)
                    .original_max_position_embeddings(original_length)
                    .low_freq_factor(low_freq_factor)
                    .high_freq_factor(high_freq_factor)
            }
            Self::Yarn(yarn) => {
                let options = scaled(RopeType::Yarn, yarn.factor)
                    .original_max_position_embeddings(yarn.original_length)
                    .truncate(yarn.truncate);
                let options = yarn.beta_fast.map_or(options, |beta| options.beta_fast(beta));
                let options = yarn.beta_slow.map_or(options, |beta| options.beta_slow(beta));
                yarn.attention_factor.map_or(options, |factor| options.attention_factor(factor))
            }
        }
    }
}
