//! What the commands that train show: a progress bar, and the loss curve above it.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

const MOST_ROWS: usize = 20;
const MARKS_FOR_A_TENFOLD: f64 = 15.0;
const LEAST_DRAWN: f64 = 1e-3;

pub struct Progress {
    bar: ProgressBar,
    epochs: usize,
    epoch: usize,
    loss: f64,
    samples: usize,
}

impl Progress {
    /// `samples` are in each epoch.
    pub fn start(epochs: usize, samples: usize) -> Result<Self> {
        writeln!(stdout(), "epoch    loss  (log scale)")?;
        let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
        let bar = ProgressBar::new(epochs as u64 * samples as u64).with_style(style);
        Ok(Self { bar, epochs, epoch: 0, loss: 0.0, samples: 0 })
    }

    /// Counts a batch, by its mean loss.
    pub fn add(&mut self, loss: f32, samples: usize) -> Result<()> {
        ensure!(
            loss.is_finite(),
            "training diverged: the loss is {loss} in epoch {}",
            self.epoch + 1
        );
        self.loss += f64::from(loss) * samples as f64;
        self.samples += samples;
        self.bar.inc(samples as u64);
        Ok(())
    }

    pub fn end_epoch(&mut self) -> Result<()> {
        let mean = self.loss / self.samples as f64;
        (self.epoch, self.loss, self.samples) = (self.epoch + 1, 0.0, 0);
        let is_shown = self.epoch == 1
            || (self.epochs - self.epoch).is_multiple_of(self.epochs.div_ceil(MOST_ROWS));
        if is_shown {
            let marks = (MARKS_FOR_A_TENFOLD * (mean / LEAST_DRAWN).log10()).max(1.0) as usize;
            let row = format!("{:5}  {mean:6.4}  {}", self.epoch, "#".repeat(marks));
            self.bar.suspend(|| writeln!(stdout(), "{row}"))?;
        }
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The last line of such a command. Returns the percentage.
pub fn print_accuracy<T: PartialEq>(predictions: &[T], labels: &[T]) -> Result<f64> {
    let right = predictions.iter().zip(labels).filter(|(a, b)| a == b).count();
    let percent = 100.0 * right as f64 / labels.len() as f64;
    writeln!(stdout(), "accuracy {percent:.1}%")?;
    Ok(percent)
}
