//! Lowering the learning rate when a metric stops improving.

use super::require;
use crate::Result;

/// The settings of [`Optimizer::reduce_on_plateau`](super::Optimizer::reduce_on_plateau), which is
/// PyTorch's `ReduceLROnPlateau`. The optimiser keeps the progress, and saves it with its state.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Plateau {
    maximize: bool,
    factor: f64,
    patience: u64,
    threshold: f64,
    absolute: bool,
    cooldown: u64,
    min_rate: f64,
    eps: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub best: Option<f64>,
    pub bad_epochs: u64,
    /// The epochs of the cooldown that remain.
    pub cooldown: u64,
}

impl Default for Plateau {
    fn default() -> Self {
        Self {
            maximize: false,
            factor: 0.1,
            patience: 10,
            threshold: 1e-4,
            absolute: false,
            cooldown: 0,
            min_rate: 0.0,
            eps: 1e-8,
        }
    }
}

impl Plateau {
    plain_setters! {
        /// Whether a higher metric is better, as for accuracy. The default is a lower one.
        maximize: bool,
        /// What the learning rates are multiplied by, below 1. The default is 0.1.
        factor: f64,
        /// The epochs with no improvement that are tolerated. The default is 10.
        patience: u64,
        /// The least change from the best metric that counts, as a fraction of it. The default is
        /// 1e-4.
        threshold: f64,
        /// Whether the threshold is a difference instead.
        absolute: bool,
        /// The epochs after a reduction that do not count. The default is 0.
        cooldown: u64,
        /// No learning rate is lowered past this. The default is 0.
        min_rate: f64,
        /// A reduction by no more than this is not made. The default is 1e-8.
        eps: f64,
    }

    fn improves(&self, best: Option<f64>, metric: f64) -> bool {
        let (sign, worst) =
            if self.maximize { (1.0, f64::NEG_INFINITY) } else { (-1.0, f64::INFINITY) };
        // Unlike PyTorch's, a relative threshold demands an improvement of a negative metric too.
        let bar = best.map_or(worst, |best| {
            if self.absolute {
                best + sign * self.threshold
            } else {
                best * (1.0 + sign * best.signum() * self.threshold)
            }
        });
        sign * metric > sign * bar
    }

    /// Notes a metric, and returns whether the rates are to be lowered.
    pub(super) fn is_reached(&self, progress: &mut Progress, metric: f64) -> Result<bool> {
        require(
            (0.0..1.0).contains(&self.factor),
            "plateau: factor must be 0 or more, and below 1",
        )?;
        let are_valid = self.threshold >= 0.0 && self.min_rate >= 0.0 && self.eps >= 0.0;
        require(are_valid, "plateau: threshold, min_rate and eps must be 0 or more")?;
        if self.improves(progress.best, metric) {
            (progress.best, progress.bad_epochs) = (Some(metric), 0);
        } else {
            progress.bad_epochs = progress.bad_epochs.saturating_add(1);
        }
        if progress.cooldown > 0 {
            (progress.cooldown, progress.bad_epochs) = (progress.cooldown - 1, 0);
        }
        let is_reached = progress.bad_epochs > self.patience;
        if is_reached {
            (progress.cooldown, progress.bad_epochs) = (self.cooldown, 0);
        }
        Ok(is_reached)
    }

    /// Returns whether it changed the rate.
    pub(super) fn lower(&self, rate: &mut f64) -> bool {
        let lower = (*rate * self.factor).max(self.min_rate);
        let changes = *rate - lower > self.eps;
        if changes {
            *rate = lower;
        }
        changes
    }
}
