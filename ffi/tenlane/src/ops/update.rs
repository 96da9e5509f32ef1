//! Optimiser steps, in place.

use std::ops::DerefMut;

use crate::{Context, DType, Result, Tensor, TensorRef, sys};

options! {
    /// The settings of [`Context::sgd_step`].
    SgdOptions(tl_sgd_options) {
        /// The momentum factor: the fraction of the velocity that each step keeps. The default is
        /// 0.
        momentum: f64,
        /// The L2 penalty: this multiple of the parameter is added to the gradient. The default is
        /// 0.
        weight_decay: f64,
        /// The fraction of the gradient that is left out of the velocity. The default is 0. As in
        /// PyTorch, the first step is not dampened.
        dampening: f64,
    }
    flags {
        /// Whether to use Nesterov momentum.
        nesterov = TL_SGD_NESTEROV,
    }
}

options! {
    /// The settings of [`Context::adam_step`].
    AdamOptions(tl_adam_options) {
        /// This multiple of the parameter is added to the gradient. The default is 0, even when it
        /// is decoupled, where PyTorch's `AdamW` has 0.01.
        weight_decay: f64,
    }
    flags {
        /// Whether the weight decay is decoupled, as in AdamW: it shrinks the parameter itself.
        decoupled = TL_ADAM_DECOUPLED,
    }
}

impl AdamOptions {
    /// The decay rates of the two moments. The defaults are 0.9 and 0.999.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self(sys::tl_adam_options { beta1, beta2, ..self.with_explicit_defaults() })
    }

    /// Added to the denominator. The default is 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self(sys::tl_adam_options { eps, ..self.with_explicit_defaults() })
    }

    /// The same settings with the defaults filled in, so that zero means zero.
    pub(crate) fn with_explicit_defaults(self) -> sys::tl_adam_options {
        let flags = self.0.flags | u64::from(sys::TL_ADAM_NO_DEFAULTS);
        if flags == self.0.flags {
            return self.0;
        }
        sys::tl_adam_options { beta1: 0.9, beta2: 0.999, eps: 1e-8, flags, ..self.0 }
    }
}

/// Adam's state for one parameter. It starts as zeros. Workers that train one parameter together
/// build it from three [`SharedTensor`](crate::SharedTensor)s.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdamState<T = Tensor> {
    /// The running mean of the gradient, in the parameter's shape, and in its dtype or, for f16 and
    /// bf16, in f32.
    pub first_moment: T,
    /// The running mean of the squared gradient, with the same shape and choice of dtype.
    pub second_moment: T,
    /// One i64 element that counts the steps. It is advanced atomically.
    pub step: T,
}

impl<T> AdamState<T> {
    /// A state from existing tensors, such as shared or saved ones.
    pub fn from_parts(first_moment: T, second_moment: T, step: T) -> Self {
        Self { first_moment, second_moment, step }
    }
}

impl AdamState {
    /// The state of a parameter that has taken no step. The moments of f16 and bf16 are f32.
    pub fn new(ctx: &Context, parameter: &TensorRef) -> Result<Self> {
        let dtype = match parameter.dtype() {
            DType::F16 | DType::BF16 => DType::F32,
            other => other,
        };
        let moment = || ctx.zeros(dtype, parameter.shape());
        let step = ctx.zeros(DType::I64, &[])?;
        Ok(Self { first_moment: moment()?, second_moment: moment()?, step })
    }
}

/// # Optimiser steps
///
/// Workers that step one shared parameter concurrently can overwrite each other's changes to an
/// element, as in Hogwild, unless they hold a lock.
impl Context {
    /// One step of `torch.optim.SGD`. `velocity`, PyTorch's momentum buffer, starts as zeros and is
    /// needed only with momentum. For an f16 or bf16 parameter it may be f32, which is more
    /// accurate.
    pub fn sgd_step(
        &self,
        parameter: &mut TensorRef,
        gradient: &TensorRef,
        velocity: Option<&mut TensorRef>,
        learning_rate: f64,
        options: &SgdOptions,
    ) -> Result<()> {
        call!(self, tl_sgd_step(parameter, gradient, velocity, learning_rate, options))
    }

    /// One step of `torch.optim.Adam` or `AdamW`.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Context::new()?;
    /// let mut weight = ctx.zeros(DType::F32, &[3])?;
    /// let mut state = AdamState::new(&ctx, &weight)?;
    /// let gradient = ctx.tensor(&[3], &[1.0f32, -4.0, 0.0])?;
    /// ctx.adam_step(&mut weight, &gradient, &mut state, 0.1, &AdamOptions::new())?;
    /// assert_close!(weight, ctx.tensor(&[3], &[-0.1f32, 0.1, 0.0])?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn adam_step<T: DerefMut<Target = TensorRef>>(
        &self,
        parameter: &mut TensorRef,
        gradient: &TensorRef,
        state: &mut AdamState<T>,
        learning_rate: f64,
        options: &AdamOptions,
    ) -> Result<()> {
        let (first, second) = (&mut *state.first_moment, &mut *state.second_moment);
        let step = &mut *state.step;
        call!(self, tl_adam_step(parameter, gradient, first, second, step, learning_rate, options))
    }

    /// `torch.nn.utils.clip_grad_norm_`: scales the gradients by one factor, so that the L2 norm of
    /// all their elements together is at most `max_norm`. Returns the norm before clipping.
    #[doc(alias = "clip_grad_norm_")]
    pub fn clip_gradient_norm(
        &self,
        gradients: &mut [&mut TensorRef],
        max_norm: f64,
    ) -> Result<f64> {
        let raw: Vec<_> = gradients.iter_mut().map(|gradient| gradient.as_raw_mut()).collect();
        let mut norm = 0.0;
        // SAFETY: the handles are borrowed for writing until the call returns.
        self.check(unsafe {
            sys::tl_clip_gradient_norm(self.as_raw(), raw.as_ptr(), raw.len(), max_norm, &mut norm)
        })?;
        Ok(norm)
    }
}
