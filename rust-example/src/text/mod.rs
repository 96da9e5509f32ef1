//! The text models together with their tokenizers, as their configs describe them.

mod activation;
mod architecture;
mod bert_config;
mod chat;
mod classifier;
mod decoder;
mod embedder;
mod generation;
pub mod gguf;
mod llama_config;
mod modules;
mod prompter;
mod remote;
mod sentences;
mod tokenizer;
mod transcript;
mod vocabulary;

pub use architecture::Architecture;
pub use classifier::Classifier;
pub use decoder::{Decoder, Task};
pub use embedder::Embedder;
pub use generation::Sampling;
pub use modules::Role;
pub use prompter::Prompter;
pub use transcript::Transcript;
pub use vocabulary::Vocabulary;

use anyhow::Result;
use serde_json::json;

use self::activation::ActivationName;
use crate::config::Others;

const CONFIG: &str = "config.json";

/// Rejects the keys that modify any model of transformers.
fn require_plain(others: &Others) -> Result<()> {
    others.require(
        CONFIG,
        &json!({"auto_map": null, "pruned_heads": null, "quantization_config": null}),
    )
}
