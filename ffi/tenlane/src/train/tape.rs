//! The tape: recording a forward pass, and running its backward pass.

use std::fmt;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::recording::{Open, Phase, Recording, unwatched_parameter};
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
/// Before one meets a parameter again, pass it to [`input`](Self::input) or [`Context::value`].
#[doc(alias("autograd", "GradientTape"))]
pub struct Tape<'c> {
    ctx: &'c Context,
    /// It is destroyed before the recording lets go of the users' functions.
    handle: ManuallyDrop<Owned<sys::tl_tape>>,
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
        recording.phase.set(Phase::Recording(Open(handle.0)));
        Ok(Tape { ctx: self, handle: ManuallyDrop::new(handle), recording: Rc::new(recording) })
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

    /// The gradients of `loss`, which has one element. This finishes the tape.
    ///
    /// If the pass fails part of the way, for lack of memory or in a function of the user's, the
    /// same call goes on from there, with the first call's seed. Until then, any other use of the
    /// tape or operation on its values is an error.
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

    fn run(&self, output: &Value<'_>, seed: Option<&TensorRef>, flags: u32) -> Result<Gradients> {
        if output.scope.loses_gradient(output) {
            return Err(unwatched_parameter());
        }
        let (recording, tape) = (&*self.recording, Open(self.handle.0));
        match recording.phase.get() {
            Phase::Untaken(done, with) if (done, with) == (output.as_raw(), flags) => {}
            Phase::Interrupted => self.pass(output, seed, flags)?,
            _ => recording.open("backward").and_then(|_| self.pass(output, seed, flags))?,
        }
        recording.phase.set(Phase::Untaken(output.as_raw(), flags));
        let gradients = recording.take_gradients(self.ctx, tape)?;
        let retains = flags & sys::TL_BACKWARD_RETAIN != 0;
        recording.phase.set(if retains { Phase::Recording(tape) } else { Phase::Finished });
        Ok(gradients)
    }

    fn pass(&self, output: &TensorRef, seed: Option<&TensorRef>, flags: u32) -> Result<()> {
        let options = sys::tl_backward_options { flags: flags.into(), ..Default::default() };
        let (before, was_tracked) = (self.recording.phase.take(), output.is_tracked());
        let tape = Open(self.handle.0);
        call!(self.ctx, tl_tape_backward(tape, output, seed, &options)).map_err(|error| {
            // C stops tracking once it has accepted the arguments.
            let has_begun = was_tracked && !output.is_tracked();
            self.recording.phase.set(if has_begun { Phase::Interrupted } else { before });
            self.recording.failure.take().unwrap_or(error)
        })
    }

    fn scope(&self) -> Scope<'c> {
        Scope { tape: Some(self.recording.clone()), ..Scope::new(self.ctx) }
    }
}

impl Drop for Tape<'_> {
    fn drop(&mut self) {
        self.recording.phase.set(Phase::Finished);
        // SAFETY: nothing uses the handle from here on.
        unsafe { ManuallyDrop::drop(&mut self.handle) };
        self.recording.release();
    }
}

impl fmt::Debug for Tape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("is_recording", &self.recording.is_recording()).finish()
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
    ///
    /// A value that was computed from a parameter on no tape, such as a target network's output,
    /// must be detached before it meets a value that is on one.
    #[doc(alias("stop_gradient", "no_grad"))]
    pub fn detach(&self) -> Result<Self> {
        if !self.is_tracked() {
            return Ok(self.new_value(self.clone()));
        }
        Ok(self.new_value(self.context().detach(&self.view)?))
    }
}
