//! Classifiers and sentence encoders that come as ONNX files.

#[cfg(feature = "classify")]
mod classifier;
#[cfg(feature = "text")]
mod encoder;

#[cfg(feature = "classify")]
pub use classifier::ImageClassifier;
#[cfg(feature = "text")]
pub(crate) use encoder::{Encoded, Encoder};

use anyhow::{Context as _, Result};
use tenlane::{Context, Model, ModelOptions, Port, Tensor, TensorRef};

/// Loads a model whose inputs with defaults are all weights.
pub fn load(ctx: &Context, path: &std::path::Path) -> Result<Model> {
    Model::load_with(ctx, path, &ModelOptions::new().freeze_defaults(true))
        .with_context(|| format!("cannot load {path:?}"))
}

/// `x` in the dtype that `port` declares.
fn cast_for(ctx: &Context, port: &Port, x: &TensorRef) -> Result<Tensor> {
    Ok(ctx.cast(x, port.dtype.unwrap_or(x.dtype()))?)
}

/// A list of ports, for an error.
fn describe(ports: &[Port]) -> String {
    Vec::from_iter(ports.iter().map(|port| format!("`{port}`"))).join(", ")
}
