//! The text models together with their tokenizers, as their configs describe them.

mod embedder;
mod generation;
mod generator;
mod modules;
mod tokenizer;

pub use embedder::Embedder;
pub use generation::Sampling;
pub use generator::Generator;
pub use modules::Role;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tenlane::Activation;

use crate::config::Others;

const CONFIG: &str = "config.json";

/// An activation, by its names in transformers.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ActivationName {
    #[serde(alias = "gelu_python")]
    Gelu,
    #[serde(alias = "gelu_fast", alias = "gelu_pytorch_tanh")]
    GeluNew,
    Relu,
    #[serde(alias = "swish")]
    Silu,
}

impl From<ActivationName> for Activation {
    fn from(name: ActivationName) -> Self {
        match name {
            ActivationName::Gelu => Self::Gelu,
            ActivationName::GeluNew => Self::GeluTanh,
            ActivationName::Relu => Self::Relu,
            ActivationName::Silu => Self::Silu,
        }
    }
}

/// Rejects another architecture, and the keys that modify any model of transformers.
fn require_plain(others: &Others, model_type: &str) -> Result<()> {
    others.require(CONFIG, &json!({"model_type": model_type}))?;
    others.require(
        CONFIG,
        &json!({"auto_map": null, "pruned_heads": null, "quantization_config": null}),
    )
}
