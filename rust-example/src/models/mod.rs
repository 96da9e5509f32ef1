//! The models, one to a file. Each is built from [`Weights`], never changes afterwards, and may be
//! run by any number of threads at once.

pub mod digits;
pub mod gpt2;
pub mod minilm;
pub mod mobilenet;
pub mod resnet;
pub mod silero;
mod weights;

use weights::LayerNorm;
pub use weights::Weights;
