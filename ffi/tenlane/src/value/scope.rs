//! Where a value's operations run: a context and, in training, a tape.

#[cfg(feature = "train")]
use std::rc::Rc;

use super::input::sealed::Source;
#[cfg(feature = "train")]
use crate::train::Recording;
use crate::{Context, Result, Value, View};

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(crate) ctx: &'a Context,
    /// Where parameters are watched, unless it has finished. The values themselves may be tracked or not.
    #[cfg(feature = "train")]
    pub(crate) tape: Option<Rc<Recording>>,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(ctx: &'a Context) -> Self {
        Self {
            ctx,
            #[cfg(feature = "train")]
            tape: None,
        }
    }

    pub(crate) fn value(&self, x: impl Into<View<'a>>) -> Value<'a> {
        self.clone().into_value(x)
    }

    pub(crate) fn into_value(self, x: impl Into<View<'a>>) -> Value<'a> {
        Value { view: x.into(), scope: self }
    }
}

impl<'a> Value<'a> {
    /// The scope of an operation on `self` and `others`: this context, and the one tape that any of
    /// them is on.
    #[cfg_attr(not(feature = "train"), expect(unused_variables))]
    pub(crate) fn scope_with(&self, others: &[&dyn Source]) -> Result<Scope<'a>> {
        Ok(Scope {
            ctx: self.scope.ctx,
            #[cfg(feature = "train")]
            tape: Recording::common_to(self, others)?,
        })
    }
}
