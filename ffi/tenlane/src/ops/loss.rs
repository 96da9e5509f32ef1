//! Loss functions and dropout.

use crate::ffi::set_flag;
use crate::{Context, TensorRef, sys};

codes! {
    /// How a loss combines its terms.
    #[derive(Default)]
    Reduction {
        /// Their mean, which is NaN if there are none.
        #[default]
        Mean = TL_REDUCTION_MEAN,
        /// Their sum.
        Sum = TL_REDUCTION_SUM,
        /// The terms themselves.
        None = TL_REDUCTION_NONE,
        /// Their sum divided by the size of axis 0. Only [`Context::kl_divergence`] takes it.
        BatchMean = TL_REDUCTION_BATCH_MEAN,
    }
}

options! {
    /// The settings of [`Context::cross_entropy`].
    CrossEntropyOptions(tl_cross_entropy_options) {
        /// The fraction of each target, up to 1, that is spread over all classes. The default is 0.
        label_smoothing: f64,
    }
}

impl CrossEntropyOptions {
    /// A sample with this class index has no loss and no gradient, and does not count in the mean.
    /// The default is -100.
    pub fn ignore_index(mut self, index: i64) -> Self {
        self.0.ignore_index = index;
        set_flag(&mut self.0.flags, sys::TL_CROSS_ENTROPY_IGNORE_ZERO, index == 0);
        self
    }
}

/// # Losses and dropout
///
/// They take floats, and need the feature `train`.
impl Context {
    operations! {
        /// `F.cross_entropy` of `logits` of shape `[N, C, ...]` or `[C]`. `target` is either class
        /// indices, of any integer dtype and in that shape without `C`, or class probabilities like
        /// `logits`. `class_weights` has shape `[C]`.
        ///
        /// ```
        /// # use tenlane::*;
        /// # let ctx = Context::new()?;
        /// let logits = ctx.tensor(&[2, 2], &[3.0f32, 3.0, 0.0, 9.0])?;
        /// let labels = ctx.tensor(&[2], &[1, -100])?;
        /// let options = CrossEntropyOptions::new();
        /// let loss = ctx.cross_entropy(&logits, &labels, None, Reduction::Mean, &options)?;
        /// assert_close!(loss, ctx.full(DType::F32, &[], 2f32.ln())?);
        /// # Ok::<(), Error>(())
        /// ```
        #[doc(alias = "nll_loss")]
        fn cross_entropy, cross_entropy_into(
            logits: &TensorRef, target: &TensorRef, class_weights: Option<&TensorRef>,
            reduction: Reduction, options: &CrossEntropyOptions
        ) = tl_cross_entropy(logits, target, class_weights, reduction, options);
        /// `F.binary_cross_entropy_with_logits`. `target` has the shape of `logits`, to which the
        /// weights broadcast. `weight` multiplies each term, and `positive_weight` its part for a
        /// positive target.
        fn binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_into(
            logits: &TensorRef, target: &TensorRef, weight: Option<&TensorRef>,
            positive_weight: Option<&TensorRef>, reduction: Reduction
        ) = tl_binary_cross_entropy_with_logits(logits, target, weight, positive_weight, reduction);
        /// `F.mse_loss`: the squared error. `target` has the shape of `x`, and is not broadcast.
        fn mse_loss, mse_loss_into(x: &TensorRef, target: &TensorRef, reduction: Reduction)
            = tl_mse_loss(x, target, reduction);
        /// `F.huber_loss`: half the squared error up to an error of `delta`, and linear beyond. At
        /// 1, PyTorch's default, this is also `F.smooth_l1_loss`.
        #[doc(alias = "smooth_l1_loss")]
        fn huber_loss, huber_loss_into(
            x: &TensorRef, target: &TensorRef, delta: f64, reduction: Reduction
        ) = tl_huber_loss(x, target, delta, reduction);
        /// `F.kl_div`: `target * (log(target) - x)`, where `x` is log-probabilities. `target` is
        /// probabilities, or their logarithms with `log_target`. The mean divergence of a batch's
        /// rows is [`Reduction::BatchMean`].
        #[doc(alias = "kl_div")]
        fn kl_divergence, kl_divergence_into(
            x: &TensorRef, target: &TensorRef, log_target: bool, reduction: Reduction
        ) = tl_kl_divergence(x, target, log_target, reduction);
        /// `F.dropout` in training: multiplies each element by 0 with this probability, and
        /// otherwise by `1 / (1 - probability)`. The mask comes from the context's generator.
        fn dropout, dropout_into, dropout_assign(x: &TensorRef, probability: f64)
            = tl_dropout(x, probability);
    }
}
