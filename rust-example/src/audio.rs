//! Reading a WAV file as one channel at a given sample rate.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};

/// The mean of the file's channels, from -1 to 1.
pub fn read_mono(path: &Path, rate: u32) -> Result<Vec<f32>> {
    let read = || -> Result<_> {
        let (samples, file_rate) = decode(path)?;
        resample(samples, file_rate, rate)
    };
    read().with_context(|| format!("cannot read {path:?} as a WAV file"))
}

fn decode(path: &Path) -> Result<(Vec<f32>, u32)> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let samples: Box<dyn Iterator<Item = hound::Result<f32>>> = match spec.sample_format {
        SampleFormat::Float => Box::new(reader.into_samples()),
        SampleFormat::Int => {
            let scale = 0.5f32.powi(i32::from(spec.bits_per_sample) - 1);
            Box::new(reader.into_samples().map(move |sample| sample.map(|x: i32| x as f32 * scale)))
        }
    };
    let channels = usize::from(spec.channels);
    let mut mono = Vec::new();
    for (index, sample) in samples.enumerate() {
        let sample = sample.context("it is cut off or damaged")? / channels as f32;
        match mono.get_mut(index / channels) {
            Some(sum) => *sum += sample,
            None => mono.push(sample),
        }
    }
    Ok((mono, spec.sample_rate))
}

fn resample(samples: Vec<f32>, from: u32, to: u32) -> Result<Vec<f32>> {
    ensure!((1_000..=768_000).contains(&from), "its sample rate is {from} Hz");
    if from == to || samples.is_empty() {
        return Ok(samples);
    }
    let ratio = f64::from(to) / f64::from(from);
    let filter = SincInterpolationParameters::default();
    let mut resampler = Async::new_sinc(ratio, 1.0, &filter, 1024, 1, FixedAsync::Input)?;
    let input = InterleavedSlice::new(&samples, 1, samples.len())?;
    Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
}
