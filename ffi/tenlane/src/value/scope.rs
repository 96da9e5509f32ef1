//! Where a value's operations run: a context and, in training, a tape.

#[cfg(feature = "train")]
use std::rc::Rc;

use super::input::sealed::Source;
#[cfg(feature = "train")]
use crate::train::{Recording, unwatched_parameter};
use crate::{Context, Result, Value, View};

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(crate) ctx: &'a Context,
    /// Where parameters are watched, unless it has finished. The values themselves may be tracked or not.
    #[cfg(feature = "train")]
    pub(crate) tape: Option<Rc<Recording>>,
    /// Whether the value depends on a parameter that is not frozen, and that no tape watched.
    #[cfg(feature = "train")]
    pub(crate) has_unwatched_parameter: bool,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(ctx: &'a Context) -> Self {
        Self {
            ctx,
            #[cfg(feature = "train")]
            tape: None,
            #[cfg(feature = "train")]
            has_unwatched_parameter: false,
        }
    }

    /// Whether the gradient of `x`, a value in this scope, would not reach a parameter behind it.
    #[cfg(feature = "train")]
    pub(crate) fn loses_gradient(&self, x: &crate::TensorRef) -> bool {
        self.has_unwatched_parameter && x.dtype().is_floating()
    }

    /// The same context and tape, for a value that depends on no parameter.
    pub(crate) fn for_constant(&self) -> Self {
        Self {
            #[cfg(feature = "train")]
            has_unwatched_parameter: false,
            ..self.clone()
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
    #[cfg(feature = "train")]
    pub(crate) fn scope_with(&self, others: &[&dyn Source]) -> Result<Scope<'a>> {
        let tape = Recording::common_to(self, others)?;
        let mut values = others.iter().filter_map(|other| other.origin()).chain(self.origin());
        let inherits = values.any(|(x, scope)| scope.is_some_and(|it| it.loses_gradient(x)));
        if inherits && tape.as_ref().is_some_and(|tape| tape.is_recording()) {
            return Err(unwatched_parameter());
        }
        let meets = tape.is_none() && others.iter().any(|other| other.is_trainable());
        Ok(Scope { ctx: self.scope.ctx, tape, has_unwatched_parameter: inherits || meets })
    }

    #[cfg(not(feature = "train"))]
    pub(crate) fn scope_with(&self, _: &[&dyn Source]) -> Result<Scope<'a>> {
        Ok(self.scope.clone())
    }
}
