//! Learning-rate schedules, as functions of time.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use super::require;
use crate::Result;

/// A learning rate as a function of the initial one and of the time, which counts steps or epochs
/// from 0. A schedule has no state, so a resumed run needs only the time.
/// [`Optimizer::apply_schedule`](super::Optimizer::apply_schedule) applies one, and reports an
/// invalid setting.
///
/// ```
/// # use tenlane::optim::Schedule;
/// let schedule = Schedule::linear(1.0, 0.0, 900).after_warm_up(100);
/// assert_eq!(schedule.rate(2.0, 50)?, 1.0);
/// assert_eq!(schedule.rate(2.0, 100)?, 2.0);
/// assert_eq!(schedule.rate(2.0, 1000)?, 0.0);
/// # Ok::<(), tenlane::Error>(())
/// ```
#[doc(alias = "lr_scheduler")]
#[derive(Clone)]
#[must_use]
pub struct Schedule(Arc<dyn Fn(f64, u64) -> Result<Point> + Send + Sync>);

pub(super) struct Point {
    pub rate: f64,
    pub momentum: Option<f64>,
}

fn line(start: f64, end: f64, fraction: f64) -> f64 {
    start + (end - start) * fraction
}

/// Half a cosine wave, as the fraction goes from 0 to 1.
fn wave(start: f64, end: f64, fraction: f64) -> f64 {
    line(end, start, (1.0 + (PI * fraction).cos()) / 2.0)
}

impl Schedule {
    fn of_rates(rate: impl Fn(f64, u64) -> Result<f64> + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |initial, time| {
            Ok(Point { rate: rate(initial, time)?, momentum: None })
        }))
    }

    /// The initial rate times a function of the time.
    #[doc(alias = "LambdaLR")]
    pub fn from_fn(factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self::of_rates(move |initial, time| Ok(initial * factor(time)))
    }

    /// The initial rate times `factor`, at any time.
    #[doc(alias = "ConstantLR")]
    pub fn constant(factor: f64) -> Self {
        Self::from_fn(move |_| factor)
    }

    /// Multiplies the rate by `gamma` after each `period`.
    #[doc(alias = "StepLR")]
    pub fn step(period: u64, gamma: f64) -> Self {
        Self::of_rates(move |initial, time| {
            require(period > 0, "step schedule: the period must be above 0")?;
            Ok(initial * gamma.powf((time / period) as f64))
        })
    }

    /// Multiplies the rate by `gamma` at each of these times.
    #[doc(alias = "MultiStepLR")]
    pub fn multi_step(milestones: &[u64], gamma: f64) -> Self {
        let mut sorted = milestones.to_vec();
        sorted.sort_unstable();
        Self::from_fn(move |time| gamma.powf(sorted.partition_point(|&at| at <= time) as f64))
    }

    /// Multiplies the rate by `gamma` each time.
    #[doc(alias = "ExponentialLR")]
    pub fn exponential(gamma: f64) -> Self {
        Self::step(1, gamma)
    }

    /// The initial rate times a factor that goes in a line from `start` to `end` over `duration`,
    /// and then stays there.
    #[doc(alias = "LinearLR")]
    pub fn linear(start: f64, end: f64, duration: u64) -> Self {
        Self::from_fn(move |time| {
            if time < duration { line(start, end, time as f64 / duration as f64) } else { end }
        })
    }

    /// Half a cosine wave from the initial rate down to `min_rate` over `duration`. As in PyTorch,
    /// it then rises again.
    #[doc(alias = "CosineAnnealingLR")]
    pub fn cosine(duration: u64, min_rate: f64) -> Self {
        Self::of_rates(move |initial, time| {
            require(duration > 0, "cosine schedule: the duration must be above 0")?;
            Ok(wave(initial, min_rate, time as f64 / duration as f64))
        })
    }

    /// A [`cosine`](Self::cosine) that restarts after `period`. Each period is `growth` times as
    /// long as the one before.
    #[doc(alias = "CosineAnnealingWarmRestarts")]
    pub fn cosine_with_restarts(period: u64, growth: u64, min_rate: f64) -> Self {
        Self::of_rates(move |initial, time| {
            let are_valid = period > 0 && growth > 0;
            require(are_valid, "cosine schedule: the period and its growth must be above 0")?;
            let (mut time, mut period) = (if growth == 1 { time % period } else { time }, period);
            while time >= period {
                (time, period) = (time - period, period.saturating_mul(growth));
            }
            Ok(wave(initial, min_rate, time as f64 / period as f64))
        })
    }

    /// The one-cycle policy: the rate rises to the optimiser's initial one, which is PyTorch's
    /// `max_lr`, and is far lower by the last of `duration` steps. The momentum does the opposite.
    /// A time past `duration` is an error.
    #[doc(alias = "OneCycleLR")]
    pub fn one_cycle(duration: u64, options: &OneCycleOptions) -> Self {
        let options = *options;
        Self(Arc::new(move |peak, time| options.point(peak, time, duration)))
    }

    /// This schedule for `duration`, and then `next`, whose time starts at 0.
    #[doc(alias = "SequentialLR")]
    pub fn then(self, duration: u64, next: Self) -> Self {
        Self(Arc::new(move |initial, time| match time.checked_sub(duration) {
            None => self.0(initial, time),
            Some(since) => next.0(initial, since),
        }))
    }

    /// This schedule, after `duration` in which the rate rises in a line from 0 to its first one.
    #[doc(alias = "warmup")]
    pub fn after_warm_up(self, duration: u64) -> Self {
        let later = self.clone();
        let warm_up = Self(Arc::new(move |initial, time| {
            let first = later.0(initial, 0)?;
            Ok(Point { rate: line(0.0, first.rate, time as f64 / duration as f64), ..first })
        }));
        warm_up.then(duration, self)
    }

    /// The rate at `time` for this initial one.
    pub fn rate(&self, initial: f64, time: u64) -> Result<f64> {
        self.point(initial, time).map(|point| point.rate)
    }

    pub(super) fn point(&self, initial: f64, time: u64) -> Result<Point> {
        let point = self.0(initial, time)?;
        let is_valid = point.rate.is_finite() && point.rate >= 0.0;
        require(is_valid, "the schedule gives a learning rate that is negative or not finite")?;
        Ok(point)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").finish_non_exhaustive()
    }
}

/// The settings of [`Schedule::one_cycle`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OneCycleOptions {
    rise: f64,
    start_divisor: f64,
    final_divisor: f64,
    linear: bool,
    three_phase: bool,
    momentum: Option<(f64, f64)>,
}

impl Default for OneCycleOptions {
    fn default() -> Self {
        Self {
            rise: 0.3,
            start_divisor: 25.0,
            final_divisor: 1e4,
            linear: false,
            three_phase: false,
            momentum: Some((0.85, 0.95)),
        }
    }
}

impl OneCycleOptions {
    plain_setters! {
        /// The fraction of the duration in which the rate rises. The default is 0.3.
        #[doc(alias = "pct_start")]
        rise: f64,
        /// The first rate is the peak divided by this. The default is 25.
        #[doc(alias = "div_factor")]
        start_divisor: f64,
        /// The last rate is the first divided by this. The default is 1e4.
        #[doc(alias = "final_div_factor")]
        final_divisor: f64,
        /// Whether each phase is a line. The default is half a cosine wave.
        linear: bool,
        /// Whether the rate falls back to the first one as quickly as it rose, and only then to the
        /// last.
        three_phase: bool,
        /// The momentum at the peak rate and at both ends, or `None` to leave it alone. The default
        /// is 0.85 and 0.95.
        momentum: Option<(f64, f64)>,
    }

    fn point(&self, peak: f64, time: u64, duration: u64) -> Result<Point> {
        require(duration > 0, "one-cycle schedule: the duration must be above 0")?;
        require(time <= duration, "one-cycle schedule: the time is past its duration")?;
        require((0.0..=1.0).contains(&self.rise), "one-cycle schedule: rise must be from 0 to 1")?;
        let are_positive = self.start_divisor > 0.0 && self.final_divisor > 0.0;
        require(are_positive, "one-cycle schedule: the divisors must be above 0")?;

        // The time, rate and momentum at each end of a phase.
        let (low, high) = self.momentum.unwrap_or_default();
        let (first, peak_time) = (peak / self.start_divisor, self.rise * duration as f64 - 1.0);
        let top = (peak_time, peak, low);
        let back = if self.three_phase { (2.0 * peak_time, first, high) } else { top };
        let last = (duration as f64 - 1.0, first / self.final_divisor, high);
        let time = last.0.min(time as f64);
        let phases = [((0.0, first, high), top), (top, back)];
        let (from, to) = phases.into_iter().find(|(_, to)| time <= to.0).unwrap_or((back, last));
        let fraction = if to.0 > from.0 { (time - from.0) / (to.0 - from.0) } else { 1.0 };
        let between = |start, end| (if self.linear { line } else { wave })(start, end, fraction);
        Ok(Point {
            rate: between(from.1, to.1),
            momentum: self.momentum.map(|_| between(from.2, to.2)),
        })
    }
}
