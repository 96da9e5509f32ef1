//! The names of a classifier's classes.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use crate::hub::Source;
use crate::input::{read_json, read_text};

/// Reads a text file with a label on each line, a JSON file, or a model's `config.json`.
pub fn load(name: &Path) -> Result<Vec<String>> {
    let json: Value = match Source::new(name)? {
        Source::Local(path) if !path.is_dir() && !is_json(&path) => {
            let text = read_text(&path)?;
            return Ok(text.trim_end().lines().map(|line| line.trim().to_owned()).collect());
        }
        Source::Local(path) if !path.is_dir() => read_json(&path)?,
        source => read_json(&source.file("config.json")?)?,
    };
    let named = if json.is_object() { Named::deserialize(&json)?.labels()? } else { None };
    let labels = named.map_or_else(|| from_list(&json), Ok);
    labels.with_context(|| format!("{name:?} has no list of labels"))
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// The keys under which a config of transformers or timm names its classes.
#[derive(Default, Deserialize)]
pub struct Named {
    id2label: Option<Value>,
    label_names: Option<Value>,
    labels: Option<Value>,
}

impl Named {
    /// `None` if the config has none of the keys.
    pub fn labels(&self) -> Result<Option<Vec<String>>> {
        let keys = [&self.id2label, &self.label_names, &self.labels];
        keys.into_iter().flatten().next().map(from_list).transpose()
    }
}

/// Takes a list, or a map from class numbers. Keras gives each class as an id and then a name.
fn from_list(json: &Value) -> Result<Vec<String>> {
    let labels: Vec<_> = match json {
        Value::Array(list) => list.iter().collect(),
        Value::Object(map) => (0..map.len()).map(|class| &json[class.to_string()]).collect(),
        _ => bail!("the labels are not a list, or a map from class numbers"),
    };
    let text = |(class, label): (usize, &Value)| {
        let name = label.as_str().or(label[1].as_str());
        name.map(str::to_owned).with_context(|| format!("class {class} has no label that is text"))
    };
    labels.into_iter().enumerate().map(text).collect()
}
