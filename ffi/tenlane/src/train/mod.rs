//! Automatic differentiation: the tape, what it watches, and the gradients that it gives.

pub(crate) mod checkpoint;
mod custom;
mod elements;
mod gradients;
mod parameter;
mod recording;
mod sparse;
mod tape;

pub use checkpoint::Checkpoint;
pub use custom::Backward;
pub use gradients::{Gradients, Watched};
pub use parameter::Parameter;
pub(crate) use recording::{Recording, unwatched_parameter};
pub(crate) use sparse::Gradient;
pub use tape::Tape;
