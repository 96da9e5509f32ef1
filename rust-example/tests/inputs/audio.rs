//! WAV files, which are written here byte by byte as the RIFF specification has them.

use std::f32::consts::TAU;

use anyhow::Result;
use rust_example::audio::read_mono;

use crate::{file_with, message, noise};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const RATE: u32 = 16_000;

fn chunk(tag: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
}

fn wav(chunks: &[&[u8]]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

/// The body of a format chunk, for samples of `bits` in `width` bytes.
fn format_body(tag: u16, channels: u16, rate: u32, width: u16, bits: u16) -> Vec<u8> {
    let frame = channels * width;
    let kind = [tag, channels].map(u16::to_le_bytes).concat();
    let rates = [rate, rate * u32::from(frame)].map(u32::to_le_bytes).concat();
    [kind, rates, [frame, bits].map(u16::to_le_bytes).concat()].concat()
}

fn plain(tag: u16, width: u16, bits: u16) -> Vec<u8> {
    chunk(b"fmt ", &format_body(tag, 1, RATE, width, bits))
}

fn extensible(tag: u16, width: u16, bits: u16) -> Vec<u8> {
    let extension = [22, bits, 4, 0, tag].map(u16::to_le_bytes).concat();
    let guid = b"\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71".to_vec();
    chunk(b"fmt ", &[format_body(0xfffe, 1, RATE, width, 8 * width), extension, guid].concat())
}

/// An odd number of samples, over several of the decoder's packets.
fn sound() -> Vec<i16> {
    noise(1).take(3001).map(|x| (x * 30_000.0) as i16).collect()
}

fn data<const WIDTH: usize>(encode: impl Fn(i16) -> [u8; WIDTH]) -> Vec<u8> {
    chunk(b"data", &sound().into_iter().flat_map(encode).collect::<Vec<_>>())
}

fn assert_each_is_the_sound(files: &[(&str, Vec<u8>)]) {
    let expected: Vec<_> = sound().into_iter().map(|x| f32::from(x) / 32_768.0).collect();
    let is_right = |name: &str, bytes| {
        read_mono(&file_with(&format!("{name}.wav"), bytes), RATE).is_ok_and(|got| got == expected)
    };
    let wrong = files.iter().filter(|(name, bytes)| !is_right(name, bytes)).map(|(name, _)| name);
    assert_eq!(wrong.collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn every_sample_format_gives_the_sound_of_16_bits() {
    let high = data(|x| (i32::from(x) << 16).to_le_bytes());
    let low = data(|x| (i32::from(x) << 8).to_le_bytes());
    let low_unsigned = data(|x| [0, x as u8, (x >> 8) as u8, 0]);
    let packed = data(|x| [0, x as u8, (x >> 8) as u8]);
    let single = data(|x| (f32::from(x) / 32_768.0).to_le_bytes());
    let double = data(|x| (f64::from(x) / 32_768.0).to_le_bytes());
    assert_each_is_the_sound(&[
        ("16", wav(&[&plain(PCM, 2, 16), &data(i16::to_le_bytes)])),
        ("24", wav(&[&plain(PCM, 3, 24), &packed])),
        ("32", wav(&[&plain(PCM, 4, 32), &high])),
        ("20 in 24", wav(&[&extensible(PCM, 3, 20), &packed])),
        ("24 in 32", wav(&[&extensible(PCM, 4, 24), &high])),
        ("24 in 32, not extensible", wav(&[&plain(PCM, 4, 24), &high])),
        ("24 in the low bytes of 32", wav(&[&plain(PCM, 4, 24), &low])),
        ("24 in the low bytes of 32, with no sign", wav(&[&plain(PCM, 4, 24), &low_unsigned])),
        ("float", wav(&[&plain(FLOAT, 4, 32), &single])),
        ("double", wav(&[&plain(FLOAT, 8, 64), &double])),
        ("double, extensible", wav(&[&extensible(FLOAT, 8, 64), &double])),
    ]);
}

#[test]
fn quiet_24_bits_in_32_are_not_taken_for_loud_ones_in_the_low_bytes() -> Result<()> {
    let quiet = data(|x| (i32::from(x) << 9).to_le_bytes());
    let file = file_with("quiet.wav", wav(&[&plain(PCM, 4, 24), &quiet]));
    let expected: Vec<_> = sound().into_iter().map(|x| f32::from(x) / 32_768.0 / 128.0).collect();
    assert!(read_mono(&file, RATE)? == expected);
    Ok(())
}

#[test]
fn other_chunks_are_passed_over() {
    let (format, samples) = (plain(PCM, 2, 16), data(i16::to_le_bytes));
    let odd = chunk(b"iXML", b"odd");
    let list = chunk(b"LIST", &[&b"INFO"[..], &chunk(b"ISFT", b"even\0")].concat());
    let unpadded_list = chunk(b"LIST", b"INFOISFT\x05\0\0\0even\0");
    assert_each_is_the_sound(&[
        ("odd chunk first", wav(&[&odd, &format, &samples])),
        ("odd chunk between", wav(&[&format, &odd, &samples])),
        ("odd chunk last", wav(&[&format, &samples, &odd])),
        ("odd tag in a list", wav(&[&format, &list, &samples])),
        ("odd list", wav(&[&format, &unpadded_list, &samples])),
        ("chunk that names another", wav(&[&chunk(b"JUNK", b"fmt "), &format, &samples])),
    ]);
}

#[test]
fn piped_output_is_read_to_its_end() {
    let piped = |riff: u32, samples: u32| {
        let mut bytes = wav(&[&plain(PCM, 2, 16), &data(i16::to_le_bytes)]);
        bytes[4..8].copy_from_slice(&riff.to_le_bytes());
        bytes[40..44].copy_from_slice(&samples.to_le_bytes());
        bytes
    };
    assert_each_is_the_sound(&[
        ("4 GiB", piped(u32::MAX, u32::MAX)),
        ("2 GiB", piped(0x8000_0024, 0x8000_0000)),
        ("2 GiB less a page", piped(0x7fff_f024, 0x7fff_f000)),
        ("2 GiB twice", piped(0x7fff_ffff, 0x7fff_ffff)),
        ("no data", piped(36, 0)),
        ("no length", piped(0, 0)),
        ("half a sample more", [piped(u32::MAX, u32::MAX), vec![7]].concat()),
    ]);
}

#[test]
fn any_rate_and_channels_give_the_same_tone() -> Result<()> {
    let tone = |index: usize, rate: u32| 0.25 * (TAU * 440.0 * index as f32 / rate as f32).sin();
    for (rate, channels, width) in [(16_000, 1, 1), (44_100, 2, 2), (8_000, 1, 2), (48_000, 3, 2)] {
        let mut samples = Vec::new();
        for index in 0..rate as usize {
            // All of the sound is in the last channel.
            samples.resize(samples.len() + usize::from((channels - 1) * width), 0);
            let value = f32::from(channels) * tone(index, rate);
            match width {
                1 => samples.push((128.0 + 128.0 * value).round() as u8),
                _ => samples.extend(((32_768.0 * value) as i16).to_le_bytes()),
            }
        }
        let format = chunk(b"fmt ", &format_body(PCM, channels, rate, width, 8 * width));
        let file = file_with("tone.wav", wav(&[&format, &chunk(b"data", &samples)]));
        let samples = read_mono(&file, RATE)?;
        assert_eq!(samples.len(), 16_000);
        // Resampling may move the tone by a sample, so its phase is left free.
        let along = |shift| (0..16_000).map(|i| samples[i] * tone(i + shift, RATE)).sum::<f32>();
        let amplitude = along(0).hypot(along(100)) / 2_000.0;
        assert!((amplitude - 0.25).abs() < 0.01, "{rate} Hz gave {amplitude}");
    }
    Ok(())
}

#[test]
fn a_bad_recording_is_refused_with_the_cause() {
    let whole = wav(&[&plain(PCM, 2, 16), &data(i16::to_le_bytes)]);
    assert!(message(read_mono(&file_with("cut.wav", &whole[..999]), RATE)).contains("cut off"));
    let nan = wav(&[&plain(FLOAT, 4, 32), &data(|_| f32::NAN.to_le_bytes())]);
    assert!(message(read_mono(&file_with("nan.wav", nan), RATE)).contains("not finite"));
}

#[test]
fn a_damaged_header_gives_an_error_or_samples_in_range() {
    let whole = wav(&[&chunk(b"JUNK", b"odd"), &plain(PCM, 4, 24), &chunk(b"data", &[0x55; 64])]);
    let mut random = noise(2).map(|x| (x.abs() * 65_536.0) as usize);
    let mut read = 0;
    for _ in 0..2000 {
        let mut bytes = whole.clone();
        let [at, value, length] = [(); 3].map(|()| random.next().unwrap());
        bytes[at % 56] = value as u8;
        bytes.truncate(length % 256);
        if let Ok(samples) = read_mono(&file_with("damaged.wav", bytes), RATE) {
            assert!(samples.iter().all(|sample| sample.abs() < 2.0));
            read += 1;
        }
    }
    assert!(read > 100, "only {read} got past the header");
}
