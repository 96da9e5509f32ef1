//! Running a model, and what that gives.

use std::ops::Index;
use std::{fmt, mem, ptr};

use super::Model;
use crate::ffi::{Argument, Owned, c_text};
use crate::{Context, Error, ErrorKind, Result, Tensor, TensorRef, View, sys};

handles!(tl_sequence => tl_sequence_destroy);

enum Given<'a> {
    Tensor(&'a TensorRef),
    Sequence(Vec<&'a TensorRef>),
}

/// A run that is being set up, from [`Model::prepare`].
#[must_use]
pub struct ModelRun<'a> {
    model: &'a Model,
    inputs: Vec<(&'a str, Given<'a>)>,
    outputs: Vec<(&'a str, Option<&'a mut TensorRef>)>,
}

#[derive(Debug)]
enum Made {
    Tensor(Tensor),
    Sequence(Vec<Tensor>),
    Nothing,
}

/// The new outputs of a run, by name. Each tensor is contiguous, and shares memory with no other.
///
/// Indexing takes a name, or a position in [`Model::outputs`], and panics where
/// [`get`](Self::get) would fail.
pub struct ModelOutputs {
    model: Model,
    values: Vec<Made>,
}

impl Model {
    /// Runs the model on named tensors, and gives all its outputs. Each input must be there, unless
    /// it is optional or has a default, with the declared dtype and shape and any strides.
    pub fn run(&self, ctx: &Context, inputs: &[(&str, &TensorRef)]) -> Result<ModelOutputs> {
        inputs.iter().fold(self.prepare(), |run, (name, x)| run.input(name, x)).run(ctx)
    }

    /// Starts a run that takes sequences, gives only some outputs, or writes into given tensors.
    pub fn prepare(&self) -> ModelRun<'_> {
        ModelRun { model: self, inputs: Vec::with_capacity(self.inputs().len()), outputs: vec![] }
    }

    fn output_index(&self, name: &str) -> Option<usize> {
        self.outputs().iter().position(|port| port.name == name)
    }
}

impl<'a> ModelRun<'a> {
    /// Gives an input.
    pub fn input(mut self, name: &'a str, x: &'a TensorRef) -> Self {
        self.inputs.push((name, Given::Tensor(x)));
        self
    }

    /// Gives an input that is a sequence.
    pub fn input_sequence(mut self, name: &'a str, tensors: &[&'a TensorRef]) -> Self {
        self.inputs.push((name, Given::Sequence(tensors.to_vec())));
        self
    }

    /// Asks for an output as a new value. If none is asked for in either way, all are given.
    pub fn output(mut self, name: &'a str) -> Self {
        self.outputs.push((name, None));
        self
    }

    /// Has an output written into `dst`, which must have its dtype and shape.
    pub fn output_into(mut self, name: &'a str, dst: &'a mut TensorRef) -> Self {
        self.outputs.push((name, Some(dst)));
        self
    }

    /// Runs the model. After a failure, whose message names the input or the node, no destination
    /// has been written.
    pub fn run(mut self, ctx: &Context) -> Result<ModelOutputs> {
        // These keep alive what the C structs point at.
        let (mut names, mut sequences) = (Vec::new(), Vec::new());
        let mut keep = |name: &str| {
            names.push(c_text(name)?);
            Ok::<_, Error>(names[names.len() - 1].as_ptr())
        };
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for (name, given) in &self.inputs {
            let (tensor, sequence) = match given {
                Given::Tensor(x) => (x.as_raw(), ptr::null()),
                Given::Sequence(tensors) => {
                    sequences.push(create!(ctx, tl_sequence_create(..tensors))?);
                    (ptr::null(), sequences[sequences.len() - 1].to_c())
                }
            };
            inputs.push(sys::tl_model_input { name: keep(name)?, tensor, sequence });
        }
        let by_position = sys::tl_model_output {
            name: ptr::null(),
            tensor: ptr::null_mut(),
            sequence: ptr::null_mut(),
        };
        let count = self.model.outputs().len();
        let mut outputs = vec![by_position; if self.outputs.is_empty() { count } else { 0 }];
        for (name, dst) in &mut self.outputs {
            let (name, tensor) = (keep(name)?, dst.as_deref_mut().to_c());
            outputs.push(sys::tl_model_output { name, tensor, ..by_position });
        }
        // SAFETY: each pointer is null or comes from a borrow or a value that outlives the call, and
        // those of the destinations come from mutable borrows. The run keeps none of them.
        ctx.check(unsafe {
            let (model, taken, given) =
                (self.model.as_raw(), inputs.as_ptr(), outputs.as_mut_ptr());
            sys::tl_model_run(ctx.as_raw(), model, taken, inputs.len(), given, outputs.len())
        })?;
        // SAFETY: the run has just filled them in.
        unsafe { self.collect(ctx, &outputs) }
    }

    /// # Safety
    /// `outputs` are what a successful run gave for `self.outputs`, and nothing else takes them.
    unsafe fn collect(
        self,
        ctx: &Context,
        outputs: &[sys::tl_model_output],
    ) -> Result<ModelOutputs> {
        let mut values: Vec<_> = self.model.outputs().iter().map(|_| Made::Nothing).collect();
        let mut sequences = Vec::new();
        for (position, output) in outputs.iter().enumerate() {
            let index = match self.outputs.get(position) {
                Some((_, Some(_))) => continue,
                Some((name, None)) => self.model.output_index(name).expect("the run found it"),
                None => position,
            };
            if !output.tensor.is_null() {
                // SAFETY: it is a new tensor that shares memory with no other.
                values[index] = Made::Tensor(unsafe { Tensor::from_raw(output.tensor) });
            } else if !output.sequence.is_null() {
                // SAFETY: it is a new handle.
                sequences.push((index, unsafe { Owned::from_raw(output.sequence) }));
            }
        }
        for (index, sequence) in sequences {
            values[index] = Made::Sequence(tensors_of(ctx, sequence)?);
        }
        Ok(ModelOutputs { model: self.model.clone(), values })
    }
}

/// A run gives a sequence whose tensors share memory with no other, so once it is dropped each new
/// handle is the only one.
fn tensors_of(ctx: &Context, sequence: Owned<sys::tl_sequence>) -> Result<Vec<Tensor>> {
    let take = |index: usize| {
        let item = c!(tl_sequence_at(&sequence, index));
        // SAFETY: the sequence outlives the view, and nothing writes its tensors meanwhile.
        let item = unsafe { View::from_raw(item) };
        ctx.insist(|ctx| create!(ctx, tl_tensor_alias(&*item))).map(Tensor::new)
    };
    (0..c!(tl_sequence_count(&sequence))).map(take).collect()
}

impl ModelOutputs {
    fn index_of(&self, name: &str) -> Result<usize> {
        self.model.output_index(name).ok_or_else(|| {
            let known: Vec<_> = self.model.outputs().iter().map(|port| &port.name).collect();
            let message = format!("the model has no output named {name:?}: it has {known:?}");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    fn mismatch(&self, index: usize) -> Error {
        let (kind, cause) = match self.values[index] {
            Made::Tensor(_) => (ErrorKind::Argument, "is a tensor, not a sequence"),
            Made::Sequence(_) => (ErrorKind::Argument, "is a sequence, not a tensor"),
            Made::Nothing => (
                ErrorKind::NotFound,
                "is absent, or was not asked for, or went into a given tensor, or was taken",
            ),
        };
        Error::new(kind, format!("output {:?} {cause}", self.model.outputs()[index].name))
    }

    fn at(&self, index: usize) -> Result<&Tensor> {
        match &self.values[index] {
            Made::Tensor(tensor) => Ok(tensor),
            _ => Err(self.mismatch(index)),
        }
    }

    /// Whether there is a value of this name. An absent optional has none.
    pub fn contains(&self, name: &str) -> bool {
        self.model.output_index(name).is_some_and(|i| !matches!(self.values[i], Made::Nothing))
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.at(self.index_of(name)?)
    }

    /// Removes the tensor of this name, as for the input of a later run.
    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let index = self.index_of(name)?;
        match mem::replace(&mut self.values[index], Made::Nothing) {
            Made::Tensor(tensor) => Ok(tensor),
            other => Err(self.put_back(index, other)),
        }
    }

    /// Removes the sequence of this name.
    pub fn take_sequence(&mut self, name: &str) -> Result<Vec<Tensor>> {
        let index = self.index_of(name)?;
        match mem::replace(&mut self.values[index], Made::Nothing) {
            Made::Sequence(tensors) => Ok(tensors),
            other => Err(self.put_back(index, other)),
        }
    }

    fn put_back(&mut self, index: usize, value: Made) -> Error {
        self.values[index] = value;
        self.mismatch(index)
    }

    /// Each output that is a tensor, with its name, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.model.outputs().iter().zip(&self.values).filter_map(|(port, value)| match value {
            Made::Tensor(tensor) => Some((port.name.as_str(), tensor)),
            _ => None,
        })
    }
}

impl Index<&str> for ModelOutputs {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl Index<usize> for ModelOutputs {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, index: usize) -> &Tensor {
        self.at(index).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl fmt::Debug for ModelOutputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.model.outputs().iter().map(|port| &port.name);
        f.debug_map().entries(names.zip(&self.values)).finish()
    }
}

impl fmt::Debug for ModelRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelRun").field("model", self.model).finish_non_exhaustive()
    }
}
