//! Reading text and JSON files as editors, shells and Python write them.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;

/// Takes UTF-8, or UTF-16 that starts with a byte order mark. Every line ending becomes `\n`.
pub fn decode_text(bytes: Vec<u8>) -> Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16(&units)
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).context("it is not UTF-8; convert it with iconv")?,
    };
    ensure!(!text.contains('\0'), "it is not UTF-8 text: it has NUL bytes");
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a file by the rules of [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read(path).map_err(Into::into).and_then(decode_text);
    text.with_context(|| format!("cannot read {path:?}"))
}

/// Parses a JSON file. The `NaN` and `Infinity` that Python writes are read as text.
pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&quote_non_finite(&read_text(path)?))
        .with_context(|| format!("{path:?} is not JSON"))
}

fn quote_non_finite(json: &str) -> String {
    let mut quoted = String::with_capacity(json.len());
    let (mut rest, mut in_string, mut escaped) = (json, false, false);
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        if let Some(word) = word.filter(|_| !in_string) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
        } else {
            in_string ^= next == '"' && !escaped;
            escaped = next == '\\' && !escaped;
            quoted.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    quoted
}

/// A config's setting, or `None` if it is missing or null. `read` gives `None` for a value that is
/// not `wanted`, which is an error: a default in its place would give wrong results unnoticed.
pub fn setting<'a, T>(
    config: &'a Value,
    key: &str,
    wanted: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let value = &config[key];
    match read(value) {
        None if !value.is_null() => bail!("the config's {key} is {value}, which is not {wanted}"),
        found => Ok(found),
    }
}

/// Takes `12.0` as well as `12`.
pub fn whole_number(value: &Value) -> Option<u32> {
    value.as_f64().filter(|&number| f64::from(number as u32) == number).map(|number| number as u32)
}
