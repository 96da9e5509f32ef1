//! Reading text and JSON files as editors, shells and Python write them.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};

/// Takes UTF-8, or UTF-16 that starts with a byte order mark. Every line ending becomes `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "it is not {} text; convert it with iconv",
        encoding.name()
    );
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a file by the rules of [`decode_text`].
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read(path).map_err(Into::into).and_then(|bytes| decode_text(&bytes));
    text.with_context(|| format!("cannot read {path:?}"))
}

/// Like [`read_text`], with `-` for the standard input.
pub fn read_file_or_input(path: &Path) -> Result<String> {
    if path != Path::new("-") {
        return read_text(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    decode_text(&bytes).context("cannot read the standard input")
}

/// Parses a JSON file as JSON5, which has the `NaN` and `Infinity` that Python writes. An error
/// names the key.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path)?;
    json5::from_str::<IgnoredAny>(&text).with_context(|| format!("{path:?} is not JSON"))?;
    serde_path_to_error::deserialize(&mut json5::Deserializer::from_str(&text))
        .with_context(|| format!("cannot use {path:?}"))
}
