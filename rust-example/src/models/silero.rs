//! Silero's voice activity detector, from `silero_vad_16k.safetensors` in the `silero-vad` package.

use std::ops::Range;

use tenlane::{
    Activation, Context, Conv, ConvOptions, INFER, Lstm, PadMode, Result, RnnState, Tensor,
    TensorRef,
};

use super::Weights;

/// The samples in a second.
pub const RATE: usize = 16_000;
/// The samples that each probability is for.
pub const CHUNK: usize = 512;
/// The samples before a chunk that the model sees too.
const OVERLAP: usize = 64;
/// The chunks that are worked on at once.
const BLOCK: usize = 256;

/// A Fourier transform, four convolutions and an LSTM.
pub struct Silero {
    fourier: Conv,
    encoder: Vec<Conv>,
    lstm: Lstm,
    output: Conv,
}

impl Silero {
    /// Takes the 16 kHz weights.
    pub fn new(weights: &mut Weights) -> Result<Self> {
        let mut encoder = Vec::new();
        for (name, stride) in [("conv1", 1), ("conv2", 2), ("conv3", 2), ("conv4", 1)] {
            let options = ConvOptions::new().stride(stride).padding(1);
            encoder.push(weights.conv(name, options.activation(Activation::Relu))?);
        }
        Ok(Self {
            fourier: weights.conv("stft_conv", ConvOptions::new().stride(128))?,
            encoder,
            lstm: weights.lstm_cell("lstm_cell")?,
            output: weights
                .conv("final_conv", ConvOptions::new().activation(Activation::Sigmoid))?,
        })
    }

    /// The probability of speech in each [`CHUNK`] of `samples`.
    pub fn probabilities(&self, ctx: &Context, samples: &[f32]) -> Result<Vec<f32>> {
        let mut probabilities = Vec::new();
        let mut state = RnnState::default();
        let mut signal = vec![0.0; OVERLAP];
        for block in samples.chunks(BLOCK * CHUNK) {
            signal.drain(..signal.len() - OVERLAP);
            signal.extend(block);
            signal.resize(OVERLAP + block.len().next_multiple_of(CHUNK), 0.0);
            let features = self.encode(ctx, &ctx.borrow(&[signal.len()], &signal)?)?;
            let x = ctx.relu(&self.lstm.forward_with(ctx, &features, None, &mut state)?)?;
            let x = self.output.forward(ctx, &ctx.transpose(x, 0, 1)?)?;
            probabilities.extend(ctx.to_vec::<f32>(&x)?);
        }
        Ok(probabilities)
    }

    /// `[chunks, 128]` features. Only the LSTM links the chunks, so here they are a batch.
    fn encode(&self, ctx: &Context, signal: &TensorRef) -> Result<Tensor> {
        let length = signal.shape()[0];
        let chunks = |range| ctx.reshape(ctx.slice(signal, 0, range)?, &[INFER, 1, CHUNK]);
        let overlaps = ctx.slice(chunks(0..length - OVERLAP)?, 2, 0..OVERLAP)?;
        let x = ctx.concatenate(&[&overlaps, &chunks(OVERLAP..length)?], 2)?;
        let x = ctx.pad(&x, &[0, OVERLAP as i64], PadMode::Reflect)?;

        // The first half of the channels are the real parts, and the second the imaginary.
        let spectrum = self.fourier.forward(ctx, &x)?;
        let spectrum = ctx.reshape(&spectrum, &[x.shape()[0], 2, INFER, spectrum.shape()[2]])?;
        let mut x = ctx.channels_last(&ctx.l2_norm(&spectrum, &[1], false)?)?;
        for conv in &self.encoder {
            x = conv.forward(ctx, &x)?;
        }
        ctx.squeeze(x, 2)
    }
}

/// The stretches of speech among `length` samples, with Silero's default settings. Speech starts at
/// `threshold`, and ends after 100 ms of clearly lower probability. A stretch under 250 ms is
/// dropped, and 30 ms is added at each end.
pub fn segments(probabilities: &[f32], threshold: f32, length: usize) -> Vec<Range<usize>> {
    let [least_pause, least_speech, margin] = [100, 250, 30].map(|ms| ms * RATE / 1000);
    let quiet = (threshold - 0.15).max(0.01);
    let mut found = Vec::new();
    let (mut speech, mut pause) = (None, None);
    for (index, &probability) in probabilities.iter().enumerate() {
        let now = index * CHUNK;
        if probability >= threshold {
            (speech, pause) = (speech.or(Some(now)), None);
        } else if let Some(start) = speech.filter(|_| probability < quiet) {
            let end = *pause.get_or_insert(now);
            if now - end >= least_pause {
                found.push(start..end);
                speech = None;
            }
        }
    }
    found.extend(speech.map(|start| start..length));
    found.retain(|range| range.len() > least_speech);
    for range in &mut found {
        *range = range.start.saturating_sub(margin)..length.min(range.end + margin);
    }
    found
}
