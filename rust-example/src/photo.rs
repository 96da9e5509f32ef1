//! Turning a JPEG or PNG file into an image classifier's input, as timm does for evaluation.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};
use serde_json::Value;
use tenlane::{Context, DType, Tensor};

use crate::input::{setting, whole_number};

/// How a model wants its photos.
#[derive(Clone, Debug)]
pub struct Preprocessing {
    side: u32,
    crop_fraction: f64,
    filter: FilterType,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl Preprocessing {
    /// Reads a timm config. What it lacks is as for `resnet18.a1_in1k`.
    pub fn new(config: &Value) -> Result<Self> {
        let config = config.get("pretrained_cfg").unwrap_or(config);
        let triple = |key: &str, default: [f32; 3]| {
            let read = |value: &Value| serde_json::from_value(value.clone()).ok();
            setting(config, key, "three numbers", read).map(|found| found.unwrap_or(default))
        };
        let square =
            |size: &Value| whole_number(&size[1]).filter(|&h| whole_number(&size[2]) == Some(h));
        let side = setting(config, "input_size", "`[3, side, side]`", square)?.unwrap_or(224);
        let crop_fraction = setting(config, "crop_pct", "a number", Value::as_f64)?.unwrap_or(0.95);
        let filter = setting(config, "interpolation", "text", Value::as_str)?.unwrap_or("bicubic");
        ensure!((1..=4096).contains(&side), "the config's input_size {side} is not from 1 to 4096");
        ensure!(
            (0.25..=1.0).contains(&crop_fraction),
            "the config's crop_pct is not from 0.25 to 1"
        );
        Ok(Self {
            side,
            crop_fraction,
            filter: match filter {
                "bicubic" => FilterType::CatmullRom,
                "bilinear" => FilterType::Triangle,
                other => bail!("the config's interpolation {other:?} is not bicubic or bilinear"),
            },
            mean: triple("mean", [0.485, 0.456, 0.406])?,
            deviation: triple("std", [0.229, 0.224, 0.225])?,
        })
    }

    /// Gives a channels-last `[1, 3, side, side]` tensor.
    pub fn load(&self, ctx: &Context, path: &Path) -> Result<Tensor> {
        let pixels = self.resize_and_crop(&decode(path)?);
        let side = self.side as usize;
        let pixels = ctx.borrow(&[1, side, side, 3], pixels.as_raw())?;
        let x = ctx.divide(&ctx.cast(&pixels, DType::F32)?, 255.0)?;
        let x = ctx.subtract(&x, &ctx.borrow(&[3], &self.mean)?)?;
        let x = ctx.divide(&x, &ctx.borrow(&[3], &self.deviation)?)?;
        Ok(ctx.permute(x, &[0, 3, 1, 2])?)
    }

    fn resize_and_crop(&self, photo: &RgbImage) -> RgbImage {
        // Only the middle is kept in the end, and a thin strip would be enlarged to gigabytes.
        let short = photo.width().min(photo.height());
        let longest = short.saturating_mul(16);
        if photo.width().max(photo.height()) > longest {
            let (width, height) = (photo.width().min(longest), photo.height().min(longest));
            return self.resize_and_crop(&middle(photo, width, height));
        }
        let resized = (f64::from(self.side) / self.crop_fraction) as u64;
        let scale = |length: u32| (resized * u64::from(length) / u64::from(short)) as u32;
        let photo =
            imageops::resize(photo, scale(photo.width()), scale(photo.height()), self.filter);
        middle(&photo, self.side, self.side)
    }
}

fn middle(photo: &RgbImage, width: u32, height: u32) -> RgbImage {
    let half = |spare: u32| (f64::from(spare) / 2.0).round_ties_even() as u32;
    let (left, top) = (half(photo.width() - width), half(photo.height() - height));
    imageops::crop_imm(photo, left, top, width, height).to_image()
}

/// The photo as a viewer shows it: upright, and on white where it is transparent.
pub fn decode(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path)?;
    let format = image::guess_format(&bytes).ok().context("it is not a JPEG or PNG image")?;
    ensure!(format.reading_enabled(), "it is a {format:?} image, not JPEG or PNG");
    ensure!(format != ImageFormat::Jpeg || jpeg_is_whole(&bytes), "the JPEG file is cut off");

    let mut decoder =
        ImageReader::with_format(std::io::Cursor::new(bytes), format).into_decoder()?;
    ensure!(decoder.total_bytes() <= 1 << 30, "it would take more than 1 GiB to decode");
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    if !photo.color().has_alpha() {
        return Ok(photo.into_rgb8());
    }
    let photo = photo.into_rgba8();
    Ok(RgbImage::from_fn(photo.width(), photo.height(), |x, y| {
        let [red, green, blue, alpha] = photo[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|value| (255 - ((255 - value) * alpha + 127) / 255) as u8))
    }))
}

/// Whether the image's end marker is there. The decoder fills in what is missing without a word.
fn jpeg_is_whole(mut rest: &[u8]) -> bool {
    loop {
        rest = match *rest {
            [0xff, 0xd9, ..] => return true,
            // A segment is skipped whole, since it may hold a thumbnail with an end of its own.
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}
