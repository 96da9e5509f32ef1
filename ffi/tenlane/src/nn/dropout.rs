//! The dropout module.

use super::{Mode, check_probability};
use crate::{Result, Value};

/// `torch.nn.Dropout`: [`Value::dropout`] in training mode, and the identity in evaluation mode.
#[derive(Debug)]
pub struct Dropout {
    probability: f64,
    mode: Mode,
}

crate::impl_module!(Dropout { probability: _, mode });
layers!(Dropout);

impl Dropout {
    /// A module that zeroes each element with this probability. One outside 0 to 1 is an error of
    /// [`forward`](Self::forward).
    pub fn new(probability: f64) -> Self {
        Self { probability, mode: Mode::default() }
    }

    /// Applies the module, with a mask from the generator of `x`'s context.
    pub fn forward<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        check_probability("Dropout", self.probability)?;
        match self.rate() {
            0.0 => Ok(x.clone()),
            rate => x.dropout(rate),
        }
    }

    /// The probability in the current mode.
    pub(super) fn rate(&self) -> f64 {
        if self.mode.is_training() { self.probability } else { 0.0 }
    }
}
