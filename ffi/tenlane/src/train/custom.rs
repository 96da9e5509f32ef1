//! Operations with a backward function of the user's.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::{Rc, Weak};
use std::{array, slice};

use super::recording::{Recording, new_handles};
use crate::cause::caught;
use crate::ffi::{Item, Owned, made};
use crate::value::sealed::Source;
use crate::{Context, Error, ErrorKind, Result, TensorRef, Value, View, sys};

/// What the backward function of [`Value::custom`] gets. None of it is tracked.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backward<'b> {
    /// The tensors that were saved for it.
    #[doc(alias = "saved_tensors")]
    pub saved: Vec<Value<'b>>,
    /// The gradient of each result, or `None` if the loss does not depend on that one.
    pub gradients: Vec<Option<Value<'b>>>,
    /// Whether each input needs a gradient.
    #[doc(alias = "needs_input_grad")]
    pub wanted: &'b [bool],
}

/// The gradient of each input of a user's operation, or `None` where there is none.
type InputGradients<'b, const I: usize> = Result<[Option<Value<'b>>; I]>;

impl<'a> Value<'a> {
    /// Makes `self` the result of an operation on `inputs` whose gradient `backward` computes, as
    /// `torch.autograd.Function` does. `backward` gets the gradient of the result and the `saved`
    /// tensors, and gives the gradient of each input. One that an input broadcasts to is summed
    /// down. If it fails or panics, [`Tape::backward`](crate::Tape::backward) returns that error.
    ///
    /// ```
    /// # use tenlane::*;
    /// /// Rounds, but passes the gradient straight through where `|x| <= 1`.
    /// fn quantise<'a>(x: &Value<'a>) -> Result<Value<'a>> {
    ///     x.detach()?.round()?.with_backward([x], &[x], |gradient, saved| {
    ///         Ok([Some(gradient.where_(&saved[0].abs()?.less_equal(1)?, 0)?)])
    ///     })
    /// }
    ///
    /// # let ctx = Context::new()?;
    /// let tape = ctx.tape()?;
    /// let x = tape.watch(ctx.tensor(&[2], &[0.7f32, 2.2])?)?;
    /// let gradients = tape.backward(&quantise(&x)?.sum_all()?)?;
    /// assert_eq!(gradients[&x].as_slice::<f32>()?, [1.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("Function", "custom_vjp"))]
    pub fn with_backward<const I: usize>(
        &self,
        inputs: [&Value<'_>; I],
        saved: &[&TensorRef],
        backward: impl for<'b> Fn(&Value<'b>, &[Value<'b>]) -> InputGradients<'b, I> + 'static,
    ) -> Result<Self> {
        let [result] = Self::custom([self], inputs, saved, move |step| match &step.gradients[0] {
            Some(gradient) => backward(gradient, &step.saved),
            None => Ok([const { None }; I]),
        })?;
        Ok(result)
    }

    /// [`with_backward`](Self::with_backward) for an operation with one or more `results`.
    pub fn custom<const R: usize, const I: usize, F>(
        results: [&Self; R],
        inputs: [&Value<'_>; I],
        saved: &[&TensorRef],
        backward: F,
    ) -> Result<[Self; R]>
    where
        F: for<'b> Fn(&Backward<'b>) -> InputGradients<'b, I> + 'static,
    {
        const { assert!(R > 0, "an operation needs a result") };
        let sources = results.iter().map(|x| x as &dyn Source);
        let sources = Vec::from_iter(sources.chain(inputs.iter().map(|x| x as &dyn Source)));
        let scope = results[0].scope_with(&sources)?;
        let Some(recording) = scope.tape.as_ref().filter(|tape| tape.is_recording()) else {
            return Ok(results.map(Self::clone));
        };
        let detached = results.iter().map(|result| result.detach()).collect::<Result<Vec<_>>>()?;
        let are_shared = saved.iter().map(|tensor| tensor.is_shared()).collect();
        let function = Function { backward, are_shared, recording: Rc::downgrade(recording) };
        let (function, saved) = (Rc::new(function), Item::list(saved));
        let options = sys::tl_custom_options {
            saved: saved.as_ptr(),
            saved_count: saved.len(),
            release: Some(Function::<F>::release),
            user: Rc::into_raw(function.clone()).cast_mut().cast(),
            ..Default::default()
        };
        recording.functions.borrow_mut().push(function);
        let from = inputs.map(|input| input.as_raw());
        let to: [_; R] = array::from_fn(|index| detached[index].as_raw());
        let (ctx, run) = (scope.ctx.as_raw(), Some(Function::<F>::run::<R, I> as _));
        let tracked = new_handles(scope.ctx, R, |out| {
            // SAFETY: each array has the length beside it, and C has a reference to the function.
            unsafe {
                sys::tl_tape_custom(ctx, from.as_ptr(), I, to.as_ptr(), R, run, &options, out)
            }
        });
        // SAFETY: C does not release its reference after a failure.
        let tracked = tracked.inspect_err(|_| unsafe { Function::<F>::release(options.user) })?;
        let mut tracked = tracked.into_iter();
        Ok(results.map(|x| scope.value(View::new(made(tracked.next().flatten()), x.is_shared()))))
    }
}

struct Function<F> {
    backward: F,
    /// Whether others may write each saved tensor.
    are_shared: Vec<bool>,
    recording: Weak<Recording>,
}

impl<F> Function<F> {
    /// Drops C's reference. The function's destructor is user code, which must not run inside C, so
    /// the recording holds the last one. If that has gone, because the inputs were tracked by
    /// another tape than the one that they were put on, the function is leaked.
    ///
    /// # Safety
    /// `user` is from `Rc::<Self>::into_raw`, and is released once, on its own thread.
    unsafe extern "C" fn release(user: *mut c_void) {
        // SAFETY: the caller's promise.
        let function = ManuallyDrop::new(unsafe { Rc::from_raw(user.cast::<Self>()) });
        if Rc::strong_count(&function) > 1 {
            drop(ManuallyDrop::into_inner(function));
        }
    }

    /// # Safety
    /// It is called as a `tl_backward_fn`, for the operation that `user`, a `Self`, was made for.
    unsafe extern "C" fn run<const R: usize, const I: usize>(
        user: *mut c_void,
        ctx: *mut sys::tl_context,
        saved: *const *const sys::tl_tensor,
        result_gradients: *const *const sys::tl_tensor,
        wanted: *const bool,
        out: *mut *mut sys::tl_tensor,
    ) -> sys::tl_status
    where
        F: for<'b> Fn(&Backward<'b>) -> InputGradients<'b, I>,
    {
        // SAFETY: the context is the tape's, on its own thread, and this copy is never dropped.
        let (this, ctx) =
            unsafe { (&*user.cast::<Self>(), ManuallyDrop::new(Context::from_raw(ctx))) };
        // SAFETY: the arrays have the operation's counts. The tensors last until this returns, and
        // nothing writes those that are not marked as shared. No value can leave the function.
        let step = unsafe {
            let value = |raw, shared| ctx.value(View::from_raw(raw).shared_if(shared));
            let saved = this.are_shared.iter().enumerate().map(|(i, &is)| value(*saved.add(i), is));
            let gradients = slice::from_raw_parts(result_gradients, R).iter();
            Backward {
                saved: saved.collect(),
                gradients: gradients.map(|&x| (!x.is_null()).then(|| value(x, false))).collect(),
                wanted: slice::from_raw_parts(wanted, I),
            }
        };
        let work = || {
            for (index, gradient) in (this.backward)(&step)?.iter().enumerate() {
                if let Some(gradient) = gradient.as_ref().filter(|_| step.wanted[index]) {
                    // SAFETY: `out` has a place for each input.
                    unsafe { *out.add(index) = hand_over(&ctx, gradient)?.into_raw() };
                }
            }
            Ok(())
        };
        let panicked = |text| Error::new(ErrorKind::WorkerFailed, format!("backward: {text}"));
        let Err(error) = caught(|| Ok(work())).map_err(panicked).and_then(|outcome| outcome) else {
            return sys::TL_OK;
        };
        let status = error.kind() as sys::tl_status;
        if let Some(recording) = this.recording.upgrade() {
            recording.failure.set(Some(error));
        }
        status
    }
}

/// A handle for the tape to keep. The next function may take a slice of it, so it is a copy if the
/// elements could be written by then: they are shared, or are a saved tensor's, which is read-only
/// here but is about to be released.
fn hand_over(ctx: &Context, gradient: &TensorRef) -> Result<Owned<sys::tl_tensor>> {
    match gradient.is_shared() || gradient.is_read_only() {
        true => create!(ctx, tl_contiguous(gradient)),
        false => create!(ctx, tl_tensor_alias(gradient)),
    }
}
