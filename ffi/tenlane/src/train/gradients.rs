//! The result of a backward pass.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Index;
use std::sync::Weak;

use super::sparse::Gradient;
use crate::ffi::Owned;
use crate::{Context, Error, ErrorKind, Module, Parameter, Result, Tensor, TensorRef, Value, sys};

/// The gradient of each parameter and watched value that a loss depends on. It borrows nothing, and
/// can be sent to another thread.
///
/// `gradients[&x]` is [`get`](Self::get) with a panic in place of `None`.
#[derive(Default)]
#[doc(alias = "grad")]
pub struct Gradients {
    /// In the order of watching, which is the order of every sum over them.
    entries: Vec<(Key, Option<Gradient>)>,
    position_of: HashMap<usize, usize>,
}

/// What a gradient belongs to. It keeps its address from being reused.
pub(super) enum Key {
    Parameter(Parameter),
    Value(Weak<Owned<sys::tl_tensor>>),
}

/// What has a gradient: a [`Parameter`], or a [`Value`] from [`Tape::watch`](crate::Tape::watch) or
/// a clone of it.
#[expect(private_bounds, reason = "sealed")]
pub trait Watched: Identified {}

pub(crate) trait Identified {
    /// An address that only its clones have.
    fn identity(&self) -> usize;
}

impl Watched for Parameter {}
impl Identified for Parameter {
    fn identity(&self) -> usize {
        self.address()
    }
}

impl Watched for Value<'_> {}
impl Identified for Value<'_> {
    fn identity(&self) -> usize {
        self.view.identity().as_ptr().addr()
    }
}

impl Identified for Key {
    fn identity(&self) -> usize {
        match self {
            Self::Parameter(parameter) => parameter.identity(),
            Self::Value(tracked) => tracked.as_ptr().addr(),
        }
    }
}

impl Gradients {
    /// No gradients, to [`accumulate`](Self::accumulate) into.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with_capacity(count: usize) -> Self {
        Self { entries: Vec::with_capacity(count), position_of: HashMap::with_capacity(count) }
    }

    pub(super) fn place(&mut self, key: Key) -> &mut Option<Gradient> {
        let position = *self.position_of.entry(key.identity()).or_insert_with(|| {
            self.entries.push((key, None));
            self.entries.len() - 1
        });
        &mut self.entries[position].1
    }

    pub(crate) fn slot(&mut self, parameter: &Parameter) -> &mut Option<Gradient> {
        self.place(Key::Parameter(parameter.clone()))
    }

    pub(crate) fn find(&self, x: &impl Watched) -> Option<&Gradient> {
        self.entries[*self.position_of.get(&x.identity())?].1.as_ref()
    }

    fn find_mut(&mut self, x: &impl Watched) -> Option<&mut Option<Gradient>> {
        Some(&mut self.entries[*self.position_of.get(&x.identity())?].1)
    }

    /// The dense gradient of `x`. There is none if the loss does not depend on `x`, or `x` is frozen
    /// or was not watched, or its gradient is [`sparse`](Self::sparse).
    pub fn get(&self, x: &impl Watched) -> Option<&Tensor> {
        Some(&self.find(x).filter(|gradient| gradient.is_dense())?.values)
    }

    /// The dense gradient of `x`, for writing.
    pub fn get_mut(&mut self, x: &impl Watched) -> Option<&mut TensorRef> {
        Some(&mut self.find_mut(x)?.as_mut().filter(|gradient| gradient.is_dense())?.values)
    }

    /// Removes the dense gradient of `x`, and returns it.
    pub fn take(&mut self, x: &impl Watched) -> Option<Tensor> {
        Some(self.find_mut(x)?.take_if(|gradient| gradient.is_dense())?.values)
    }

    /// Sets the gradient of a parameter, whose shape and dtype it must have.
    pub fn insert(&mut self, parameter: &Parameter, gradient: Tensor) -> Result<()> {
        let (dtype, shape) = (gradient.dtype(), gradient.shape());
        if (dtype, shape) != (parameter.dtype(), parameter.shape()) {
            let kind = if dtype == parameter.dtype() { ErrorKind::Shape } else { ErrorKind::DType };
            let message = format!("insert: {shape:?} of {dtype} is no gradient of {parameter:?}");
            return Err(Error::new(kind, message));
        }
        *self.slot(parameter) = Some(Gradient { values: gradient, indices: None });
        Ok(())
    }

    /// Drops all but the gradients of the parameters of `module`, so as to clip those alone.
    pub fn retain(&mut self, module: &(impl Module + ?Sized)) {
        let kept: HashSet<_> = module.parameters().iter().map(Parameter::identity).collect();
        for (key, gradient) in &mut self.entries {
            gradient.take_if(|_| !kept.contains(&key.identity()));
        }
    }

    /// The parameters that have a dense gradient, in the order in which they were first used.
    pub fn iter(&self) -> impl Iterator<Item = (&Parameter, &Tensor)> {
        self.entries.iter().filter_map(|entry| match entry {
            (Key::Parameter(parameter), Some(Gradient { values, indices: None })) => {
                Some((parameter, values))
            }
            _ => None,
        })
    }

    fn tensors(&mut self) -> impl Iterator<Item = &mut TensorRef> {
        self.entries.iter_mut().filter_map(|(_, gradient)| Some(&mut *gradient.as_mut()?.values))
    }

    /// [`Context::clip_gradient_norm`] of all the gradients together. Returns their norm before
    /// clipping.
    #[doc(alias = "clip_grad_norm_")]
    pub fn clip_norm(&mut self, ctx: &Context, max_norm: f64) -> Result<f64> {
        ctx.clip_gradient_norm(&mut Vec::from_iter(self.tensors()), max_norm)
    }

    /// Clamps every element to between `-bound` and `bound`.
    #[doc(alias = "clip_grad_value_")]
    pub fn clip_value(&mut self, ctx: &Context, bound: f64) -> Result<()> {
        if bound.is_nan() || bound < 0.0 {
            let message = format!("clip_value: the bound must be zero or more, not {bound}");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        self.tensors().try_for_each(|gradient| ctx.clamp_assign(gradient, -bound, bound))
    }

    /// Multiplies every gradient by `factor`.
    pub fn scale(&mut self, ctx: &Context, factor: f64) -> Result<()> {
        self.tensors().try_for_each(|gradient| ctx.multiply_assign(gradient, factor))
    }

    /// Adds the gradients of another backward pass, such as that of the next micro-batch or of
    /// another thread. After a failure, only some have been added.
    pub fn accumulate(&mut self, ctx: &Context, other: Self) -> Result<()> {
        for (key, gradient) in other.entries {
            match (self.place(key), gradient) {
                (Some(total), Some(gradient)) => total.add(ctx, gradient)?,
                (total @ None, gradient) => *total = gradient,
                (Some(_), None) => {}
            }
        }
        Ok(())
    }
}

impl<W: Watched> Index<&W> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, x: &W) -> &Tensor {
        assert!(self.sparse(x).is_none(), "the gradient is sparse: use `sparse` or `densify`");
        self.get(x).expect("no gradient: it is frozen or not watched, or the loss does not use it")
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.entries.iter().filter_map(|entry| Some(&entry.1.as_ref()?.values)))
            .finish()
    }
}
