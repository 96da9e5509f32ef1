//! The tape: recording a forward pass, and running its backward pass.

use std::fmt;
use std::rc::Rc;

use super::recording::{Open, Recording};
use crate::ffi::Owned;
use crate::value::Scope;
use crate::{Context, Gradients, Parameter, Result, TensorRef, Value, View, sys};

/// The record of one forward pass. Make a new one for each step.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let tape = ctx.tape()?;
/// let x = tape.watch(ctx.tensor(&[2], &[1.0f32, 3.0])?)?;
/// let gradients = tape.backward(&(&x * &x)?.sum_all()?)?;
/// assert_eq!(gradients[&x].as_slice::<f32>()?, [2.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// The tape saves the tensors that the backward pass will read, and writing one of them is an
/// error until then. It copies borrowed memory instead, so it may outlive any borrow but that of
/// its context. After the backward pass, or once the tape is dropped, its values are constants.
#[doc(alias("autograd", "GradientTape"))]
pub struct Tape<'c> {
    ctx: &'c Context,
    handle: Option<Owned<sys::tl_tape>>,
    recording: Rc<Recording>,
}

arguments! {
    |options: &sys::tl_backward_options| -> *const sys::tl_backward_options { options }
}

/// # Gradients
impl Context {
    /// An empty [`Tape`], which only this context can record on.
    pub fn tape(&self) -> Result<Tape<'_>> {
        let handle = create!(self, tl_tape_create())?;
        let recording = Recording::default();
        recording.tape.set(Some(Open(handle.0)));
        Ok(Tape { ctx: self, handle: Some(handle), recording: Rc::new(recording) })
    }
}

impl<'c> Tape<'c> {
    /// Puts `x`, of any dtype, on the tape without asking for its gradient. The parameters that it
    /// meets are watched. It takes what [`Context::value`] does.
    pub fn input<'a>(&self, x: impl Into<View<'a>>) -> Result<Value<'a>>
    where
        'c: 'a,
    {
        self.recording.open("input")?;
        Ok(self.scope().into_value(x))
    }

    /// Puts `x`, which is f32 or f64, on the tape and asks for its gradient. Look that up by the
    /// value that this returns.
    #[doc(alias = "requires_grad_")]
    pub fn watch<'a>(&self, x: impl Into<View<'a>>) -> Result<Value<'a>>
    where
        'c: 'a,
    {
        let tracked: View<'a> = self.recording.watch(self.ctx, &x.into(), None)?;
        Ok(self.scope().into_value(tracked))
    }

    /// A parameter as a value on the tape, for a formula with no input, such as a weight penalty.
    pub fn parameter(&self, parameter: &Parameter) -> Result<Value<'c>> {
        self.recording.open("parameter")?;
        let scope = self.scope();
        Ok(scope.value(parameter.in_scope(&scope)?))
    }

    /// The gradients of `loss`, which has one element. This finishes the tape. If it fails for lack
    /// of memory, calling it again goes on from there.
    pub fn backward(&self, loss: &Value<'_>) -> Result<Gradients> {
        self.run(loss, None, 0)
    }

    /// The gradients of the sum of `output * seed`: a vector-Jacobian product. `seed` has the shape
    /// and dtype of `output`.
    #[doc(alias = "vjp")]
    pub fn backward_with(&self, output: &Value<'_>, seed: &TensorRef) -> Result<Gradients> {
        self.run(output, Some(seed), 0)
    }

    /// As [`backward`](Self::backward), or with a seed [`backward_with`](Self::backward_with), but
    /// the tape keeps what it has saved and goes on recording. Each call gives only its own
    /// gradients.
    #[doc(alias = "retain_graph")]
    pub fn backward_and_retain(
        &self,
        output: &Value<'_>,
        seed: Option<&TensorRef>,
    ) -> Result<Gradients> {
        self.run(output, seed, sys::TL_BACKWARD_RETAIN)
    }

    fn run(&self, output: &TensorRef, seed: Option<&TensorRef>, flags: u32) -> Result<Gradients> {
        let (ctx, recording) = (self.ctx, &*self.recording);
        let tape = recording.open("backward")?;
        let options = sys::tl_backward_options { flags: flags.into(), ..Default::default() };
        recording.tape.set(None);
        let outcome = call!(ctx, tl_tape_backward(tape, output, seed, &options));
        if outcome.is_err() || flags & sys::TL_BACKWARD_RETAIN != 0 {
            recording.tape.set(Some(tape));
        }
        outcome.map_err(|error| recording.failure.take().unwrap_or(error))?;
        recording.take_gradients(ctx, tape)
    }

    fn scope(&self) -> Scope<'c> {
        Scope { ctx: self.ctx, tape: Some(self.recording.clone()) }
    }
}

impl Drop for Tape<'_> {
    fn drop(&mut self) {
        self.recording.tape.set(None);
        self.handle = None;
        self.recording.release();
    }
}

impl fmt::Debug for Tape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("is_recording", &self.recording.tape.get().is_some()).finish()
    }
}

impl TensorRef {
    /// Whether a tape is recording the operations on this tensor, so that gradients pass through.
    #[doc(alias = "requires_grad")]
    pub fn is_tracked(&self) -> bool {
        c!(tl_tensor_is_tracked(self))
    }
}

/// # Gradients
impl Value<'_> {
    /// The same elements, with no gradient passing through them. The value stays on its tape, so
    /// the parameters that it meets later are still watched.
    #[doc(alias("stop_gradient", "no_grad"))]
    pub fn detach(&self) -> Result<Self> {
        if !self.is_tracked() {
            return Ok(self.clone());
        }
        Ok(self.new_value(self.context().detach(&self.view)?))
    }
}
