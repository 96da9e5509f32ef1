//! Reading a WAV file as one channel at a given sample rate.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::default::{formats::WavReader, get_codecs};

/// A writer to a pipe cannot go back to fill in the length. It leaves a placeholder: 0, or about 2
/// or 4 GiB.
const LEAST_PLACEHOLDER: u32 = 0x7f00_0000;
const MOST_CHANNELS: u16 = 256;
const PCM: u16 = 1;

/// The mean of the file's channels, from -1 to 1.
pub fn read_mono(path: &Path, rate: u32) -> Result<Vec<f32>> {
    let read = || -> Result<_> {
        let (samples, file_rate) = decode(fs::read(path)?)?;
        resample(samples, file_rate, rate)
    };
    read().with_context(|| format!("cannot read {path:?} as a WAV file"))
}

fn decode(mut bytes: Vec<u8>) -> Result<(Vec<f32>, u32)> {
    mend_header(&mut bytes)?;
    let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let mut reader = WavReader::try_new(stream, Default::default())?;
    let track = reader.default_track(TrackType::Audio);
    let format = track.and_then(|track| track.codec_params.as_ref()?.audio());
    let format = format.context("it has no sound")?;
    let rate = format.sample_rate.unwrap_or(0);
    let mut decoder = get_codecs().make_audio_decoder(format, &Default::default())?;

    let (mut mono, mut frames) = (Vec::new(), Vec::<f32>::new());
    while let Some(packet) = reader.next_packet()? {
        let sound = decoder.decode(&packet)?;
        let channels = sound.spec().channels().count();
        sound.copy_to_vec_interleaved(&mut frames);
        mono.extend(frames.chunks(channels).map(|f| f.iter().sum::<f32>() / channels as f32));
    }
    ensure!(mono.iter().all(|sample| sample.is_finite()), "it has a sample that is not finite");
    Ok((mono, rate))
}

/// Rewrites the three things that Symphonia 0.6 misreads: a list of tags of odd length, a
/// placeholder length other than FFmpeg's, and 24 bits in 32 in a format that is not extensible.
fn mend_header(bytes: &mut [u8]) -> Result<()> {
    let (riff, mut rest) = bytes.split_first_chunk_mut::<12>().context("it is too short")?;
    ensure!(riff.starts_with(b"RIFF"), "it does not start with RIFF");
    riff[4..8].fill(0xff);
    let mut format = None;
    loop {
        let (head, body) = rest.split_first_chunk_mut::<8>().context("it has no data chunk")?;
        let (tag, field) = head.split_at_mut(4);
        let (stated, present) = (u32::from_le_bytes(field.try_into()?), u32::try_from(body.len())?);
        if tag == b"data" {
            let is_placeholder = stated == 0 || stated >= LEAST_PLACEHOLDER.max(present);
            let length = if is_placeholder { present } else { stated };
            field.copy_from_slice(&length.to_le_bytes());
            let samples = body.get_mut(..length as usize).context("it is cut off")?;
            return widen_24_bits(format.context("it has no format chunk")?, samples);
        }
        let padded = (stated as usize).next_multiple_of(2);
        let (body, next) = body.split_at_mut_checked(padded).context("it is cut off")?;
        match &*tag {
            b"fmt " => format = body.first_chunk_mut(),
            _ => tag.copy_from_slice(b"JUNK"),
        }
        rest = next;
    }
}

fn widen_24_bits(format: &mut [u8; 16], samples: &mut [u8]) -> Result<()> {
    let [encoding, channels, frame_bytes, bits] =
        [0, 2, 12, 14].map(|at| u16::from_le_bytes([format[at], format[at + 1]]));
    ensure!(channels <= MOST_CHANNELS, "it has {channels} channels");
    if (encoding, bits, frame_bytes) == (PCM, 24, 4 * channels) {
        format[14] = 32;
        // The specification puts the padding in the low byte, and ALSA's S24_LE in the high one,
        // where it is zero or repeats the sign.
        let samples = samples.as_chunks_mut::<4>().0;
        let repeats_sign = |sample: &[u8; 4]| sample[3] == if sample[2] < 0x80 { 0 } else { 0xff };
        if samples.iter().all(|sample| sample[3] == 0) || samples.iter().all(repeats_sign) {
            samples.iter_mut().for_each(|sample| *sample = [0, sample[0], sample[1], sample[2]]);
        }
    }
    Ok(())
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
