//! An optimiser whose state is in shared memory, beside its module's parameters.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::optimizer::{Entry, State};
use super::{Algorithm, Optimizer};
use crate::nn::{Move, OPTIMIZER_PREFIX, Sharing};
use crate::train::checkpoint::joined;
use crate::{Context, DType, Error, ErrorKind, Field, Module, Result, SharedName, SharedTensor};
use crate::{ViewMut, WritableBundle};

/// An optimiser's count of steps.
pub(super) enum Steps {
    Private(u64),
    /// One i64, which holds the bits of the count.
    Shared(SharedTensor),
}

impl Steps {
    pub fn get(&self) -> u64 {
        match self {
            Self::Private(count) => *count,
            // SAFETY: the tensor is one aligned 64-bit element, to which no other Rust reference
            // points. A relaxed load works on a read-only mapping too, and orders nothing else.
            Self::Shared(count) => unsafe { &*count.as_ptr().cast::<AtomicU64>() }.load(Relaxed),
        }
    }

    pub fn set(&mut self, ctx: &Context, steps: u64) -> Result<()> {
        match self {
            Self::Private(count) => *count = steps,
            Self::Shared(count) => ctx.atomic(count, 0).store(steps as i64)?,
        }
        Ok(())
    }

    pub fn advance(&mut self, ctx: &Context) -> Result<()> {
        match self {
            Self::Private(count) => *count = count.saturating_add(1),
            Self::Shared(count) => drop(ctx.atomic(count, 0).fetch_add(1i64)?),
        }
        Ok(())
    }

    /// Fails if the optimiser is shared without this tensor, since a segment cannot grow.
    pub fn check_has_room(&self, entry: &Entry, slot: usize, state: &str) -> Result<()> {
        if matches!(self, Self::Private(_)) || entry.state[slot].is_some() {
            return Ok(());
        }
        let cause = format!("the shared optimiser has no {:?}", joined(&entry.name, state));
        let remedy = "give it all its groups and settings, such as a momentum, before sharing it";
        Err(Error::new(ErrorKind::Argument, format!("{cause}: {remedy}")))
    }
}

fn key_of(parameter: &str, state: &str) -> String {
    format!("{OPTIMIZER_PREFIX}{}", joined(parameter, state))
}

/// # Hogwild
impl<A: Algorithm> Optimizer<A> {
    /// [`Module::share`], with this optimiser's state and count of steps in the same segment.
    /// `module` must have all its parameters. Steps then change the shared values in place and
    /// take no lock, as in Hogwild. The learning rates and other settings stay each process's own.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Runtime::isolated()?.context().build()?;
    /// let model = nn::Linear::new(&ctx, 4, 1)?;
    /// let mut optimizer = optim::Adam::new(&model, 1e-2);
    /// optimizer.share(&ctx, "training", &model)?;
    ///
    /// // In any other process:
    /// let twin = nn::Linear::new(&ctx, 4, 1)?;
    /// let mut stepper = optim::Adam::new(&twin, 1e-2);
    /// stepper.open_shared(&ctx, "training", &twin)?;
    /// let tape = ctx.tape()?;
    /// stepper.step(&ctx, &tape.backward(&tape.parameter(&twin.weight)?.sum_all()?)?)?;
    ///
    /// assert_eq!(optimizer.steps(), 1);
    /// assert_close!(model.weight.view(), twin.weight.view());
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("SharedAdam", "share_memory"))]
    pub fn share<'n>(
        &mut self,
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        module: &(impl Module + ?Sized),
    ) -> Result<WritableBundle> {
        self.move_with(ctx, Sharing::Create, &name.into(), module)
    }

    /// [`Module::open_shared`], and takes up the state that an optimiser of the same algorithm and
    /// parameters has [shared](Self::share), in place of its own.
    pub fn open_shared<'n>(
        &mut self,
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        module: &(impl Module + ?Sized),
    ) -> Result<WritableBundle> {
        self.move_with(ctx, Sharing::Open, &name.into(), module)
    }

    fn move_with(
        &mut self,
        ctx: &Context,
        sharing: Sharing,
        name: &SharedName<'_>,
        module: &(impl Module + ?Sized),
    ) -> Result<WritableBundle> {
        let owners = self.names_in(module)?;
        let steps_key = format!("{OPTIMIZER_PREFIX}steps");
        let count = ctx.tensor(&[], &[self.steps() as i64])?;
        let mut state = vec![(Field::new(&steps_key, DType::I64, &[]), Some(&*count))];
        for (entry, owner) in self.entries.iter().zip(&owners) {
            for (slot, name) in self.slots_of(entry) {
                let (dtype, shape) = entry.form_of(name);
                let field = Field::new(key_of(owner, name), dtype, shape);
                state.push((field, entry.state[slot].as_deref()));
            }
        }
        let prepared = Move::prepare(ctx, sharing, name, module, &state)?;
        let states = self.entries.iter().zip(&owners).map(|(entry, owner)| {
            let mut state = State::default();
            for (slot, name) in self.slots_of(entry) {
                let home = prepared.bundle.get(&key_of(owner, name))?;
                state[slot] = Some(ViewMut::new(home.alias(ctx)?, true));
            }
            Ok(state)
        });
        let states = states.collect::<Result<Vec<_>>>()?;
        let steps = Steps::Shared(prepared.bundle.get(&steps_key)?);

        let bundle = prepared.finish()?;
        self.steps = steps;
        self.entries.iter_mut().zip(states).for_each(|(entry, state)| entry.state = state);
        ctx.empty_cache().map(|()| bundle)
    }

    /// The slots of the state that the settings use, with their names.
    fn slots_of(&self, entry: &Entry) -> impl Iterator<Item = (usize, &'static str)> {
        let options = &self.groups[entry.group].options;
        A::STATE.iter().copied().enumerate().filter(move |&(slot, _)| A::uses(options, slot))
    }

    /// The module's name for each entry. The optimiser's own are relative to what it was made from,
    /// and so could mean other parameters in another process.
    fn names_in(&self, module: &(impl Module + ?Sized)) -> Result<Vec<String>> {
        #[expect(clippy::mutable_key_type, reason = "a parameter is hashed by its address")]
        let mut names: HashMap<_, _> =
            module.named_parameters().into_iter().map(|(name, x)| (x, name)).collect();
        let name_of = |Entry { name, parameter, .. }: &Entry| {
            names.remove(parameter).ok_or_else(|| {
                let cause = format!("the optimiser's {name:?} is not in the module that is shared");
                Error::new(ErrorKind::Argument, cause)
            })
        };
        self.entries.iter().map(name_of).collect()
    }

    /// Replaces the state and the count of steps. Shared ones are overwritten in place, and what
    /// `states` lacks becomes zeros, as it is before a first step.
    pub(super) fn set_state(
        &mut self,
        ctx: &Context,
        steps: u64,
        states: Vec<State>,
    ) -> Result<()> {
        let is_shared = matches!(self.steps, Steps::Shared(_));
        self.steps.set(ctx, steps)?;
        for (entry, state) in self.entries.iter_mut().zip(states) {
            if !is_shared {
                entry.state = state;
                continue;
            }
            for (own, new) in entry.state.iter_mut().zip(state) {
                match (own, new) {
                    (Some(own), Some(new)) => ctx.copy(&new, own)?,
                    (Some(own), None) => ctx.fill(0, own)?,
                    (None, _) => {}
                }
            }
        }
        Ok(())
    }
}
