//! Fast CPU tensor kernels and named shared memory, with no hidden global state.
//!
//! ```
//! use tenlane::{DType, Runtime, assert_close};
//!
//! let ctx = Runtime::new()?.context().threads(2).seed(7).build()?;
//! let logits = ctx.random_normal(DType::F32, &[4, 10], 0.0, 1.0)?;
//! let probabilities = ctx.softmax(&logits, -1)?;
//! assert_close!(ctx.sum(&probabilities, &[-1], false)?, ctx.full(DType::F32, &[4], 1)?);
//! # Ok::<(), tenlane::Error>(())
//! ```
//!
//! | to | start at |
//! |---|---|
//! | set up threads, CPUs, seeds and memory | [`Runtime`], [`ContextBuilder`] |
//! | compute | [`Context`], whose methods are the operations |
//! | write formulas with operators and chained methods | [`Value`] |
//! | run layers | [`Linear`], [`Conv`], [`Lstm`], [`Gru`] |
//! | train, with the `train` feature | `Tape`, `Parameter`, `Module`, `nn`, `Checkpoint` |
//! | run ONNX files, with the `onnx` feature | `Model` |
//! | own, borrow and view elements | [`TensorRef`], [`Viewable`] |
//! | load and share weights | [`Bundle`], [`Context::load_bundle`], [`Context::share_bundle`], [`BundleBuilder`] |
//! | share memory by name | [`SharedTensor`], [`WritableBundle`], [`Atomic`], [`Mutex`], [`Queue`], [`Board`] |
//! | all-reduce, broadcast and all-gather among processes | [`Group`] |
//! | end or await a wait | [`Cancellation`], [`Queue::pop_async`], [`Board::newer_than_async`], [`Epoch::next_async`] |
//! | run processes | [`worker`], [`Loader`] |
//!
//! An operation `op` returns a new tensor. `op_into` writes to a destination, which must have the
//! right shape and dtype, and `op_assign` writes over the first operand. Shapes, defaults and
//! results are PyTorch's. Operands share a dtype, and a negative axis counts from the end.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Tenlane runs on 64-bit Linux");

#[macro_use]
mod ffi;
#[macro_use]
mod ops;

mod bundle;
mod cause;
mod context;
mod dtype;
mod error;
mod files;
mod layers;
pub mod limits;
mod lockless;
mod metadata;
#[cfg(feature = "onnx")]
mod model;
#[cfg(feature = "train")]
pub mod nn;
#[cfg(feature = "train")]
pub mod optim;
mod profile;
mod runtime;
mod shared;
mod tensor;
#[cfg(feature = "train")]
mod train;
mod value;
pub mod worker;

pub use bundle::*;
pub use context::*;
pub use dtype::*;
pub use error::*;
pub use files::*;
pub use layers::*;
pub use metadata::*;
#[cfg(feature = "onnx")]
pub use model::*;
#[cfg(feature = "train")]
pub use nn::Module;
pub use ops::*;
pub use profile::*;
pub use runtime::*;
pub use shared::*;
/// The C API.
pub use tenlane_sys as sys;
pub use tensor::*;
#[cfg(feature = "train")]
pub use train::*;
pub use value::*;

/// The version of the C library, such as `1.0.0`.
pub fn version() -> &'static str {
    // SAFETY: the text is static.
    unsafe { ffi::rust_text(sys::tl_version()) }.unwrap_or_default()
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../front-page.md")]
struct FrontPage;

#[cfg(doctest)]
#[doc = include_str!("../getting-started.md")]
struct GettingStarted;

#[cfg(doctest)]
#[doc = include_str!("../datasets.md")]
struct Datasets;

#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../onnx.md")]
struct Onnx;

#[cfg(all(doctest, feature = "train"))]
#[doc = include_str!("../optimisers.md")]
struct Optimisers;

#[cfg(all(doctest, feature = "train"))]
#[doc = include_str!("../training.md")]
struct Training;
