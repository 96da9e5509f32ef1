//! For a command that starts workers and watches them: ending in good order when one of them ends
//! early, or at Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use tenlane::worker::Worker;

pub struct Supervisor {
    /// The signal that has asked the program to end, or 0.
    signal: Arc<AtomicUsize>,
}

impl Supervisor {
    /// Runs `command`. SIGINT and SIGTERM end the program only once it has returned, and so has
    /// dropped its workers, segments and files.
    pub fn run(command: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let supervisor = Self { signal: Arc::default() };
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, supervisor.signal.clone(), signal as usize)?;
        }
        let outcome = command(&supervisor);
        match supervisor.signal.load(Relaxed) {
            0 => outcome,
            signal => Ok(signal_hook::low_level::emulate_default_handler(signal as i32)?),
        }
    }

    /// Fails if a signal has come.
    pub fn check(&self) -> Result<()> {
        ensure!(self.signal.load(Relaxed) == 0, "interrupted");
        Ok(())
    }

    /// Sleeps a little. Fails if a signal has come, or if one of `workers` has ended.
    pub fn pause(&self, workers: &mut Vec<Worker>) -> Result<()> {
        std::thread::sleep(Duration::from_millis(2));
        self.check()?;
        if let Some(ended) = workers.iter_mut().position(Worker::is_finished) {
            workers.swap_remove(ended).join()?;
            bail!("a worker ended early");
        }
        Ok(())
    }
}
