//! Serde's view of the models' settings, which go to worker processes. The models themselves depend
//! on nothing but Tenlane.

use serde::{Deserialize, Serialize};
use tenlane::Activation;

use super::activation;
use crate::models::{gpt2, llama};

#[derive(Deserialize, Serialize)]
#[serde(remote = "gpt2::Settings")]
pub(super) struct Gpt2 {
    heads: Option<usize>,
    layers: Option<usize>,
    #[serde(with = "activation")]
    activation: Activation,
    eps: f64,
    is_tied: bool,
    scales_by_width: bool,
    scales_by_depth: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "llama::Settings")]
pub(super) struct Llama {
    layers: usize,
    heads: usize,
    key_value_heads: usize,
    head_width: usize,
    max_length: usize,
    #[serde(with = "activation")]
    activation: Activation,
    eps: f64,
    is_tied: bool,
    rope_base: f64,
    #[serde(with = "RopeScaling")]
    rope_scaling: llama::RopeScaling,
    is_interleaved: bool,
    sliding_window: Option<usize>,
    full_attention: Vec<usize>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "llama::RopeScaling")]
enum RopeScaling {
    None,
    Linear { factor: f64 },
    Llama3 { factor: f64, original_length: usize, low_freq_factor: f64, high_freq_factor: f64 },
    Yarn(#[serde(with = "Yarn")] llama::Yarn),
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "llama::Yarn")]
struct Yarn {
    factor: f64,
    original_length: usize,
    attention_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: bool,
}
