//! The `preprocessor_config.json` of an image classifier of transformers.

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::config::{Count, Others};
use crate::hub::Source;
use crate::input::read_json;
use crate::photo::{Crop, Filter, Preprocessing};

const FILE: &str = "preprocessor_config.json";
/// From this size on, ConvNeXt's processor stretches a photo and ignores `crop_pct`.
const UNCROPPED_SIZE: u32 = 384;
/// Pillow's numbers for its filters.
const BILINEAR: u32 = 2;
const BICUBIC: u32 = 3;

#[derive(Deserialize)]
struct Processor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    size: Option<Size>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    resample: Option<Count>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number, a shortest_edge, or a height and width")]
enum Size {
    Number(Count),
    Shortest { shortest_edge: Count },
    Both { height: Count, width: Count },
}

impl Size {
    fn side(self) -> Result<u32> {
        match self {
            Self::Number(side) | Self::Shortest { shortest_edge: side } => Ok(side.0),
            Self::Both { height, width } if height == width => Ok(height.0),
            Self::Both { .. } => bail!("{FILE} has a size that is not square"),
        }
    }
}

/// How the model wants its photos, if it has this file.
pub fn load(source: &Source) -> Result<Option<Preprocessing>> {
    source.find(FILE)?.map(|path| read_json::<Processor>(&path)?.preprocessing()).transpose()
}

impl Processor {
    fn preprocessing(self) -> Result<Preprocessing> {
        let plain = json!({
            "do_flip_channel_order": false,
            "do_pad": false,
            "do_rescale": true,
            "do_resize": true,
            "include_top": false,
            "rescale_factor": 1.0 / 255.0,
            "rescale_offset": false,
        });
        self.others.require(FILE, &plain)?;
        let (side, crop_fraction, crop) = self.geometry()?;
        let filter = match self.resample.map_or(BILINEAR, |number| number.0) {
            BILINEAR => Filter::Bilinear,
            BICUBIC => Filter::Bicubic,
            other => bail!("{FILE} sets resample to {other}, and only 2 and 3 are implemented"),
        };
        let (mean, deviation) = match (self.do_normalize, self.image_mean, self.image_std) {
            (Some(false), ..) => ([0.0; 3], [1.0; 3]),
            (_, Some(mean), Some(deviation)) => (mean, deviation),
            _ => bail!("{FILE} needs an image_mean and an image_std"),
        };
        ensure!(mean.iter().all(|mean| mean.is_finite()), "{FILE}'s image_mean is not finite");
        ensure!(deviation.iter().all(|&std| std > 0.0), "{FILE}'s image_std is not above 0");
        Ok(Preprocessing { side, crop_fraction, crop, filter, mean, deviation })
    }

    /// The final side, its share of the resized photo, and how that is made square.
    fn geometry(&self) -> Result<(u32, f64, Crop)> {
        let size = self.size.with_context(|| format!("{FILE} has no size"))?;
        let resized = size.side()?;
        let class = self.image_processor_type.as_ref().or(self.feature_extractor_type.as_ref());
        let class = class.map_or("", String::as_str);
        let keeps_aspect = match size {
            Size::Number(_) => !["Beit", "DeiT", "ViT"].iter().any(|name| class.starts_with(name)),
            other => matches!(other, Size::Shortest { .. }),
        };
        let crop_size = self.crop_size.filter(|_| self.do_center_crop != Some(false));
        let (side, fraction, keeps_aspect) = match (crop_size, self.crop_pct) {
            (Some(_), Some(_)) => bail!("{FILE} has both a crop_size and a crop_pct"),
            (None, Some(fraction)) if resized < UNCROPPED_SIZE => (resized, fraction, true),
            (None, Some(_)) => (resized, 1.0, false),
            // The half keeps the resized side from being rounded down.
            (Some(size), None) => {
                (size.side()?, f64::from(size.side()?) / (f64::from(resized) + 0.5), keeps_aspect)
            }
            (None, None) => (resized, 1.0, false),
        };
        ensure!((1..=4096).contains(&side), "{FILE}'s size is not from 1 to 4096");
        ensure!((0.25..=1.0).contains(&fraction), "{FILE}'s crop is not 0.25 to 1 of its size");
        Ok((side, fraction, if keeps_aspect { Crop::Center } else { Crop::Squash }))
    }
}
