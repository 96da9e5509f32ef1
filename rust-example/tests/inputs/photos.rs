//! Photos, and a classifier's settings for them.

use std::fs;

use anyhow::Result;
use image::codecs::jpeg::JpegEncoder;
use image::{ImageBuffer, ImageEncoder, Luma, LumaA, Rgb, RgbImage, Rgba};
use rust_example::photo::{Preprocessing, decode};
use rust_example::{hub::Source, timm::Config};
use serde_json::{Value, json};
use tenlane::Context;

use crate::{empty_folder, file_with, message, scratch};

fn preprocessing(name: &str, config: &Value) -> Result<Preprocessing> {
    let folder = empty_folder(name);
    fs::write(folder.join("config.json"), config.to_string())?;
    Ok(Config::load(&Source::new(folder)?)?.preprocessing)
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
    let preprocessing = preprocessing("proportions", &config)?;
    for (width, height) in [(1, 1), (60_000, 1), (2, 9_000), (33, 47)] {
        RgbImage::from_pixel(width, height, Rgb([255, 0, 255])).save(scratch("strip.png"))?;
        let x = preprocessing.load(&ctx, &scratch("strip.png"))?;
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
fn a_thin_strip_gets_a_border_of_the_mean_colour() -> Result<()> {
    let ctx = Context::new()?;
    let config = json!({
        "input_size": [3, 8, 8], "crop_mode": "border", "mean": [0.2, 0.2, 0.2], "std": [1, 1, 1],
    });
    RgbImage::from_pixel(60_000, 1, Rgb([255; 3])).save(scratch("line.png"))?;
    let x = preprocessing("border", &config)?.load(&ctx, &scratch("line.png"))?;
    let rows = ctx.mean(&x, &[0, 1, 3], false)?;
    let expected = ctx.tensor(&[8], &[0.0f32, 0.0, 0.0, 0.8, 0.0, 0.0, 0.0, 0.0])?;
    tenlane::assert_close!(rows, expected, rtol = 0.0, atol = 1e-6);
    Ok(())
}

#[test]
fn a_setting_of_the_wrong_type_is_not_replaced_by_the_default() {
    for (key, value) in [
        ("crop_pct", json!("0.875")),
        ("input_size", json!(256)),
        ("input_size", json!([3, 256, 128])),
        ("input_size", json!([3, 32.5, 32.5])),
        ("mean", json!([0.5])),
        ("std", json!([1, 0, 1])),
        ("interpolation", json!(2)),
    ] {
        let error = message(preprocessing("wrong-type", &json!({ key: value })));
        assert!(error.contains(key), "{error}");
    }
}
