//! The `config.json` of a timm classifier.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::config::{Count, Others};
use crate::hub::Source;
use crate::labels::Named;
use crate::photo::{Crop, Filter, Preprocessing};
use crate::processor;

const FILE: &str = "config.json";
const USUAL_SIDE: u32 = 224;

/// The arguments of timm's `ResNet` that are for training, or that follow from the weights' shapes.
const HARMLESS_ARGUMENTS: &[&str] = &[
    "base_width",
    "channels",
    "drop_block_rate",
    "drop_path_rate",
    "drop_rate",
    "layers",
    "num_classes",
    "stem_width",
    "zero_init_last",
];

/// What `classify` needs to know of a model.
pub struct Config {
    /// How it wants its photos.
    pub preprocessing: Preprocessing,
    /// The names of its classes.
    pub classes: Named,
}

#[derive(Default, Deserialize)]
struct Model {
    architecture: Option<String>,
    model_args: Option<Others>,
    pretrained_cfg: Option<Input>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Default, Deserialize)]
struct Input {
    input_size: Option<[Count; 3]>,
    crop_pct: Option<f64>,
    crop_mode: Option<Crop>,
    interpolation: Option<Filter>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
    #[serde(flatten)]
    others: Others,
}

impl Config {
    /// Weights with no config are taken to be like `resnet18.a1_in1k`.
    pub fn load(source: &Source) -> Result<Self> {
        let model: Model = source.config(FILE)?;
        model.check()?;
        Self::read(source, model, USUAL_SIDE)
    }

    /// For an ONNX file of any architecture, which may fix the `side` of its images. The
    /// preprocessing of transformers comes before timm's.
    pub fn load_for_onnx(source: &Source, side: Option<usize>) -> Result<Self> {
        match processor::load(source)? {
            Some(preprocessing) => Ok(Self { preprocessing, classes: source.config(FILE)? }),
            None => {
                let side = side.map_or(Ok(USUAL_SIDE), u32::try_from)?;
                Self::read(source, source.config(FILE)?, side)
            }
        }
    }

    fn read(source: &Source, model: Model, side: u32) -> Result<Self> {
        // Early versions of timm wrote these keys at the top level.
        let input = model.pretrained_cfg.map_or_else(|| source.config(FILE), Ok)?;
        let crop_fraction = if model.architecture.is_some() { 0.875 } else { 0.95 };
        Ok(Self {
            preprocessing: input.preprocessing(side, crop_fraction)?,
            classes: source.config(FILE)?,
        })
    }
}

impl Model {
    fn check(&self) -> Result<()> {
        let architecture = self.architecture.as_deref().unwrap_or("resnet18");
        let depth =
            architecture.trim_start_matches("wide_").trim_end_matches("_2").strip_prefix("resnet");
        ensure!(
            depth.is_some_and(|depth| depth.parse::<u32>().is_ok()),
            "the model's architecture is {architecture:?}, and only plain ResNets are implemented"
        );
        let plain = json!({
            "act_layer": "relu",
            "avg_down": false,
            "block_reduce_first": 1,
            "cardinality": 1,
            "down_kernel_size": 1,
            "global_pool": "avg",
            "in_chans": 3,
            "output_stride": 32,
            "replace_stem_pool": false,
            "stem_type": "",
        });
        if let Some(arguments) = &self.model_args {
            arguments.allow_only("config.json's model_args", &plain, HARMLESS_ARGUMENTS)?;
        }
        self.others.require(FILE, &plain)
    }
}

impl Input {
    fn preprocessing(self, default_side: u32, default_crop_fraction: f64) -> Result<Preprocessing> {
        self.others.require(FILE, &json!({"label_offset": 0}))?;
        let size = self
            .input_size
            .map_or([3, default_side, default_side], |size| size.map(|count| count.0));
        let side = size[1];
        ensure!(
            size == [3, side, side] && (1..=4096).contains(&side),
            "{FILE}'s input_size {size:?} is not [3, side, side] with a side from 1 to 4096"
        );
        let crop_fraction = self.crop_pct.unwrap_or(default_crop_fraction);
        ensure!((0.25..=1.0).contains(&crop_fraction), "{FILE}'s crop_pct is not from 0.25 to 1");
        let mean = self.mean.unwrap_or([0.485, 0.456, 0.406]);
        ensure!(mean.iter().all(|mean| mean.is_finite()), "{FILE}'s mean is not finite");
        let deviation = self.std.unwrap_or([0.229, 0.224, 0.225]);
        ensure!(deviation.iter().all(|&std| std > 0.0), "{FILE}'s std is not above 0");
        Ok(Preprocessing {
            side,
            crop_fraction,
            crop: self.crop_mode.unwrap_or(Crop::Center),
            filter: self.interpolation.unwrap_or(Filter::Bicubic),
            mean,
            deviation,
        })
    }
}
