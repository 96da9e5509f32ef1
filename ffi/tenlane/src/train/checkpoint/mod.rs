//! Checkpoints: all that a run needs in order to resume, in one safetensors file.

mod entries;
mod parts;

use std::fmt::{self, Display};
use std::path::Path;
use std::str::FromStr;

pub(crate) use entries::{Entries, Part, joined};
use parts::{List, Setting, Variable};

use crate::ffi::c_path;
use crate::nn::named_elements;
use crate::optim::{Algorithm, Optimizer};
use crate::{
    Bundle, Context, Element, Error, ErrorKind, LoaderPosition, Module, Result, SaveOptions,
    TensorRef,
};

/// The named parts of a run's state, to save or to restore. Write one function that lists them, and
/// use it for both.
///
/// ```
/// # use tenlane::*;
/// struct Run {
///     model: nn::Linear,
///     optimizer: optim::Adam,
///     best_loss: f64,
/// }
///
/// impl Run {
///     fn checkpoint<'a>(&'a mut self, ctx: &'a Context) -> Checkpoint<'a> {
///         Checkpoint::new()
///             .module("model", &self.model)
///             .optimizer("optimizer", &mut self.optimizer)
///             .generator("generator", ctx)
///             .value("best_loss", &mut self.best_loss)
///     }
/// }
///
/// # let ctx = Context::new()?;
/// # let path = std::env::temp_dir().join(Runtime::isolated()?.namespace());
/// let model = nn::Linear::new(&ctx, 4, 2)?;
/// let mut run = Run { optimizer: optim::Adam::new(&model, 1e-3), model, best_loss: 0.25 };
/// assert!(!run.checkpoint(&ctx).resume(&ctx, &path)?);
/// run.checkpoint(&ctx).save(&ctx, &path)?;
/// run.best_loss = 0.0;
/// assert!(run.checkpoint(&ctx).resume(&ctx, &path)?);
/// assert_eq!(run.best_loss, 0.25);
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Checkpoint<'a> {
    parts: Vec<(String, Box<dyn Part + 'a>)>,
}

impl<'a> Checkpoint<'a> {
    /// With no parts.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, name: &str, part: impl Part + 'a) -> Self {
        self.parts.push((name.to_owned(), Box::new(part)));
        self
    }

    /// Adds a module's parameters and buffers, which are restored in place. Their names get `name`
    /// and a dot before them, unless it is empty.
    pub fn module(self, name: &str, module: &(impl Module + ?Sized)) -> Self {
        self.with(name, named_elements(module))
    }

    /// Adds all that is in an optimiser's [`state_dict`](Optimizer::state_dict), named likewise.
    pub fn optimizer(self, name: &str, optimizer: &'a mut Optimizer<impl Algorithm>) -> Self {
        self.with(name, optimizer.as_part())
    }

    /// Adds the state of a context's generator, which decides dropout's masks.
    pub fn generator(self, name: &str, ctx: &'a Context) -> Self {
        self.with(name, ctx)
    }

    /// Adds a loader's position. Restoring fails unless the saved one is of a loader with the same
    /// settings, and then replaces it, ready for [`Loader::seek`](crate::Loader::seek).
    pub fn position(self, name: &str, position: &'a mut LoaderPosition) -> Self {
        self.with(name, position)
    }

    /// Adds a tensor, which is restored in place.
    pub fn tensor(self, name: &str, tensor: &'a mut TensorRef) -> Self {
        self.with(name, tensor)
    }

    /// Adds a number, a string or anything else whose text parses back to it, as every float's does.
    pub fn value(self, name: &str, value: &'a mut (impl Display + FromStr)) -> Self {
        self.with(name, Variable { value, restored: None })
    }

    /// Adds a list, such as each epoch's loss, which is restored to the length that it had.
    pub fn list(self, name: &str, list: &'a mut Vec<impl Element>) -> Self {
        self.with(name, List { list, restored: Vec::new(), tensor: None })
    }

    /// Adds something that must not change in a run, such as the seed or the number of
    /// workers. Restoring fails if its text differs.
    pub fn setting(self, name: &str, setting: impl Display) -> Self {
        self.with(name, Setting(setting.to_string()))
    }

    /// Writes a safetensors file atomically, and syncs it to disk. The same state gives the same
    /// bytes.
    pub fn save(self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(ctx, path, &SaveOptions::new())
    }

    /// [`save`](Self::save), with options.
    pub fn save_with(
        mut self,
        ctx: &Context,
        path: impl AsRef<Path>,
        options: &SaveOptions,
    ) -> Result<()> {
        self.entries(ctx, None)?.save(ctx, path.as_ref(), options)
    }

    /// Gives each part the state that it has in the file. Everything is checked first, so an error
    /// changes nothing. The file must have the same names, shapes, dtypes and settings.
    pub fn restore(self, ctx: &Context, path: impl AsRef<Path>) -> Result<()> {
        self.apply_file(ctx, &Self::load(ctx, &path)?, path.as_ref())
    }

    /// [`restore`](Self::restore) if the file exists. Returns whether it does.
    pub fn resume(self, ctx: &Context, path: impl AsRef<Path>) -> Result<bool> {
        match Self::load(ctx, &path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            saved => self.apply_file(ctx, &saved?, path.as_ref()).map(|()| true),
        }
    }

    /// Reads a checkpoint into memory, to look at or to share with other processes. Any other file
    /// is an error.
    pub fn load(ctx: &Context, path: impl AsRef<Path>) -> Result<Bundle> {
        Bundle::wrap(ctx, create!(ctx, tl_checkpoint_load(&c_path(path)?))?)
    }

    /// [`restore`](Self::restore) from what [`load`](Self::load) gave.
    pub fn apply(mut self, ctx: &Context, saved: &Bundle) -> Result<()> {
        self.entries(ctx, Some(saved))?.apply(ctx, saved)?;
        self.parts.iter_mut().try_for_each(|(_, part)| part.adopt(ctx))
    }

    fn apply_file(self, ctx: &Context, saved: &Bundle, path: &Path) -> Result<()> {
        let in_file = |error: Error| Error::new(error.kind(), format!("{path:?}: {error}"));
        self.apply(ctx, saved).map_err(in_file)
    }

    fn entries(&mut self, ctx: &Context, saved: Option<&Bundle>) -> Result<Entries<'_>> {
        let mut entries = Entries::default();
        for (name, part) in &mut self.parts {
            part.list(ctx, name, saved, &mut entries)?;
        }
        Ok(entries)
    }
}

impl fmt::Debug for Checkpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts.iter().map(|(name, _)| name)).finish()
    }
}
