//! Turning a JPEG or PNG file into an image classifier's input, as timm does for evaluation.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};
use serde::{Deserialize, Serialize};
use tenlane::{Context, DType, Tensor};

/// How a model wants its photos.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Preprocessing {
    pub(crate) side: u32,
    pub(crate) crop_fraction: f64,
    pub(crate) crop: Crop,
    pub(crate) filter: Filter,
    pub(crate) mean: [f32; 3],
    pub(crate) deviation: [f32; 3],
}

/// How a photo is made square.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Crop {
    /// The ends of its longer side are cut off.
    Center,
    /// It is stretched.
    Squash,
    /// Its shorter side is padded with the mean colour.
    Border,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Filter {
    Bicubic,
    Bilinear,
}

impl Preprocessing {
    /// The height and width of the tensors that it gives.
    pub fn side(&self) -> usize {
        self.side as usize
    }

    /// Gives a channels-last `[1, 3, side, side]` tensor.
    pub fn load(&self, ctx: &Context, path: &Path) -> Result<Tensor> {
        let pixels = self.resize_and_crop(&decode(path)?);
        let side = self.side();
        let pixels = ctx.borrow(&[1, side, side, 3], pixels.as_raw())?;
        let x = ctx.divide(&ctx.cast(&pixels, DType::F32)?, 255.0)?;
        let x = ctx.subtract(&x, &ctx.borrow(&[3], &self.mean)?)?;
        let x = ctx.divide(&x, &ctx.borrow(&[3], &self.deviation)?)?;
        Ok(ctx.permute(x, &[0, 3, 1, 2])?)
    }

    fn resize_and_crop(&self, photo: &RgbImage) -> RgbImage {
        let target = (f64::from(self.side) / self.crop_fraction) as u32;
        let square = match self.crop {
            Crop::Center => self.cover(photo, target),
            Crop::Squash => self.resize(photo, target, target),
            Crop::Border => self.fit(photo, target),
        };
        middle(&square, self.side, self.side)
    }

    /// Makes the shorter side `target` long.
    fn cover(&self, photo: &RgbImage, target: u32) -> RgbImage {
        // Only the middle is kept in the end, and a thin strip would be enlarged to gigabytes.
        let short = photo.width().min(photo.height());
        let longest = short.saturating_mul(16);
        if photo.width().max(photo.height()) > longest {
            let (width, height) = (photo.width().min(longest), photo.height().min(longest));
            return self.cover(&middle(photo, width, height), target);
        }
        let scale = |length: u32| (u64::from(target) * u64::from(length) / u64::from(short)) as u32;
        self.resize(photo, scale(photo.width()), scale(photo.height()))
    }

    /// Makes the longer side `target` long, and pads the other to the model's side.
    fn fit(&self, photo: &RgbImage, target: u32) -> RgbImage {
        let ratio = f64::from(photo.width().max(photo.height())) / f64::from(target);
        let scale = |length: u32| ((f64::from(length) / ratio).round_ties_even() as u32).max(1);
        let photo = self.resize(photo, scale(photo.width()), scale(photo.height()));
        let fill = Rgb(self.mean.map(|mean| (255.0 * mean).round_ties_even() as u8));
        let (width, height) = (photo.width().max(self.side), photo.height().max(self.side));
        let mut padded = RgbImage::from_pixel(width, height, fill);
        let (left, top) = ((width - photo.width()) / 2, (height - photo.height()) / 2);
        imageops::replace(&mut padded, &photo, left.into(), top.into());
        padded
    }

    fn resize(&self, photo: &RgbImage, width: u32, height: u32) -> RgbImage {
        let filter = match self.filter {
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Bilinear => FilterType::Triangle,
        };
        imageops::resize(photo, width, height, filter)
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

/// Whether the JPEG has its end marker. The decoder silently pads a truncated image.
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
