//! Photos, labels, recordings and downloads in the forms that they really come in.

use std::f32::consts::TAU;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use hound::{SampleFormat, WavSpec, WavWriter};
use image::codecs::jpeg::JpegEncoder;
use image::{ImageBuffer, ImageEncoder, Luma, LumaA, Rgb, RgbImage, Rgba};
use rust_example::hub::Source;
use rust_example::input::read_json;
use rust_example::photo::{Preprocessing, decode};
use rust_example::text::{Embedder, Generator};
use rust_example::{audio::read_mono, labels};
use serde_json::json;
use tenlane::Context;

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn file_with(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    fs::write(scratch(name), contents).unwrap();
    scratch(name)
}

fn message<T>(outcome: Result<T>) -> String {
    format!("{:#}", outcome.err().expect("it should fail"))
}

/// A wide JPEG whose left half is white, with an EXIF orientation.
fn jpeg(orientation: u8) -> Result<Vec<u8>> {
    let photo = RgbImage::from_fn(64, 32, |x, _| Rgb([if x < 32 { 255 } else { 0 }; 3]));
    // The last two bytes stand for a thumbnail's end marker.
    let exif = [
        &b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..],
        &[orientation],
        &[0; 7],
        b"\xff\xd9",
    ];
    let mut bytes = Vec::new();
    let mut encoder = JpegEncoder::new(&mut bytes);
    encoder.set_exif_metadata(exif.concat())?;
    encoder.encode_image(&photo)?;
    Ok(bytes)
}

#[test]
fn a_photo_is_turned_upright_whatever_its_name() -> Result<()> {
    let upright = decode(&file_with("sideways.png", jpeg(6)?))?;
    assert_eq!(upright.dimensions(), (32, 64));
    assert!(upright[(16, 8)][0] > 250 && upright[(16, 56)][0] < 5);
    Ok(())
}

#[test]
fn grey_deep_and_transparent_photos_become_rgb() -> Result<()> {
    let path = scratch("pixel.png");
    ImageBuffer::from_pixel(1, 1, Luma([100u8])).save(&path)?;
    assert_eq!(decode(&path)?.as_raw(), &[100, 100, 100]);
    ImageBuffer::from_pixel(1, 1, Rgb([0u16, 100 * 257, 65535])).save(&path)?;
    assert_eq!(decode(&path)?.as_raw(), &[0, 100, 255]);
    ImageBuffer::from_pixel(1, 1, Rgba([0u8, 155, 255, 51])).save(&path)?;
    assert_eq!(decode(&path)?.as_raw(), &[204, 235, 255]);
    ImageBuffer::from_pixel(1, 1, LumaA([0u16, 0])).save(&path)?;
    assert_eq!(decode(&path)?.as_raw(), &[255, 255, 255]);
    Ok(())
}

#[test]
fn photos_of_any_proportions_give_a_normalised_square() -> Result<()> {
    let ctx = Context::new()?;
    let config = json!({"input_size": [3, 32.0, 32], "mean": [0.5, 0.5, 0], "std": [0.5, 0.25, 1]});
    for (width, height) in [(1, 1), (60_000, 1), (2, 9_000), (33, 47)] {
        RgbImage::from_pixel(width, height, Rgb([255, 0, 255])).save(scratch("strip.png"))?;
        let x = Preprocessing::new(&config)?.load(&ctx, &scratch("strip.png"))?;
        assert_eq!(x.shape(), [1, 3, 32, 32]);
        assert_eq!(ctx.to_vec::<f32>(&ctx.mean(&x, &[0, 2, 3], false)?)?, [1.0, -2.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_bad_photo_is_refused_with_the_cause() -> Result<()> {
    let whole = jpeg(1)?;
    assert!(message(decode(&file_with("cut.jpg", &whole[..whole.len() - 20]))).contains("cut off"));
    assert!(message(decode(&file_with("empty.jpg", ""))).contains("not a JPEG or PNG"));
    assert!(message(decode(&file_with("moving.jpg", "GIF89a"))).contains("Gif"));
    decode(&file_with("with-video.jpg", [&whole[..], b"ftypmp42"].concat()))?;
    Ok(())
}

#[test]
fn labels_come_from_text_or_json() -> Result<()> {
    for (name, text) in [
        ("labels.txt", "\u{feff}cat\r\ndog \r\n\r\n"),
        ("old-mac.txt", "cat\rdog\r"),
        ("keras.json", r#"{"0": ["n02123045", "cat"], "1": ["n02085620", "dog"]}"#),
        ("list.json", r#"["cat", "dog"]"#),
        ("transformers.json", r#"{"id2label": {"1": "dog", "0": "cat"}}"#),
        ("timm.json", r#"{"label_names": ["cat", "dog"]}"#),
    ] {
        assert_eq!(labels::load(&file_with(name, text))?, ["cat", "dog"]);
    }
    assert_eq!(labels::load(&file_with("wide.txt", utf16("cat\r\ncafé")))?, ["cat", "café"]);
    let gap = message(labels::load(&file_with("gap.json", r#"{"1": "dog"}"#)));
    assert!(gap.contains("class 0 has no label"), "{gap}");
    assert!(message(labels::from_config(&json!({"id2label": {"0": 7}}))).contains("class 0"));
    Ok(())
}

/// As Windows PowerShell's `>` writes it.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn json_is_read_as_python_and_windows_write_it() -> Result<()> {
    let text = r#"{"a": [NaN, -Infinity], "\"NaN": "\\", "c": Infinity}"#;
    let expected = json!({"a": ["NaN", "-Infinity"], "\"NaN": "\\", "c": "Infinity"});
    assert_eq!(read_json(&file_with("python.json", utf16(text)))?, expected);
    Ok(())
}

#[test]
fn a_setting_of_the_wrong_type_is_not_replaced_by_the_default() -> Result<()> {
    for (key, value) in [
        ("crop_pct", json!("0.875")),
        ("input_size", json!(256)),
        ("input_size", json!([3, 256, 128])),
        ("input_size", json!([3, 32.5, 32.5])),
        ("mean", json!([0.5])),
        ("interpolation", json!(2)),
    ] {
        let error = message(Preprocessing::new(&json!({ key: value })));
        assert!(error.contains(&format!("{key} is {value}")), "{error}");
    }
    Ok(())
}

#[test]
fn a_missing_path_is_not_taken_for_a_hub_name() -> Result<()> {
    assert_eq!(Source::new(Path::new("timm/resnet18.a1"))?, Source::Hub("timm/resnet18.a1".into()));
    for name in ["models/mine.safetensors", "../up", "./a", "/a", "a/b/c", "a/b?c", "resnet18"] {
        assert!(message(Source::new(Path::new(name))).contains("is no file"), "{name}");
    }
    Ok(())
}

#[test]
fn recordings_of_any_format_give_the_same_tone() -> Result<()> {
    let tone = |index: usize, rate: u32| 0.25 * (TAU * 440.0 * index as f32 / rate as f32).sin();
    for (sample_rate, channels, bits) in
        [(16_000, 1, 8), (44_100, 2, 16), (8_000, 1, 24), (48_000, 2, 32)]
    {
        let sample_format = if bits == 32 { SampleFormat::Float } else { SampleFormat::Int };
        let spec = WavSpec { channels, sample_rate, bits_per_sample: bits, sample_format };
        let mut writer = WavWriter::create(scratch("tone.wav"), spec)?;
        for index in 0..sample_rate as usize * usize::from(channels) {
            // All of the sound is in the last channel.
            let (frame, channel) = (index / usize::from(channels), index % usize::from(channels));
            let gain = if channel + 1 == usize::from(channels) { f32::from(channels) } else { 0.0 };
            let value = gain * tone(frame, sample_rate);
            match sample_format {
                SampleFormat::Float => writer.write_sample(value)?,
                SampleFormat::Int => {
                    writer.write_sample((value * (1 << (bits - 1)) as f32) as i32)?
                }
            }
        }
        writer.finalize()?;

        let samples = read_mono(&scratch("tone.wav"), 16_000)?;
        assert_eq!(samples.len(), 16_000);
        // Resampling may move the tone by a sample, so its phase is left free.
        let along = |shift| (0..16_000).map(|i| samples[i] * tone(i + shift, 16_000)).sum::<f32>();
        let amplitude = along(0).hypot(along(100)) / 2_000.0;
        assert!((amplitude - 0.25).abs() < 0.01, "{spec:?} gave {amplitude}");
    }
    let whole = fs::read(scratch("tone.wav"))?;
    assert!(message(read_mono(&file_with("cut.wav", &whole[..999]), 16_000)).contains("cut off"));
    Ok(())
}

#[test]
fn a_text_model_that_would_run_wrongly_is_refused() -> Result<()> {
    let (ctx, folder) = (Context::new()?, scratch("variant"));
    fs::create_dir_all(&folder)?;
    let with = |config: serde_json::Value| {
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        Source::Local(folder.clone())
    };
    let narrow = message(Generator::load(&ctx, &with(json!({"n_embd": 256, "n_head": 8}))));
    assert!(narrow.contains("8 heads in 256 features"), "{narrow}");
    let relu = message(Embedder::load(&ctx, &with(json!({"hidden_act": "relu"}))));
    assert!(relu.contains("hidden_act is \"relu\""), "{relu}");
    Ok(())
}

/// Runs `generate` against a server of its own that gives `response`, with an empty cache. Gives
/// what the program printed as its error, and the files that it kept.
fn download(response: &'static str) -> Result<(String, usize)> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}", server.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        let (mut stream, _) = server.accept()?;
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        Ok(stream.write_all(response.as_bytes())?)
    });
    let home = scratch("hub");
    if home.exists() {
        fs::remove_dir_all(&home)?;
    }
    let output = Command::new(env!("CARGO_BIN_EXE_rust-example"))
        .args(["generate", "Hello", "--model", "owner/model"])
        .envs([("HF_ENDPOINT", endpoint.as_str()), ("NO_PROXY", "127.0.0.1")])
        .env("HF_HOME", &home)
        .output()?;
    Ok((output.stderr.try_into()?, fs::read_dir(home.join("tenlane/owner/model"))?.count()))
}

#[test]
fn only_a_whole_download_is_kept() -> Result<()> {
    for (response, expected, files) in [
        ("HTTP/1.1 200 OK\r\nContent-Length: 19\r\n\r\n{\"model_type\":\"t5\"}", "\"t5\"", 1),
        ("HTTP/1.1 200 OK\r\nContent-Length: 19\r\n\r\n{\"model", "cannot download", 0),
        ("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<html>", "a web page", 0),
        ("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", "no public model", 0),
    ] {
        let (error, kept) = download(response)?;
        assert!(error.contains(expected) && kept == files, "{error} with {kept} files");
    }
    Ok(())
}
