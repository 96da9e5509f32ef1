//! What all optimisers do: keep groups of parameters with their state, and step them in one call.

use std::collections::HashMap;
use std::{fmt, ptr};

use super::algorithms::{Algorithm, MAX_STATE};
use super::plateau::Progress;
use super::sharing::Steps;
use super::{Plateau, Schedule};
use crate::{Context, DType, Gradients, Module, Parameter, Result, ViewMut};

/// An optimiser: one of [`Sgd`](super::Sgd), [`Adam`](super::Adam), [`AdamW`](super::AdamW) and
/// [`RmsProp`](super::RmsProp).
///
/// Its parameters are in groups, each with a learning rate and settings of its own. A setter such
/// as `weight_decay` applies to the latest group. An invalid setting is an error at the next step.
pub struct Optimizer<A: Algorithm> {
    pub(super) entries: Vec<Entry>,
    pub(super) groups: Vec<Group<A>>,
    pub(super) steps: Steps,
    pub(super) progress: Progress,
}

pub(super) struct Group<A: Algorithm> {
    initial_rate: f64,
    pub rate: f64,
    pub options: A::Options,
}

/// Each tensor of a parameter's state, from the first step that needs it, or from when it is shared.
pub(super) type State = [Option<ViewMut<'static>>; MAX_STATE];

pub(super) struct Entry {
    pub name: String,
    pub parameter: Parameter,
    pub group: usize,
    pub state: State,
}

impl Entry {
    /// The dtype and shape of the state of this name.
    pub fn form_of(&self, name: &str) -> (DType, &[usize]) {
        match (name, self.parameter.dtype()) {
            ("step", _) => (DType::I64, &[]),
            (_, DType::F64) => (DType::F64, self.parameter.shape()),
            _ => (DType::F32, self.parameter.shape()),
        }
    }

    /// Zeros for the state of this name. They have the parameter's axis order, which lets the step
    /// treat them all as flat arrays.
    pub fn new_state(&self, ctx: &Context, name: &str) -> Result<ViewMut<'static>> {
        let (dtype, shape) = self.form_of(name);
        if name == "step" {
            return Ok(ctx.zeros(dtype, shape)?.into_view_mut());
        }
        let mut state = ctx.cast(&self.parameter.view(), dtype)?;
        ctx.fill(0, &mut state)?;
        Ok(state.into_view_mut())
    }
}

impl<A: Algorithm> Optimizer<A> {
    /// An optimiser of a module's parameters. A parameter, or a `Vec` or tuple of modules, is a
    /// module too.
    pub fn new(module: &(impl Module + ?Sized), learning_rate: f64) -> Self {
        let empty = Self {
            entries: Vec::new(),
            groups: Vec::new(),
            steps: Steps::Private(0),
            progress: Progress::default(),
        };
        empty.group(module, learning_rate)
    }

    /// Adds a group, which starts with the first group's settings. A parameter that the optimiser
    /// already has moves to it, with its state.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// # let zeros = |shape| ctx.zeros(DType::F32, shape).map(Parameter::new);
    /// # let model = vec![zeros(&[2, 2])?, zeros(&[2])?];
    /// let mut vectors = model.parameters();
    /// vectors.retain(|parameter| parameter.shape().len() < 2);
    /// let optimizer = optim::AdamW::new(&model, 1e-3)
    ///     .weight_decay(0.1)
    ///     .group(&vectors, 1e-3)
    ///     .weight_decay(0.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "add_param_group")]
    #[must_use]
    pub fn group(mut self, module: &(impl Module + ?Sized), learning_rate: f64) -> Self {
        let group = self.groups.len();
        let options = self.groups.first().map_or_else(A::defaults, |first| first.options);
        self.groups.push(Group { initial_rate: learning_rate, rate: learning_rate, options });
        #[expect(clippy::mutable_key_type, reason = "a parameter is hashed by its address")]
        let known: HashMap<_, usize> =
            self.entries.iter().map(|entry| entry.parameter.clone()).zip(0..).collect();
        for (name, parameter) in module.named_parameters() {
            if let Some(&index) = known.get(&parameter) {
                self.entries[index].group = group;
            } else {
                let name = if group == 0 { name } else { format!("group{group}.{name}") };
                self.entries.push(Entry { name, parameter, group, state: State::default() });
            }
        }
        self
    }

    /// Changes the latest group's settings.
    pub(super) fn with(mut self, change: impl FnOnce(&mut A::Options)) -> Self {
        change(&mut self.groups.last_mut().expect("there is always a group").options);
        self
    }

    /// Steps each parameter that has a gradient, in place. The others, and their state, stay as
    /// they are. So does everything after an error.
    ///
    /// For a [sparse](Gradients::sparse) gradient, only its rows are stepped: by Adam as in
    /// `torch.optim.SparseAdam`. Weight decay, SGD's momentum and RMSprop would change every row, and
    /// are errors, so give the table a [`group`](Self::group) without them.
    pub fn step(&mut self, ctx: &Context, gradients: &Gradients) -> Result<()> {
        let mut updates = Vec::with_capacity(self.entries.len());
        let mut views = Vec::with_capacity(self.entries.len());
        let mut created = Vec::new();
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let Some(gradient) = gradients.find(&entry.parameter) else { continue };
            let group = &self.groups[entry.group];
            let mut state = [ptr::null_mut(); MAX_STATE];
            for slot in (0..A::STATE.len()).filter(|&slot| A::uses(&group.options, slot)) {
                state[slot] = if let Some(tensor) = &mut entry.state[slot] {
                    tensor.as_raw_mut()
                } else {
                    self.steps.check_has_room(entry, slot, A::STATE[slot])?;
                    if created.is_empty() {
                        // State lasts for the whole run, and would keep any larger buffer that it
                        // took from the cache.
                        ctx.empty_cache()?;
                    }
                    let mut tensor = entry.new_state(ctx, A::STATE[slot])?;
                    let raw = tensor.as_raw_mut();
                    created.push((index, slot, tensor));
                    raw
                };
            }
            let mut view = entry.parameter.view_mut();
            let parameter = view.as_raw_mut();
            let mut update =
                A::update(parameter, gradient.values.as_raw(), state, group.rate, &group.options);
            if let Some(indices) = &gradient.indices {
                *A::indices(&mut update)? = indices.as_raw();
            }
            updates.push(update);
            views.push(view);
        }
        // SAFETY: `views`, `gradients`, `created` and `self` keep every handle and the options
        // alive and unmoved, and those that the call writes are borrowed for writing.
        ctx.check(unsafe { A::STEP_ALL(ctx.as_raw(), updates.as_ptr(), updates.len()) })?;
        drop(views);
        for (index, slot, tensor) in created {
            self.entries[index].state[slot] = Some(tensor);
        }
        self.steps.advance(ctx)
    }

    /// The number of steps so far, with those of a loaded state and of all who share it.
    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    /// The first group's learning rate.
    pub fn learning_rate(&self) -> f64 {
        self.groups[0].rate
    }

    /// Sets the first group's learning rate. Other groups keep their initial ratio to it, unless it
    /// started at 0.
    pub fn set_learning_rate(&mut self, rate: f64) {
        let first = self.groups[0].initial_rate;
        for group in &mut self.groups {
            group.rate = if first == 0.0 { rate } else { rate * (group.initial_rate / first) };
        }
    }

    /// Each group's learning rate.
    pub fn learning_rates(&self) -> impl Iterator<Item = f64> {
        self.groups.iter().map(|group| group.rate)
    }

    /// Each group's learning rate, to change.
    pub fn learning_rates_mut(&mut self) -> impl Iterator<Item = &mut f64> {
        self.groups.iter_mut().map(|group| &mut group.rate)
    }

    /// Sets each group's learning rate to what `schedule` makes of its initial one at `time`, which
    /// counts steps or epochs from 0. A one-cycle schedule also sets the momentum, or Adam's `beta1`.
    pub fn apply_schedule(&mut self, schedule: &Schedule, time: u64) -> Result<()> {
        let points = self.groups.iter().map(|group| schedule.point(group.initial_rate, time));
        let points = points.collect::<Result<Vec<_>>>()?;
        for (group, point) in self.groups.iter_mut().zip(points) {
            group.rate = point.rate;
            if let Some(momentum) = point.momentum {
                *A::momentum(&mut group.options) = momentum;
            }
        }
        Ok(())
    }

    /// Notes an epoch's metric, such as its validation loss, and lowers the learning rates if that
    /// has stopped improving. Returns whether it lowered any.
    #[doc(alias = "ReduceLROnPlateau")]
    pub fn reduce_on_plateau(&mut self, plateau: &Plateau, metric: f64) -> Result<bool> {
        let mut lowered = false;
        if plateau.is_reached(&mut self.progress, metric)? {
            self.learning_rates_mut().for_each(|rate| lowered |= plateau.lower(rate));
        }
        Ok(lowered)
    }
}

impl<A: Algorithm> fmt::Debug for Optimizer<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(A::NAME)
            .field("parameters", &self.entries.len())
            .field("learning_rates", &Vec::from_iter(self.learning_rates()))
            .field("steps", &self.steps())
            .finish_non_exhaustive()
    }
}
