//! Metrics that every process adds to, and the learning curve that one draws from them.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tenlane::{Context, DType, Field, WritableBundle};

/// Gymnasium calls the task solved when the mean return of `WINDOW` episodes passes this.
const GOAL: f64 = 475.0;
const WINDOW: usize = 100;
/// The curve gets a row when the mean has moved this far.
const ROW_CHANGE: f64 = 40.0;

/// The counts of episodes and their steps, and the latest returns, in shared memory.
pub struct Scores(WritableBundle);

impl Scores {
    pub fn create(ctx: &Context) -> Result<Self> {
        let fields = [("episodes", &[][..]), ("steps", &[]), ("returns", &[WINDOW])];
        let fields = fields.map(|(name, shape)| Field::new(name, DType::I64, shape));
        Ok(Self(WritableBundle::create(ctx, "scores", &fields)?))
    }

    pub fn open(ctx: &Context) -> Result<Self> {
        Ok(Self(WritableBundle::open(ctx, "scores")?))
    }

    /// Adds an episode, whose return is its number of steps.
    pub fn record(&self, ctx: &Context, steps: usize) -> Result<()> {
        let episode = ctx.atomic::<i64>(&self.0.get("episodes")?, 0).fetch_add(1)?;
        ctx.atomic(&self.0.get("returns")?, episode as usize % WINDOW).store(steps as i64)?;
        ctx.atomic(&self.0.get("steps")?, 0).fetch_add(steps as i64)?;
        Ok(())
    }

    pub fn episodes(&self, ctx: &Context) -> Result<u64> {
        self.count(ctx, "episodes")
    }

    fn count(&self, ctx: &Context, name: &str) -> Result<u64> {
        Ok(ctx.atomic::<i64>(&self.0.get(name)?, 0).load()? as u64)
    }
}

/// A progress bar towards the goal, and the learning curve above it.
pub struct Curve {
    bar: ProgressBar,
    start: Instant,
    max_steps: u64,
    last_row: f64,
}

impl Curve {
    pub fn start(max_steps: u64) -> Result<Self> {
        writeln!(stdout(), "seconds  episodes  mean return of the last {WINDOW}")?;
        let style = ProgressStyle::with_template("{wide_bar} {pos} of {len}")?;
        let bar = ProgressBar::new(GOAL as u64).with_style(style);
        Ok(Self { bar, start: Instant::now(), max_steps, last_row: f64::NEG_INFINITY })
    }

    /// Draws the scores, and says whether they have passed the goal. It fails if they have not, and
    /// the steps have run out.
    pub fn has_passed(&mut self, ctx: &Context, scores: &Scores) -> Result<bool> {
        let mut returns = ctx.to_vec::<i64>(&scores.0.get("returns")?)?;
        returns.retain(|&steps| steps > 0);
        if returns.is_empty() {
            return Ok(false);
        }
        let mean = returns.iter().sum::<i64>() as f64 / returns.len() as f64;
        let has_passed = returns.len() == WINDOW && mean > GOAL;
        self.bar.set_position(mean as u64);
        if has_passed || (mean - self.last_row).abs() >= ROW_CHANGE {
            let (seconds, episodes) = (self.start.elapsed().as_secs_f64(), scores.episodes(ctx)?);
            let marks = "#".repeat((mean / 10.0).ceil() as usize);
            let row = format!("{seconds:7.2}  {episodes:8}  {mean:5.1} {marks}");
            self.bar.suspend(|| writeln!(stdout(), "{row}"))?;
            self.last_row = mean;
        }
        let steps = scores.count(ctx, "steps")?;
        let has_steps_left = steps < self.max_steps;
        ensure!(has_passed || has_steps_left, "the mean return is {mean:.1} after {steps} steps");
        Ok(has_passed)
    }

    /// Prints the result, which `details` end.
    pub fn finish(self, details: &str) -> Result<()> {
        let seconds = self.start.elapsed().as_secs_f64();
        drop(self);
        Ok(writeln!(stdout(), "Passed {GOAL} in {seconds:.1} s, {details}.")?)
    }
}

impl Drop for Curve {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
