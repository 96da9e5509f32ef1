//! The operations of the `train` feature, as methods of a value.

use crate::{CrossEntropyOptions, Input, OptionalInput, Reduction, Result, TensorRef, Value};

/// # Losses and dropout
///
/// They need the `train` feature. `self` is the prediction. A loss has PyTorch's defaults and gives
/// the mean, and its `_with` form takes the arguments of `Context`'s method.
impl Value<'_> {
    #[doc = same_as!(cross_entropy)]
    #[doc(alias("nll_loss", "CrossEntropyLoss"))]
    pub fn cross_entropy(&self, target: impl Input) -> Result<Self> {
        self.cross_entropy_with(target, None, Reduction::Mean, &CrossEntropyOptions::new())
    }

    #[doc = same_as!(binary_cross_entropy_with_logits)]
    #[doc(alias = "BCEWithLogitsLoss")]
    pub fn binary_cross_entropy_with_logits(&self, target: impl Input) -> Result<Self> {
        self.binary_cross_entropy_with_logits_with(target, None, None, Reduction::Mean)
    }

    #[doc = same_as!(mse_loss)]
    #[doc(alias = "MSELoss")]
    pub fn mse_loss(&self, target: impl Input) -> Result<Self> {
        self.mse_loss_with(target, Reduction::Mean)
    }

    #[doc = same_as!(huber_loss)]
    #[doc(alias("smooth_l1_loss", "HuberLoss"))]
    pub fn huber_loss(&self, target: impl Input) -> Result<Self> {
        self.huber_loss_with(target, 1.0, Reduction::Mean)
    }

    methods! {
        cross_entropy_with = cross_entropy[target][class_weights](
            reduction: Reduction, options: &CrossEntropyOptions
        );
        binary_cross_entropy_with_logits_with
            = binary_cross_entropy_with_logits[target][weight, positive_weight](reduction: Reduction);
        mse_loss_with = mse_loss[target](reduction: Reduction);
        huber_loss_with = huber_loss[target](delta: f64, reduction: Reduction);
        #[doc(alias("kl_div", "KLDivLoss"))]
        kl_divergence[target](log_target: bool, reduction: Reduction);
        dropout(probability: f64);
    }

    #[doc = same_as!(batch_norm_train)]
    pub fn batch_norm_train(
        &self,
        running: Option<(&mut TensorRef, &mut TensorRef)>,
        weight: impl OptionalInput,
        bias: impl OptionalInput,
        momentum: f64,
        eps: f64,
    ) -> Result<Self> {
        let scope = self.scope_with(&[&weight, &bias])?;
        let (weight, bias) = (weight.resolve_optional(&scope)?, bias.resolve_optional(&scope)?);
        let (weight, bias) = (weight.as_deref(), bias.as_deref());
        Ok(scope.value(scope.ctx.batch_norm_train(self, running, weight, bias, momentum, eps)?))
    }
}

/// # Sparse gradients
impl Value<'_> {
    methods! {
        /// `self` is the table.
        sparse_embedding[indices](padding_index: Option<usize>);
    }
}
