//! The names of a classifier's classes.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::hub::{Source, read_json};

/// Reads a text file with a label on each line, a JSON file, or a model's `config.json`.
pub fn load(name: &Path) -> Result<Vec<String>> {
    let json = match Source::new(name)? {
        Source::Local(path) if path.is_file() && !is_json(&path) => {
            let text =
                fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
            let lines = text.trim_start_matches('\u{feff}').trim_end().lines();
            return Ok(lines.map(|line| line.trim().to_owned()).collect());
        }
        Source::Local(path) if path.is_file() => read_json(&path)?,
        source => source.config()?,
    };
    from_json(&json).with_context(|| format!("{name:?} has no list of labels"))
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Takes a list, a map from class numbers, or a config of transformers or timm that holds either.
pub fn from_json(json: &Value) -> Option<Vec<String>> {
    let labels = json.get("id2label").or(json.get("label_names")).unwrap_or(json);
    let text = |label: &Value| label.as_str().map(str::to_owned);
    match labels {
        Value::Array(list) => list.iter().map(text).collect(),
        Value::Object(map) => (0..map.len()).map(|i| text(map.get(&i.to_string())?)).collect(),
        _ => None,
    }
}
