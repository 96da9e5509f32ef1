//! The RMSprop step on one parameter.

use crate::{Context, Result, TensorRef, sys};

options! {
    /// The settings of [`Context::rmsprop_step`].
    RmsPropOptions(tl_rmsprop_options) {
        /// This multiple of the parameter is added to the gradient. The default is 0.
        weight_decay: f64,
        /// The fraction of the velocity that each step keeps. The default is 0.
        momentum: f64,
    }
    flags {
        /// Whether to divide by the gradient's standard deviation, and not its root mean square.
        centered = TL_RMSPROP_CENTERED,
    }
}

impl RmsPropOptions {
    /// The decay rate of the running means. The default is 0.99.
    pub fn alpha(self, alpha: f64) -> Self {
        Self(sys::tl_rmsprop_options { alpha, ..self.with_explicit_defaults() })
    }

    /// Added to the denominator. The default is 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self(sys::tl_rmsprop_options { eps, ..self.with_explicit_defaults() })
    }

    /// The same settings with the defaults filled in, so that zero means zero.
    pub(crate) fn with_explicit_defaults(self) -> sys::tl_rmsprop_options {
        let flags = self.0.flags | u64::from(sys::TL_RMSPROP_NO_DEFAULTS);
        let filled = sys::tl_rmsprop_options { alpha: 0.99, eps: 1e-8, flags, ..self.0 };
        if flags == self.0.flags { self.0 } else { filled }
    }
}

/// # RMSprop
///
/// It needs the feature `train`.
impl Context {
    /// One step of `torch.optim.RMSprop`. The state starts as zeros in the parameter's shape and
    /// dtype, or f32 for f16 and bf16. `mean` is needed only if it is centered, and `velocity` only
    /// with momentum.
    #[allow(clippy::too_many_arguments)]
    pub fn rmsprop_step(
        &self,
        parameter: &mut TensorRef,
        gradient: &TensorRef,
        square_mean: &mut TensorRef,
        mean: Option<&mut TensorRef>,
        velocity: Option<&mut TensorRef>,
        learning_rate: f64,
        options: &RmsPropOptions,
    ) -> Result<()> {
        let rate = learning_rate;
        call!(
            self,
            tl_rmsprop_step(parameter, gradient, square_mean, mean, velocity, rate, options)
        )
    }
}
