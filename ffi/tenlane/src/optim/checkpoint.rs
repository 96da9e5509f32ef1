//! Saving and loading an optimiser's state.

use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;

use super::optimizer::{Entry, State};
use super::plateau::Progress;
use super::{Algorithm, Optimizer};
use crate::{Bundle, Context, Error, ErrorKind, Result};

fn key_of(entry: &Entry, state: &str) -> String {
    if entry.name.is_empty() { state.to_owned() } else { format!("{}.{state}", entry.name) }
}

fn failure(kind: ErrorKind, cause: String) -> Error {
    Error::new(kind, format!("load_state_dict: {cause}"))
}

/// The metadata under `key`. A float's text gives back its exact value.
fn setting<T: FromStr>(saved: &Bundle, key: &str) -> Result<T> {
    let wrong = |what| failure(ErrorKind::Format, format!("the optimiser's {key:?} is {what}"));
    saved.metadata(key).ok_or_else(|| wrong("missing"))?.parse().map_err(|_| wrong("not valid"))
}

impl<A: Algorithm> Optimizer<A> {
    /// A copy of the state: for each parameter that has stepped, tensors such as
    /// `fc.weight.exp_avg`. The metadata has the count of steps, each group's learning rate and
    /// momentum, and the progress towards a plateau. The other settings are the program's.
    pub fn state_dict(&self, ctx: &Context) -> Result<Bundle> {
        let mut saved = Bundle::new(ctx)?;
        for entry in &self.entries {
            for (name, tensor) in A::STATE.iter().zip(&entry.state) {
                if let Some(tensor) = tensor {
                    saved.add(ctx, &key_of(entry, name), tensor)?;
                }
            }
        }
        let mut set =
            |key: &str, value: &dyn ToString| saved.set_metadata(ctx, key, &value.to_string());
        set("optimizer", &A::NAME)?;
        set("steps", &self.steps)?;
        set("groups", &self.groups.len())?;
        for (index, group) in self.groups.iter().enumerate() {
            set(&format!("group{index}.learning_rate"), &group.rate)?;
            set(&format!("group{index}.momentum"), A::momentum(&mut { group.options }))?;
        }
        if let Some(best) = self.progress.best {
            set("plateau.best", &best)?;
        }
        set("plateau.bad_epochs", &self.progress.bad_epochs)?;
        set("plateau.cooldown", &self.progress.cooldown)?;
        Ok(saved)
    }

    /// Replaces the state by that of an optimiser with the same algorithm, groups and parameter
    /// names. The steps that follow then give that one's bits. An error changes nothing.
    pub fn load_state_dict(&mut self, ctx: &Context, saved: &Bundle) -> Result<()> {
        let algorithm = saved.metadata("optimizer");
        if algorithm != Some(A::NAME) {
            let found = algorithm.map_or("no optimiser".to_owned(), |name| format!("{name:?}"));
            let cause = format!("this is the state of {found}, not of {:?}", A::NAME);
            return Err(failure(ErrorKind::Format, cause));
        }
        let (count, own): (usize, _) = (setting(saved, "groups")?, self.groups.len());
        if count != own {
            let cause =
                format!("the state's count of groups is {count}, and the optimiser's {own}");
            return Err(failure(ErrorKind::Argument, cause));
        }
        let of_group = |index, key| setting::<f64>(saved, &format!("group{index}.{key}"));
        let groups =
            (0..count).map(|i| Ok((of_group(i, "learning_rate")?, of_group(i, "momentum")?)));
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let progress = Progress {
            best: saved
                .metadata("plateau.best")
                .map(|_| setting(saved, "plateau.best"))
                .transpose()?,
            bad_epochs: setting(saved, "plateau.bad_epochs")?,
            cooldown: setting(saved, "plateau.cooldown")?,
        };
        let steps = setting(saved, "steps")?;
        self.check_names(saved)?;
        let states = self.entries.iter().map(|entry| Self::read_state(ctx, entry, saved));
        let states = states.collect::<Result<Vec<_>>>()?;

        (self.steps, self.progress) = (steps, progress);
        self.entries.iter_mut().zip(states).for_each(|(entry, state)| entry.state = state);
        for (group, (rate, momentum)) in self.groups.iter_mut().zip(groups) {
            (group.rate, *A::momentum(&mut group.options)) = (rate, momentum);
        }
        Ok(())
    }

    fn check_names(&self, saved: &Bundle) -> Result<()> {
        let keys = |entry| A::STATE.iter().map(move |name| key_of(entry, name));
        let known: HashSet<_> = self.entries.iter().flat_map(keys).collect();
        let mut names = saved.names().filter(|&name| !known.contains(name)).chain(saved.skipped());
        names.next().map_or(Ok(()), |name| {
            let cause = format!("{name:?} is not the state of any of the optimiser's parameters");
            Err(failure(ErrorKind::Argument, cause))
        })
    }

    fn read_state(ctx: &Context, entry: &Entry, saved: &Bundle) -> Result<State> {
        let has_stepped = A::STATE.iter().any(|name| saved.contains(&key_of(entry, name)));
        let mut state = State::default();
        for (slot, name) in A::STATE.iter().enumerate() {
            let key = key_of(entry, name);
            if saved.contains(&key) || (has_stepped && slot < A::REQUIRED) {
                let (found, mut own) = (saved.get(&key)?, entry.new_state(ctx, name)?);
                let (form, expected) = ((found.dtype(), found.shape()), (own.dtype(), own.shape()));
                if form != expected {
                    let kind =
                        if form.0 == expected.0 { ErrorKind::Shape } else { ErrorKind::DType };
                    let text = |(dtype, shape)| format!("{dtype} of shape {shape:?}");
                    let cause = format!("{key:?} is {}, expected {}", text(form), text(expected));
                    return Err(failure(kind, cause));
                }
                ctx.copy(&found, &mut own)?;
                state[slot] = Some(own);
            }
        }
        Ok(state)
    }

    /// Writes [`state_dict`](Self::state_dict) to a safetensors file.
    pub fn save(&self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        ctx.save_bundle(&self.state_dict(ctx)?, path)
    }

    /// [`load_state_dict`](Self::load_state_dict) from a safetensors file.
    pub fn load(&mut self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        self.load_state_dict(ctx, &ctx.load_bundle_lazily(path)?)
    }
}
