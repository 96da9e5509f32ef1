//! Saving and loading an optimiser's state, alone or as a part of a checkpoint.

use std::collections::HashSet;
use std::path::Path;
use std::str::FromStr;

use super::optimizer::{Entry, State};
use super::plateau::Progress;
use super::{Algorithm, Optimizer};
use crate::train::checkpoint::{Entries, Part, joined};
use crate::{Bundle, Context, Error, ErrorKind, Result};

/// The text that stands for a number or a tensor that the state does not have yet.
const NONE: &str = "none";

/// A saved state, whose names follow `prefix`.
struct Saved<'a> {
    bundle: &'a Bundle,
    prefix: &'a str,
    /// What is reading it, for messages.
    call: &'a str,
}

impl Saved<'_> {
    fn failure(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("{}: {cause}", self.call))
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.bundle.metadata(&joined(self.prefix, key))
    }

    /// A float's text gives back its exact value.
    fn number<T: FromStr>(&self, key: &str) -> Result<T> {
        let wrong = |what| {
            let cause = format!("the optimiser's {:?} is {what}", joined(self.prefix, key));
            self.failure(ErrorKind::Format, &cause)
        };
        self.text(key).ok_or_else(|| wrong("missing"))?.parse().map_err(|_| wrong("not valid"))
    }
}

/// The part of the state that is metadata.
struct Numbers {
    steps: u64,
    /// Each group's learning rate and momentum.
    groups: Vec<(f64, f64)>,
    progress: Progress,
}

impl Numbers {
    fn texts(&self, algorithm: &str) -> Vec<(String, String)> {
        let mut texts = Vec::new();
        let mut set = |key: &str, value: &dyn ToString| texts.push((key.into(), value.to_string()));
        set("optimizer", &algorithm);
        set("steps", &self.steps);
        set("groups", &self.groups.len());
        for (index, (rate, momentum)) in self.groups.iter().enumerate() {
            set(&format!("group{index}.learning_rate"), rate);
            set(&format!("group{index}.momentum"), momentum);
        }
        set("plateau.best", &self.progress.best.map_or(NONE.into(), |best| best.to_string()));
        set("plateau.bad_epochs", &self.progress.bad_epochs);
        set("plateau.cooldown", &self.progress.cooldown);
        texts
    }

    fn read(saved: &Saved<'_>, algorithm: &str, groups: usize) -> Result<Self> {
        let found = saved.text("optimizer");
        if found != Some(algorithm) {
            let found = found.map_or("no optimiser".to_owned(), |name| format!("{name:?}"));
            let cause = format!("this is the state of {found}, not of {algorithm:?}");
            return Err(saved.failure(ErrorKind::Format, &cause));
        }
        let count: usize = saved.number("groups")?;
        if count != groups {
            let cause =
                format!("the state's count of groups is {count}, and the optimiser's {groups}");
            return Err(saved.failure(ErrorKind::Argument, &cause));
        }
        let of_group = |index, key| saved.number::<f64>(&format!("group{index}.{key}"));
        let groups =
            (0..count).map(|i| Ok((of_group(i, "learning_rate")?, of_group(i, "momentum")?)));
        let best = (saved.text("plateau.best") != Some(NONE)).then(|| saved.number("plateau.best"));
        Ok(Self {
            groups: groups.collect::<Result<_>>()?,
            progress: Progress {
                best: best.transpose()?,
                bad_epochs: saved.number("plateau.bad_epochs")?,
                cooldown: saved.number("plateau.cooldown")?,
            },
            steps: saved.number("steps")?,
        })
    }
}

/// A state that is ready to replace an optimiser's, once its tensors have been filled.
struct Staged {
    numbers: Numbers,
    states: Vec<State>,
}

impl<A: Algorithm> Optimizer<A> {
    fn numbers(&self) -> Numbers {
        let groups = self.groups.iter();
        let groups = groups.map(|group| (group.rate, *A::momentum(&mut { group.options })));
        Numbers { steps: self.steps(), groups: groups.collect(), progress: self.progress }
    }

    /// The name of each tensor that a parameter's state may have.
    fn keys(prefix: &str, entry: &Entry) -> impl Iterator<Item = String> + use<A> {
        let parameter = joined(prefix, &entry.name);
        A::STATE.iter().map(move |state| joined(&parameter, state))
    }

    /// A copy of the state: for each parameter that has stepped, tensors such as
    /// `fc.weight.exp_avg`. The metadata has the count of steps, each group's learning rate and
    /// momentum, and the progress towards a plateau. The other settings are the program's.
    pub fn state_dict(&self, ctx: &Context) -> Result<Bundle> {
        let mut saved = Bundle::new(ctx)?;
        for entry in &self.entries {
            for (key, tensor) in Self::keys("", entry).zip(&entry.state) {
                if let Some(tensor) = tensor {
                    saved.add(ctx, &key, tensor)?;
                }
            }
        }
        for (key, text) in self.numbers().texts(A::NAME) {
            saved.set_metadata(ctx, &key, &text)?;
        }
        Ok(saved)
    }

    /// Replaces the state by that of an optimiser with the same algorithm, groups and parameter
    /// names. The steps that follow then give that one's bits. An error changes nothing. A
    /// [shared](Self::share) state is overwritten in place, for all who share it.
    pub fn load_state_dict(&mut self, ctx: &Context, saved: &Bundle) -> Result<()> {
        let saved = Saved { bundle: saved, prefix: "", call: "load_state_dict" };
        let mut staged = self.stage(ctx, &saved, |key| saved.bundle.contains(key))?;
        self.check_names(&saved)?;
        for (entry, state) in self.entries.iter().zip(&mut staged.states) {
            for (key, own) in Self::keys("", entry).zip(state) {
                let Some(own) = own else { continue };
                let found = saved.bundle.get(&key)?;
                let (form, expected) = ((found.dtype(), found.shape()), (own.dtype(), own.shape()));
                if form != expected {
                    let kind =
                        if form.0 == expected.0 { ErrorKind::Shape } else { ErrorKind::DType };
                    let text = |(dtype, shape)| format!("{dtype} of shape {shape:?}");
                    let cause = format!("{key:?} is {}, expected {}", text(form), text(expected));
                    return Err(saved.failure(kind, &cause));
                }
                ctx.copy(&found, own)?;
            }
        }
        self.adopt(ctx, staged)
    }

    fn check_names(&self, saved: &Saved<'_>) -> Result<()> {
        let known: HashSet<_> = self.entries.iter().flat_map(|at| Self::keys("", at)).collect();
        let unknown = saved.bundle.names().filter(|&name| !known.contains(name));
        unknown.chain(saved.bundle.skipped()).next().map_or(Ok(()), |name| {
            let cause = format!("{name:?} is not the state of any of the optimiser's parameters");
            Err(saved.failure(ErrorKind::Argument, &cause))
        })
    }

    /// Reads the numbers, and allocates each tensor that the state `has`, or ought to beside those.
    fn stage(
        &self,
        ctx: &Context,
        saved: &Saved<'_>,
        has: impl Fn(&str) -> bool,
    ) -> Result<Staged> {
        let numbers = Numbers::read(saved, A::NAME, self.groups.len())?;
        let states = self.entries.iter().map(|entry| {
            let keys = Self::keys(saved.prefix, entry);
            let is_saved = Vec::from_iter(keys.map(|key| has(&key)));
            let mut state = State::default();
            for (slot, name) in A::STATE.iter().enumerate() {
                if is_saved[slot] || (is_saved.contains(&true) && slot < A::REQUIRED) {
                    self.steps.check_has_room(entry, slot, name)?;
                    state[slot] = Some(entry.new_state(ctx, name)?);
                }
            }
            Ok(state)
        });
        Ok(Staged { numbers, states: states.collect::<Result<_>>()? })
    }

    fn adopt(&mut self, ctx: &Context, Staged { numbers, states }: Staged) -> Result<()> {
        self.set_state(ctx, numbers.steps, states)?;
        self.progress = numbers.progress;
        for (group, (rate, momentum)) in self.groups.iter_mut().zip(numbers.groups) {
            (group.rate, *A::momentum(&mut group.options)) = (rate, momentum);
        }
        Ok(())
    }

    /// Writes [`state_dict`](Self::state_dict) to a safetensors file. A
    /// [`Checkpoint`](crate::Checkpoint) has the model and the rest in the same file.
    pub fn save(&self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        ctx.save_bundle(&self.state_dict(ctx)?, path)
    }

    /// [`load_state_dict`](Self::load_state_dict) from a safetensors file.
    pub fn load(&mut self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        self.load_state_dict(ctx, &ctx.load_bundle_lazily(path)?)
    }

    pub(crate) fn as_part(&mut self) -> impl Part {
        OptimizerPart { optimizer: self, staged: None }
    }
}

struct OptimizerPart<'a, A: Algorithm> {
    optimizer: &'a mut Optimizer<A>,
    staged: Option<Staged>,
}

impl<A: Algorithm> Part for OptimizerPart<'_, A> {
    fn list<'e>(
        &'e mut self,
        ctx: &Context,
        name: &str,
        saved: Option<&Bundle>,
        entries: &mut Entries<'e>,
    ) -> Result<()> {
        let optimizer = &mut *self.optimizer;
        let keys =
            Vec::from_iter(optimizer.entries.iter().map(|at| Optimizer::<A>::keys(name, at)));
        let (texts, states): (_, Vec<&mut State>) = if let Some(bundle) = saved {
            let saved = Saved { bundle, prefix: name, call: "checkpoint" };
            let has = |key: &str| bundle.metadata(key) != Some(NONE);
            let staged = self.staged.insert(optimizer.stage(ctx, &saved, has)?);
            (staged.numbers.texts(A::NAME), staged.states.iter_mut().collect())
        } else {
            let texts = optimizer.numbers().texts(A::NAME);
            (texts, optimizer.entries.iter_mut().map(|entry| &mut entry.state).collect())
        };
        for (key, text) in texts {
            let key = joined(name, &key);
            entries.setting(&key, saved.and_then(|saved| saved.metadata(&key)).unwrap_or(&text))?;
        }
        for (key, tensor) in keys.into_iter().zip(states).flat_map(|(keys, at)| keys.zip(at)) {
            match tensor {
                Some(tensor) => entries.tensor(&key, tensor)?,
                // Otherwise a file that had lost a tensor would pass for one that never had it.
                None => entries.setting(&key, NONE)?,
            }
        }
        Ok(())
    }

    fn adopt(&mut self, ctx: &Context) -> Result<()> {
        self.staged.take().map_or(Ok(()), |staged| self.optimizer.adopt(ctx, staged))
    }
}
