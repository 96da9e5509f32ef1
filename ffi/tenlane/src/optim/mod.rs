//! Optimisers and learning-rate schedules, with PyTorch's defaults and results.
//!
//! ```
//! # use tenlane::*;
//! # let ctx = Context::new()?;
//! let weight = Parameter::new(ctx.zeros(DType::F32, &[])?);
//! let mut optimizer = optim::Adam::new(&weight, 0.5);
//! let schedule = optim::Schedule::cosine(200, 0.0);
//! for step in 0..200 {
//!     optimizer.apply_schedule(&schedule, step)?;
//!     let tape = ctx.tape()?;
//!     let error = (&tape.parameter(&weight)? - 3.0)?;
//!     optimizer.step(&ctx, &tape.backward(&(&error * &error)?)?)?;
//! }
//! assert!((ctx.item::<f32>(&weight.view())? - 3.0).abs() < 1e-3);
//! # Ok::<(), Error>(())
//! ```

/// Declares `new`, and a setter for each of these fields.
macro_rules! plain_setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// PyTorch's defaults.
        pub fn new() -> Self {
            Self::default()
        }

        $(
            $(#[$doc])*
            pub fn $field(self, $field: $type) -> Self {
                Self { $field, ..self }
            }
        )*
    };
}

mod algorithms;
mod checkpoint;
mod optimizer;
mod plateau;
mod schedule;
mod sharing;

pub use algorithms::{
    Adam, AdamRule, AdamW, Algorithm, RmsProp, RmsPropRule, Sgd, SgdRule, SparseAdam,
};
pub use optimizer::Optimizer;
pub use plateau::Plateau;
pub use schedule::{OneCycleOptions, Schedule};

use crate::{Error, ErrorKind, Result};

/// Fails with an argument error unless `condition` holds.
fn require(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(ErrorKind::Argument, message.to_owned())) }
}
