//! What differs between the optimisers: their settings, their state and their C function.

use super::Optimizer;
use crate::ffi::set_flag;
use crate::{AdamOptions, Error, ErrorKind, Result, RmsPropOptions, sys};

/// The most tensors in one parameter's state.
pub const MAX_STATE: usize = 3;

type RawState = [*mut sys::tl_tensor; MAX_STATE];
type StepAll<U> = unsafe extern "C" fn(*mut sys::tl_context, *const U, usize) -> sys::tl_status;

/// The algorithm of an [`Optimizer`], for code that takes any. Only this crate implements it.
#[expect(private_bounds, reason = "sealed")]
pub trait Algorithm: Rule {}

impl<A: Rule> Algorithm for A {}

pub(super) trait Rule {
    const NAME: &str;
    /// PyTorch's names for the state. Every parameter that has stepped has the first `REQUIRED`.
    const STATE: &[&str];
    const REQUIRED: usize;
    const STEP_ALL: StepAll<Self::Update>;
    type Options: Copy + Send + Sync;
    type Update;

    fn defaults() -> Self::Options;
    fn momentum(options: &mut Self::Options) -> &mut f64;
    /// Whether a step with these options needs this tensor of the state.
    fn uses(options: &Self::Options, slot: usize) -> bool;
    fn update(
        parameter: *mut sys::tl_tensor,
        gradient: *const sys::tl_tensor,
        state: RawState,
        learning_rate: f64,
        options: &Self::Options,
    ) -> Self::Update;

    /// The field for the indices of a sparse gradient.
    fn indices(_: &mut Self::Update) -> Result<&mut *const sys::tl_tensor> {
        let remedy = "use Sgd or Adam for the table, or Gradients::densify";
        let message = format!("step: {} takes no sparse gradient: {remedy}", Self::NAME);
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}

/// Implements the part of [`Rule`] that fills in a C struct, whose fields for the state are named,
/// and last any that is for the indices of a sparse gradient.
macro_rules! updates {
    ($step_all:ident($update:ident { $($field:ident),+ }, $options:ident) $(, $indices:ident)?) => {
        const STEP_ALL: StepAll<Self::Update> = sys::$step_all;
        type Options = sys::$options;
        type Update = sys::$update;

        fn update(
            parameter: *mut sys::tl_tensor,
            gradient: *const sys::tl_tensor,
            [$($field,)+ ..]: RawState,
            learning_rate: f64,
            options: &Self::Options,
        ) -> Self::Update {
            sys::$update {
                parameter, gradient, $($field,)+ learning_rate, options, $($indices: std::ptr::null())?
            }
        }

        $(fn indices(update: &mut Self::Update) -> Result<&mut *const sys::tl_tensor> {
            Ok(&mut update.$indices)
        })?
    };
}

/// Declares a setter for each of these fields and flags of the latest group's options.
macro_rules! group_setters {
    ($($(#[$doc:meta])* $field:ident,)* $(; $(#[$flag_doc:meta])* $flag:ident = $bit:ident,)?) => {
        $(
            $(#[$doc])*
            #[must_use]
            pub fn $field(self, $field: f64) -> Self {
                self.with(|options| options.$field = $field)
            }
        )*
        $(
            $(#[$flag_doc])*
            #[must_use]
            pub fn $flag(self, $flag: bool) -> Self {
                self.with(|options| set_flag(&mut options.flags, sys::$bit, $flag))
            }
        )?
    };
}

/// `torch.optim.SGD`. [`Optimizer`] has the methods that all optimisers share.
pub type Sgd = Optimizer<SgdRule>;

/// The algorithm of [`Sgd`].
#[derive(Debug)]
#[non_exhaustive]
pub enum SgdRule {}

impl Rule for SgdRule {
    const NAME: &str = "Sgd";
    const STATE: &[&str] = &["momentum_buffer"];
    const REQUIRED: usize = 0;
    updates!(tl_sgd_step_all(tl_sgd_update { velocity }, tl_sgd_options), indices);

    fn defaults() -> Self::Options {
        Self::Options::default()
    }

    fn momentum(options: &mut Self::Options) -> &mut f64 {
        &mut options.momentum
    }

    fn uses(options: &Self::Options, _: usize) -> bool {
        options.momentum != 0.0
    }
}

impl Sgd {
    group_setters! {
        /// The fraction of the velocity that each step keeps. The default is 0.
        momentum,
        /// The fraction of the gradient that is left out of the velocity. The default is 0.
        dampening,
        /// This multiple of the parameter is added to the gradient. The default is 0.
        weight_decay,
        ;
        /// Whether to use Nesterov momentum.
        nesterov = TL_SGD_NESTEROV,
    }
}

/// `torch.optim.Adam`. [`Optimizer`] has the methods that all optimisers share.
pub type Adam = Optimizer<AdamRule<false>>;

/// `torch.optim.SparseAdam`. It is [`Adam`], which steps a sparse gradient that way, and so serves a
/// whole model.
pub type SparseAdam = Adam;

/// `torch.optim.AdamW`: Adam with decoupled weight decay. [`Optimizer`] has the methods that all
/// optimisers share.
pub type AdamW = Optimizer<AdamRule<true>>;

/// The algorithm of [`Adam`] and [`AdamW`].
#[derive(Debug)]
#[non_exhaustive]
pub enum AdamRule<const DECOUPLED: bool> {}

impl<const DECOUPLED: bool> Rule for AdamRule<DECOUPLED> {
    const NAME: &str = if DECOUPLED { "AdamW" } else { "Adam" };
    const STATE: &[&str] = &["exp_avg", "exp_avg_sq", "step"];
    const REQUIRED: usize = 3;
    updates!(
        tl_adam_step_all(tl_adam_update { first_moment, second_moment, step }, tl_adam_options),
        indices
    );

    fn defaults() -> Self::Options {
        let weight_decay = if DECOUPLED { 0.01 } else { 0.0 };
        AdamOptions::new().decoupled(DECOUPLED).weight_decay(weight_decay).with_explicit_defaults()
    }

    fn momentum(options: &mut Self::Options) -> &mut f64 {
        &mut options.beta1
    }

    fn uses(_: &Self::Options, _: usize) -> bool {
        true
    }
}

impl<const DECOUPLED: bool> Optimizer<AdamRule<DECOUPLED>> {
    /// The decay rates of the two moments. The defaults are 0.9 and 0.999.
    #[must_use]
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        self.with(|options| (options.beta1, options.beta2) = (beta1, beta2))
    }

    group_setters! {
        /// Added to the denominator. The default is 1e-8.
        eps,
        /// For [`Adam`], this multiple of the parameter is added to the gradient, and the default is
        /// 0. [`AdamW`] shrinks the parameter by this times the learning rate, and has 0.01.
        weight_decay,
    }
}

/// `torch.optim.RMSprop`. [`Optimizer`] has the methods that all optimisers share.
pub type RmsProp = Optimizer<RmsPropRule>;

/// The algorithm of [`RmsProp`].
#[derive(Debug)]
#[non_exhaustive]
pub enum RmsPropRule {}

impl Rule for RmsPropRule {
    const NAME: &str = "RmsProp";
    const STATE: &[&str] = &["square_avg", "grad_avg", "momentum_buffer"];
    const REQUIRED: usize = 1;
    updates!(tl_rmsprop_step_all(
        tl_rmsprop_update { square_mean, mean, velocity },
        tl_rmsprop_options
    ));

    fn defaults() -> Self::Options {
        RmsPropOptions::new().with_explicit_defaults()
    }

    fn momentum(options: &mut Self::Options) -> &mut f64 {
        &mut options.momentum
    }

    fn uses(options: &Self::Options, slot: usize) -> bool {
        let is_centered = options.flags & u64::from(sys::TL_RMSPROP_CENTERED) != 0;
        [true, is_centered, options.momentum != 0.0][slot]
    }
}

impl RmsProp {
    group_setters! {
        /// The decay rate of the running means. The default is 0.99.
        alpha,
        /// Added to the denominator. The default is 1e-8.
        eps,
        /// The fraction of the velocity that each step keeps. The default is 0.
        momentum,
        /// This multiple of the parameter is added to the gradient. The default is 0.
        weight_decay,
        ;
        /// Whether to divide by the gradient's standard deviation, and not its root mean square.
        centered = TL_RMSPROP_CENTERED,
    }
}
