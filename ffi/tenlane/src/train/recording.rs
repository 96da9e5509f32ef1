//! What a tape shares with the values that are on it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ptr::NonNull;
use std::rc::Rc;

use super::gradients::Key;
use super::sparse::Gradient;
use crate::ffi::Owned;
use crate::value::sealed::Source;
use crate::{Context, Error, ErrorKind, Gradients, Parameter, Result, Tensor, TensorRef};
use crate::{Value, View, sys};

handles!(tl_tape => tl_tape_destroy);

/// A C tape that a [`Tape`](crate::Tape) owns, and that no backward pass is using.
#[derive(Clone, Copy)]
pub(super) struct Open(pub(super) NonNull<sys::tl_tape>);

arguments! {
    |tape: Open| -> *mut sys::tl_tape { tape.0.as_ptr() }
}

#[derive(Clone, Copy, Default)]
pub(super) enum Phase {
    /// No user's code may run between reading the tape from here and using it.
    Recording(Open),
    /// A backward pass failed part of the way, and C has stopped recording until it goes on.
    Interrupted,
    /// The pass for this output and these flags is complete, but taking its gradients failed.
    Untaken(*const sys::tl_tensor, u32),
    /// The backward pass is running or has run, or the tape is dropped.
    #[default]
    Finished,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub(super) phase: Cell<Phase>,
    variables: RefCell<Variables>,
    /// The users' backward functions, which are dropped after the C tape.
    pub(super) functions: RefCell<Vec<Rc<dyn Any>>>,
    /// The error of the one that has just failed, of which C passes on only the status.
    pub(super) failure: Cell<Option<Error>>,
}

#[derive(Default)]
struct Variables {
    /// In the order of watching, with their tracked handles. Only a parameter's elements may be
    /// read through these: another's may have been borrowed.
    all: Vec<(Option<Parameter>, View<'static>)>,
    position_of: HashMap<Parameter, usize>,
    first_elements: HashSet<*const u8>,
}

impl Recording {
    /// The open tape that any of these is on, or else a finished one, so that a parameter that
    /// meets the result is refused and does not silently go without a gradient.
    pub(crate) fn common_to(first: &Value<'_>, others: &[&dyn Source]) -> Result<Option<Rc<Self>>> {
        let sources = || [first as &dyn Source].into_iter().chain(others.iter().copied());
        let (mut open, mut finished) = (None, None);
        for tape in sources().filter_map(|source| source.origin()?.1?.tape.as_ref()) {
            if matches!(tape.phase.get(), Phase::Finished) {
                finished = Some(tape);
                continue;
            }
            tape.open("an operation on a value")?;
            if !Rc::ptr_eq(open.get_or_insert(tape), tape) {
                return refuse("the values are on two different tapes".into());
            }
        }
        if open.is_none() && sources().filter_map(Source::origin).any(|(x, _)| x.is_tracked()) {
            let cause = "a tensor is tracked, but no value is on its tape: pass it to Tape::input";
            return refuse(cause.into());
        }
        Ok(open.or(finished).cloned())
    }

    pub(crate) fn is_recording(&self) -> bool {
        matches!(self.phase.get(), Phase::Recording(_))
    }

    pub(super) fn open(&self, call: &str) -> Result<Open> {
        let cause = match self.phase.get() {
            Phase::Recording(tape) => return Ok(tape),
            Phase::Finished => "the tape has already run its backward pass; make one for each step",
            _ => "the tape's backward pass failed, and must first be called again as it was",
        };
        refuse(format!("{call}: {cause}"))
    }

    /// A tracked handle on `x` that has a gradient of its own. It lasts only as long as `x`'s
    /// elements do.
    pub(super) fn watch(
        &self,
        ctx: &Context,
        x: &TensorRef,
        parameter: Option<&Parameter>,
    ) -> Result<View<'static>> {
        let (tape, variables) = (self.open("watch")?, &mut *self.variables.borrow_mut());
        // C would give two views of the same elements one gradient, and would read shared memory in
        // place, which is right only for a parameter.
        let needs_copy =
            variables.first_elements.contains(&x.as_ptr()) || parameter.is_none() && x.is_shared();
        let copy = needs_copy.then(|| ctx.cast(x, x.dtype())).transpose()?;
        let x = copy.as_deref().unwrap_or(x);
        let tracked = View::new(create!(ctx, tl_tape_watch(tape, x))?, x.is_shared());
        variables.first_elements.insert(x.as_ptr());
        variables.position_of.extend(parameter.map(|key| (key.clone(), variables.all.len())));
        variables.all.push((parameter.cloned(), tracked.clone()));
        Ok(tracked)
    }

    pub(super) fn watch_parameter(
        &self,
        ctx: &Context,
        parameter: &Parameter,
    ) -> Result<View<'static>> {
        if !self.is_recording() {
            let cause = "a parameter met a value of a finished tape, and would get no gradient";
            let remedy = "pass the value to Tape::input, or to Context::value for inference";
            return refuse(format!("{cause}: {remedy}"));
        }
        let variables = self.variables.borrow();
        if let Some(&position) = variables.position_of.get(parameter) {
            return Ok(variables.all[position].1.clone());
        }
        drop(variables);
        self.watch(ctx, &parameter.view(), Some(parameter))
    }

    /// Takes every gradient out of the C tape.
    pub(super) fn take_gradients(&self, ctx: &Context, tape: Open) -> Result<Gradients> {
        let all = &self.variables.borrow().all;
        let handles = Vec::from_iter(all.iter().map(|(_, tracked)| tracked.as_raw()));
        let mut gradients = new_handles(ctx, 2 * all.len(), |out| {
            // SAFETY: the tape and the handles are live, and each half of `out` has room for as many.
            unsafe {
                let (ctx, tape, count) = (ctx.as_raw(), tape.0.as_ptr(), handles.len());
                sys::tl_tape_sparse_gradients(
                    ctx,
                    tape,
                    handles.as_ptr(),
                    count,
                    out.add(count),
                    out,
                )
            }
        })?;
        let (values, indices) = gradients.split_at_mut(all.len());
        let mut found = Gradients::with_capacity(all.len());
        for (((parameter, tracked), values), indices) in all.iter().zip(values).zip(indices) {
            let key =
                parameter.clone().map_or_else(|| Key::Value(tracked.identity()), Key::Parameter);
            let [values, indices] = [values, indices].map(|handle| handle.take().map(Tensor::new));
            *found.place(key) = values.map(|values| Gradient { values, indices });
        }
        Ok(found)
    }

    /// Lets go of what only the C tape needed, which the values on it would otherwise keep alive.
    pub(super) fn release(&self) {
        drop((self.variables.take(), self.functions.take()));
    }
}

/// The error for a value whose gradient would not reach the parameters that it was computed from.
#[cold]
pub(crate) fn unwatched_parameter() -> Error {
    let cause = "a value was computed on no tape, so its parameters would get no gradient";
    let remedy = "make the model's input with Tape::input and not Context::value, or else detach \
                  the value or freeze the parameters";
    Error::new(ErrorKind::Argument, format!("{cause}: {remedy}"))
}

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

/// Makes a C call that stores `count` new handles, or nulls, through its argument.
pub(super) fn new_handles(
    ctx: &Context,
    count: usize,
    call: impl FnOnce(*mut *mut sys::tl_tensor) -> sys::tl_status,
) -> Result<Vec<Option<Owned<sys::tl_tensor>>>> {
    // An optional handle is laid out as a pointer.
    let mut handles = Vec::from_iter((0..count).map(|_| None));
    ctx.check(call(handles.as_mut_ptr().cast())).map(|()| handles)
}
