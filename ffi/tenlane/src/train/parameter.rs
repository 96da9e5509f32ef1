//! The tensors that training changes.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::elements::Elements;
use crate::ffi::Owned;
use crate::value::{Scope, sealed};
use crate::{Context, DType, Input, Result, SharedTensor, Tensor, Value, View, ViewMut};

/// A tensor that an optimiser updates in place: `torch.nn.Parameter`. As the argument of a
/// [`Value`]'s method or operator, it is watched on that value's tape, if there is one.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let scale = Parameter::new(ctx.tensor(&[2], &[1.0f32, 2.0])?);
/// let tape = ctx.tape()?;
/// let x = tape.input(ctx.tensor(&[2], &[3.0f32, 4.0])?)?;
/// let gradients = tape.backward(&(x * &scale)?.sum_all()?)?;
/// ctx.subtract_assign(&mut scale.view_mut(), &gradients[&scale])?;
/// assert_eq!(ctx.to_vec::<f32>(&scale.view())?, [-2.0, -2.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// A clone is the same parameter, which is how weights are tied, and `==` compares identity.
///
/// Any holder may write the elements, so they follow the rules of a [`SharedTensor`]: they are
/// never a slice, a view of them sees later steps, and reading them while another thread steps
/// gives unspecified values.
#[derive(Clone)]
#[doc(alias = "requires_grad")]
pub struct Parameter(Arc<State>);

struct State {
    elements: Elements,
    /// It guards no other memory, so accesses are relaxed.
    is_frozen: AtomicBool,
}

impl Parameter {
    /// A parameter that starts as `tensor`. To be trained it must be f32 or f64.
    pub fn new(tensor: Tensor) -> Self {
        // SAFETY: the tensor has given up its handle.
        Self::wrap(Elements::private(unsafe { Owned::from_raw(tensor.into_raw()) }))
    }

    /// A parameter whose elements are those of `tensor`, with no copy.
    pub fn from_shared(ctx: &Context, tensor: &SharedTensor) -> Result<Self> {
        tensor.alias(ctx).map(Elements::shared).map(Self::wrap)
    }

    fn wrap(elements: Elements) -> Self {
        Self(Arc::new(State { elements, is_frozen: false.into() }))
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.elements.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.elements.dtype
    }

    /// The elements, for reading. No gradient passes through the view.
    #[doc(alias = "data")]
    pub fn view(&self) -> View<'_> {
        match self.0.elements.current() {
            Cow::Borrowed(elements) => elements.view(),
            Cow::Owned(elements) => elements,
        }
    }

    /// The elements, as a destination. Writing them fails while a tape has them saved.
    pub fn view_mut(&self) -> ViewMut<'_> {
        self.view().into_mut_shared()
    }

    /// The parameter as a value on the context and tape of `x`, to start a chain of methods.
    pub fn on<'a>(&self, x: &Value<'a>) -> Result<Value<'a>> {
        let scope = x.scope_with(&[self])?;
        Ok(scope.value(self.in_scope(&scope)?))
    }

    /// Whether tapes treat the parameter as a constant: see [`Module::freeze`](crate::Module::freeze).
    pub fn is_frozen(&self) -> bool {
        self.0.is_frozen.load(Relaxed)
    }

    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        self.0.is_frozen.store(is_frozen, Relaxed);
    }

    /// Whether the elements are in named shared memory.
    pub(crate) fn has_moved(&self) -> bool {
        self.0.elements.have_moved()
    }

    /// Takes `shared` as its elements from now on, unless it [has moved](Self::has_moved).
    pub(crate) fn move_to(&self, shared: &View<'static>) -> bool {
        self.0.elements.move_to(shared)
    }

    /// An address that only its clones have.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn in_scope(&self, scope: &Scope<'_>) -> Result<View<'static>> {
        match &scope.tape {
            Some(tape) if !self.is_frozen() => tape.watch_parameter(scope.ctx, self),
            _ => Ok(self.0.elements.current().into_owned()),
        }
    }
}

impl Input for Parameter {}
impl sealed::Source for Parameter {
    fn is_trainable(&self) -> bool {
        !self.is_frozen()
    }
}

impl sealed::Input for Parameter {
    fn resolve(&self, scope: &Scope<'_>) -> Result<View<'_>> {
        // Inference borrows the handle, so that threads do not contend for its reference count.
        if scope.tape.is_some() { self.in_scope(scope) } else { Ok(self.view()) }
    }
}

impl PartialEq for Parameter {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Parameter {}

impl Hash for Parameter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frozen = if self.is_frozen() { ", frozen" } else { "" };
        write!(f, "Parameter({:?}, {}{frozen})", self.shape(), self.dtype())
    }
}
