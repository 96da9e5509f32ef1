//! What the contestants that are written in Rust share. `server.py` describes the protocol.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Instant;
use std::{env, fs, hint, io};

use anyhow::{Context as _, Result, bail};

/// The case that this process serves.
pub struct Request {
    pub threads: usize,
    pub kind: String,
    pub variant: String,
    pub settings: Vec<usize>,
    pub folder: PathBuf,
    /// In a temporary folder.
    pub output: PathBuf,
    start: Instant,
    load_seconds: OnceLock<f64>,
}

impl Request {
    pub fn from_arguments() -> Result<Self> {
        let arguments: Vec<_> = env::args().skip(1).collect();
        let [threads, kind, folder, variant, output, settings @ ..] = &arguments[..] else {
            bail!("usage: THREADS KIND FOLDER VARIANT OUTPUT [SETTING...]");
        };
        Ok(Self {
            threads: threads.parse()?,
            kind: kind.clone(),
            variant: variant.clone(),
            settings: settings.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            folder: folder.into(),
            output: output.into(),
            start: Instant::now(),
            load_seconds: OnceLock::new(),
        })
    }

    /// Ends the time that is reported for loading the model.
    pub fn note_loaded(&self) {
        self.load_seconds.get_or_init(|| self.start.elapsed().as_secs_f64());
    }

    /// The path of the case's `inputs` or `weights`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name).with_extension("safetensors")
    }

    /// The axes that a setting lists, as digits that count from 1.
    pub fn axes(&self, setting: usize) -> Vec<usize> {
        let digits = self.settings[setting].to_string();
        digits.bytes().filter(|&digit| digit > b'0').map(|digit| (digit - b'1').into()).collect()
    }

    /// For training: `step` gets its number and gives its loss. The result is the first three.
    pub fn serve_steps(&self, mut step: impl FnMut(usize) -> Result<f32>) -> Result<()> {
        let (first, second, mut taken) = (step(0)?, step(1)?, 1);
        let next = || {
            taken += 1;
            step(taken)
        };
        self.serve(next, |third| Ok(vec![first, second, third]))
    }

    /// Stores the `elements` of what `run` gives, and then times it until the input ends.
    pub fn serve<T>(
        &self,
        mut run: impl FnMut() -> Result<T>,
        elements: impl FnOnce(T) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let bytes: Vec<_> = elements(run()?)?.into_iter().map(f32::to_ne_bytes).collect();
        fs::write(&self.output, bytes.as_flattened())?;
        drop(bytes);
        println!("{:.9}", self.load_seconds.get().unwrap_or(&0.0));

        let mut seconds_for = |calls: &str| -> Result<f64> {
            let (calls, start) = (calls.parse::<u64>()?, Instant::now());
            for _ in 0..calls {
                hint::black_box(run()?);
            }
            Ok(start.elapsed().as_secs_f64())
        };
        for line in io::stdin().lines() {
            let line = line?;
            let (untimed, timed) = line.split_once(' ').context("a line has two counts")?;
            seconds_for(untimed)?;
            println!("{:.9}", seconds_for(timed)?);
        }
        Ok(())
    }
}
