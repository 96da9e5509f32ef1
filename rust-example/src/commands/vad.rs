//! `vad`: prints where the speech is in a WAV file.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rust_example::audio::read_mono;
use rust_example::models::Weights;
use rust_example::models::silero::{RATE, Silero, segments};

use super::{Compute, profiled};

/// Where `make silero-vad` puts the weights.
const FETCHED: &str = "../build/models/silero_vad/data/silero_vad_16k.safetensors";

#[derive(clap::Args)]
pub struct Arguments {
    /// A WAV file of any sample rate and number of channels
    file: PathBuf,
    /// The probability at which speech starts
    #[arg(long, default_value_t = 0.5)]
    threshold: f32,
    /// silero_vad_16k.safetensors, from the silero-vad Python package
    /// [default: the one that `make silero-vad` fetches]
    #[arg(long)]
    model: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!((0.01..=1.0).contains(&arguments.threshold), "--threshold is not from 0.01 to 1");
    let fetched = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(FETCHED);
    ensure!(
        arguments.model.is_some() || fetched.exists(),
        "the weights are missing: run `make silero-vad`, or name them with --model"
    );
    let ctx = arguments.compute.context()?;
    let checkpoint = ctx.load_bundle(arguments.model.as_ref().unwrap_or(&fetched))?;
    let model = Silero::new(&mut Weights::new(&ctx, &checkpoint)?)?;
    let samples = read_mono(&arguments.file, RATE as u32)?;
    let listen = || Ok(model.probabilities(&ctx, &samples)?);
    let probabilities = profiled(&ctx, arguments.compute.profile, "vad", listen)?;
    let found = segments(&probabilities, arguments.threshold, samples.len());

    let seconds = |samples: usize| samples as f64 / RATE as f64;
    let mut out = stdout().lock();
    for segment in &found {
        writeln!(out, "{:.3}\t{:.3}", seconds(segment.start), seconds(segment.end))?;
    }
    let speech = seconds(found.iter().map(ExactSizeIterator::len).sum());
    eprintln!("({speech:.1} s of speech in {:.1} s)", seconds(samples.len()));
    Ok(())
}
