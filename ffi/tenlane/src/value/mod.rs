//! [`Value`]: a tensor that knows its context, so that formulas read from left to right.

#[macro_use]
mod input;
mod layers;
mod operations;
mod operators;
mod scope;
mod select;
mod signal;
#[cfg(feature = "train")]
mod training;
mod views;

use std::fmt;
use std::ops::Deref;

#[cfg(feature = "train")]
pub(crate) use input::sealed;
pub use input::{Input, OptionalInput, ValueOperand};
pub use layers::{Layer, RecurrentState};
pub(crate) use scope::Scope;

use crate::{Context, Element, Number, Result, Tensor, TensorRef, View};

/// A read-only tensor that is bound to a context, with operators and chained methods. A clone
/// shares the elements.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let x = ctx.value(ctx.tensor(&[2, 2], &[1.0f32, 3.0, 10.0, 14.0])?);
/// let centred = (&x - x.mean(&[-1], true))?;
/// let y = (0.5 * &centred + &x)?.relu()?.sum(&[0], false)?;
/// assert_eq!(y.as_slice::<f32>()?, [9.5, 18.5]);
/// # Ok::<(), Error>(())
/// ```
///
/// The methods have the names and arguments of [`Context`]'s, with the first tensor as `self`. A
/// further tensor is any [`Input`]. A value dereferences to [`TensorRef`], which has its shape and
/// dtype.
///
/// `+ - * /` and negation give a `Result`. The right side is any [`ValueOperand`]. If it is a
/// value, the left side may also be a `Result<Value>`, an `f64`, an `i32`, or a reference to a
/// tensor or parameter. Rust allows no operator between a `Result` and a number or another
/// `Result`, so put `?` on one of them.
///
/// With the `train` feature, a value can be on a tape, and so is then all that is computed from it.
/// `'a` is the borrow of the context, and of the elements if the value was made from a reference.
#[derive(Clone)]
#[doc(alias("Variable", "Var"))]
pub struct Value<'a> {
    pub(crate) view: View<'a>,
    pub(crate) scope: Scope<'a>,
}

/// # Values
impl Context {
    /// `x` as a [`Value`], with no copy: a [`Tensor`], a [`View`], or a reference to any tensor.
    pub fn value<'a>(&'a self, x: impl Into<View<'a>>) -> Value<'a> {
        Scope::new(self).value(x)
    }
}

impl<'a> Value<'a> {
    /// The context that runs this value's operations.
    pub fn context(&self) -> &'a Context {
        self.scope.ctx
    }

    /// As [`Context::value`], on the context and the tape of `self`. Use it inside a model for a
    /// tensor that a module will read, such as the positions for an embedding.
    #[doc(alias = "new_tensor")]
    pub fn new_value(&self, x: impl Into<View<'a>>) -> Self {
        self.scope.for_constant().into_value(x)
    }

    /// The elements, under the conditions of [`View::as_slice`]. A view of a parameter counts as
    /// shared.
    pub fn as_slice<T: Number>(&self) -> Result<&[T]> {
        self.view.as_slice()
    }

    /// [`Context::to_vec`]: a copy of the elements, in row-major order.
    #[doc(alias = "tolist")]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.context().to_vec(self)
    }

    /// [`Context::item`]: the one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.context().item(self)
    }

    /// A contiguous copy that borrows nothing and is not tracked.
    pub fn to_tensor(&self) -> Result<Tensor> {
        #[cfg(feature = "train")]
        if self.is_tracked() {
            return self.detach()?.to_tensor();
        }
        self.context().contiguous(self)
    }
}

impl Deref for Value<'_> {
    type Target = TensorRef;
    fn deref(&self) -> &TensorRef {
        &self.view
    }
}

impl AsRef<TensorRef> for Value<'_> {
    fn as_ref(&self) -> &TensorRef {
        self
    }
}

impl<'a> From<Value<'a>> for View<'a> {
    fn from(value: Value<'a>) -> Self {
        value.view
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.view, f)
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.view, f)
    }
}
