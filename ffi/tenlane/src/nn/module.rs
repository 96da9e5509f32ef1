//! The [`Module`] trait: finding the parameters, buffers and modes of a model by name.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::sharing::{Sharing, move_module};
use super::state::{self, Mismatch};
use crate::value::{Scope, sealed};
use crate::{Bundle, Context, Input, Parameter, Result, SharedName, Tensor};
use crate::{View, ViewMut, WritableBundle};

/// A model or a part of one: `torch.nn.Module`. Implement it for your own struct with
/// [`impl_module!`](crate::impl_module).
///
/// An `Option` or `Box` of a module has that module's names. The items of a `Vec`, array or tuple
/// are named by their positions, as in `nn.Sequential`.
#[doc(alias("Sequential", "ModuleList"))]
pub trait Module {
    /// Calls [`Visitor::add`] for each part.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// The parameters, frozen or not, with their names. One that is tied comes once.
    fn named_parameters(&self) -> Vec<(String, Parameter)> {
        let (mut seen, mut named) = (HashSet::new(), Vec::new());
        walk(self, |name, member| match member {
            Member::Parameter(parameter) if seen.insert(parameter.clone()) => {
                named.push((name.to_owned(), parameter.clone()));
            }
            _ => {}
        });
        named
    }

    /// [`named_parameters`](Self::named_parameters) without the names.
    fn parameters(&self) -> Vec<Parameter> {
        self.named_parameters().into_iter().map(|(_, parameter)| parameter).collect()
    }

    /// Selects training mode, which a new module is in: dropout drops, and batch norm uses and
    /// tracks the statistics of each batch.
    fn train(&self) {
        set_mode(self, true);
    }

    /// Selects evaluation mode. Gradients do not depend on the mode, only on a tape.
    fn eval(&self) {
        set_mode(self, false);
    }

    /// Makes tapes treat the parameters as constants, so that they get no gradient and no step. A
    /// batch norm still tracks its statistics unless it is in evaluation mode.
    #[doc(alias = "requires_grad_")]
    fn freeze(&self) {
        self.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&self) {
        self.parameters().iter().for_each(|parameter| parameter.set_frozen(false));
    }

    /// A copy of the parameters and buffers. A tied parameter is there under each of its names.
    fn state_dict(&self, ctx: &Context) -> Result<Bundle> {
        state::collect(ctx, self)
    }

    /// Copies the parameters and buffers from `state`, casting them to their own dtypes. If any
    /// name is missing, unexpected or of another shape, it changes nothing, and the error lists
    /// them. A tied parameter needs only one of its names, and `num_batches_tracked` may be absent.
    fn load_state_dict(&self, ctx: &Context, state: &Bundle) -> Result<()> {
        state::load(ctx, self, state, true).map(drop)
    }

    /// Copies those tensors of `state` that match in name and shape, and reports the rest.
    #[doc(alias = "strict")]
    fn load_state_dict_partly(&self, ctx: &Context, state: &Bundle) -> Result<Mismatch> {
        state::load(ctx, self, state, false)
    }

    /// Writes the [`state_dict`](Self::state_dict) to a safetensors file.
    #[doc(alias = "save_file")]
    fn save(&self, ctx: &Context, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        ctx.save_bundle(&self.state_dict(ctx)?, path)
    }

    /// [`load_state_dict`](Self::load_state_dict) from a file, as [`Context::load_bundle`] reads it.
    #[doc(alias = "load_file")]
    fn load(&self, ctx: &Context, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.load_state_dict(ctx, &ctx.load_bundle(path)?)
    }

    /// Moves the parameters and buffers into one new segment of shared memory, under their names
    /// in the state dict. A tied parameter is there once, under its first name. With
    /// [`or_open`](SharedName::or_open), they take the values of a segment that exists.
    ///
    /// Whatever has them, such as an optimiser, goes on with the shared elements, and they keep the
    /// name alive. A view or a tape from before keeps the private ones. A parameter moves only
    /// once, and after an error none has moved. To share the optimiser's state too, call
    /// [`Optimizer::share`](crate::optim::Optimizer::share) instead.
    #[doc(alias = "share_memory")]
    fn share<'n>(&self, ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<WritableBundle>
    where
        Self: Sized,
    {
        move_module(ctx, Sharing::Create, &name.into(), self)
    }

    /// Takes the parameters and buffers of a [shared](Self::share) module in place of its own, with
    /// no copy. Their names, dtypes and shapes must match, and an optimiser's state is ignored.
    fn open_shared<'n>(
        &self,
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
    ) -> Result<WritableBundle>
    where
        Self: Sized,
    {
        move_module(ctx, Sharing::Open, &name.into(), self)
    }
}

/// Implements [`Module`] for a struct, from a list of all its fields. A field is named after itself
/// unless a text follows it, and `_` leaves it out. Forgetting one does not compile.
///
/// ```
/// # use tenlane::*;
/// struct Classifier {
///     layers: Vec<nn::Linear>,
///     scale: Parameter,
///     classes: usize,
/// }
/// impl_module!(Classifier { layers, scale: "head.scale", classes: _ });
///
/// # let ctx = Context::new()?;
/// let scale = Parameter::new(ctx.full(DType::F32, &[], 1)?);
/// let model = Classifier { layers: vec![nn::Linear::new(&ctx, 4, 2)?], scale, classes: 2 };
/// let state = model.state_dict(&ctx)?;
/// assert!(state.names().eq(["layers.0.weight", "layers.0.bias", "head.scale"]));
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! impl_module {
    ($type:ty { $($field:ident $(: $name:tt)?),* $(,)? }) => {
        impl $crate::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor<'_>) {
                let Self { $($field: _),* } = self;
                $($crate::impl_module!(@ _visitor, self.$field, $field $(, $name)?);)*
            }
        }
    };
    (@ $visitor:ident, $part:expr, $field:ident) => {
        $visitor.add(stringify!($field).trim_start_matches("r#"), &$part)
    };
    (@ $visitor:ident, $part:expr, $field:ident, _) => {};
    (@ $visitor:ident, $part:expr, $field:ident, $name:literal) => { $visitor.add($name, &$part) };
}

/// What a walk through a module finds.
pub(super) enum Member<'m> {
    Parameter(&'m Parameter),
    Buffer(&'m Buffer),
    Mode(&'m Mode),
}

/// A walk through the parts of a module, for [`Module::visit`].
pub struct Visitor<'v> {
    path: String,
    found: &'v mut dyn FnMut(&str, Member<'_>),
}

impl Visitor<'_> {
    /// Visits a part, whose names get `name` and a dot before them. An empty name adds nothing.
    pub fn add(&mut self, name: impl Display, part: &(impl Module + ?Sized)) {
        let (length, name) = (self.path.len(), name.to_string());
        if length > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(&name);
        part.visit(self);
        self.path.truncate(length);
    }

    fn found(&mut self, member: Member<'_>) {
        (self.found)(&self.path, member);
    }
}

impl fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish()
    }
}

pub(super) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Member<'_>)) {
    module.visit(&mut Visitor { path: String::new(), found: &mut found });
}

fn set_mode(module: &(impl Module + ?Sized), is_training: bool) {
    walk(module, |_, member| {
        if let Member::Mode(mode) = member {
            mode.is_evaluating.store(!is_training, Relaxed);
        }
    });
}

/// A tensor that is saved with a module but not trained, such as a running mean. Its elements
/// follow the rules of a [`Parameter`]'s.
#[derive(Clone, Debug)]
#[doc(alias = "register_buffer")]
pub struct Buffer {
    pub(super) elements: Parameter,
    /// Whether a state dict may lack it.
    pub(super) is_optional: bool,
}

impl Buffer {
    /// A buffer that starts as `tensor`, of any dtype.
    pub fn new(tensor: Tensor) -> Self {
        Self { elements: Parameter::new(tensor), is_optional: false }
    }

    /// The elements, for reading.
    pub fn view(&self) -> View<'_> {
        self.elements.view()
    }

    /// The elements, as a destination.
    pub fn view_mut(&self) -> ViewMut<'_> {
        self.elements.view_mut()
    }
}

impl Input for Buffer {}
impl sealed::Source for Buffer {}
impl sealed::Input for Buffer {
    fn resolve(&self, _: &Scope<'_>) -> Result<View<'_>> {
        Ok(self.view())
    }
}

/// A field for a module that behaves differently in training. [`Module::train`] and
/// [`Module::eval`] set it, and the default is training.
#[derive(Debug, Default)]
pub struct Mode {
    /// It guards no other memory, so accesses are relaxed.
    is_evaluating: AtomicBool,
}

impl Mode {
    /// Whether the module is in training mode.
    #[doc(alias = "training")]
    pub fn is_training(&self) -> bool {
        !self.is_evaluating.load(Relaxed)
    }
}

macro_rules! members {
    ($($name:ident),*) => {$(
        impl Module for $name {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                visitor.found(Member::$name(self));
            }
        }
    )*};
}

members!(Parameter, Buffer, Mode);

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(position, module)| visitor.add(position, module));
    }
}

macro_rules! holders {
    ($([$($generics:tt)*] $type:ty => $held:ty;)*) => {$(
        impl<$($generics)*> Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                <$held>::visit(self, visitor);
            }
        }
    )*};
}

holders! {
    [M: Module] Vec<M> => [M];
    [M: Module, const N: usize] [M; N] => [M];
    [M: Module + ?Sized] &M => M;
    [M: Module + ?Sized] Box<M> => M;
    [M: Module + ?Sized] std::sync::Arc<M> => M;
}

macro_rules! tuples {
    ($(($($type:ident $position:tt),*))*) => {$(
        impl<$($type: Module),*> Module for ($($type,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.add($position, &self.$position);)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
