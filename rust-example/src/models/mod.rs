//! The models, one to a module. Each is built from [`Weights`], never changes afterwards, and may be
//! run by any number of threads at once. They use no crate but Tenlane, so the folder can be copied
//! into any program.

pub mod digits;
mod format;
mod fused;
pub mod gpt2;
pub mod llama;
pub mod minilm;
pub mod mobilenet;
mod norms;
pub mod resnet;
pub mod silero;
mod weights;

use format::Dense;
pub use format::Format;
use fused::{Gated, Joined};
use norms::{LayerNorm, RmsNorm};
use tenlane::{Error, ErrorKind, Result, Tensor};
pub use weights::Weights;

/// The most tokens that a decoder reads at once, which bounds the memory of a long prompt.
const CHUNK: usize = 512;

/// Has `read` read `tokens` a chunk at a time, each from its position after the `length` in a KV
/// cache, and gives its last result. `length` grows only if all succeed.
fn chunks(
    tokens: &[i64],
    length: &mut usize,
    mut read: impl FnMut(&[i64], usize) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut last = None;
    for (index, chunk) in tokens.chunks(CHUNK).enumerate() {
        last = Some(read(chunk, *length + index * CHUNK)?);
    }
    *length += tokens.len();
    last.ok_or_else(|| Error::new(ErrorKind::Argument, "there are no tokens to read"))
}
