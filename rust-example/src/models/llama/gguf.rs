//! A model's settings from the metadata of its GGUF file.

use std::collections::HashSet;

use tenlane::{Bundle, Error, ErrorKind, Metadata, Result};

use super::names::GGUF;
use super::{RopeScaling, Settings, Yarn, invalid};

/// Keys that repeat the weights' shapes, or have no bearing on the results.
const HARMLESS: [&str; 4] =
    ["pooling_type", "feed_forward_length", "vocab_size", "rope.scaling.finetuned"];

/// The keys under an architecture's name. It notes which of them are read.
struct Keys<'a> {
    file: &'a Bundle,
    prefix: String,
    read: HashSet<&'static str>,
}

impl Settings {
    /// For the architectures `llama`, which SmolLM2 and Mistral are too, and `qwen2`. A setting
    /// that is not implemented is an error that names it.
    pub fn from_gguf(file: &Bundle) -> Result<Self> {
        let architecture = file.metadata("general.architecture");
        let architecture = architecture.ok_or_else(|| lacks("general.architecture"))?;
        if !["llama", "qwen2"].contains(&architecture) {
            return Err(unsupported(format!(
                "the GGUF file's architecture is {architecture:?}, and only llama and qwen2 are \
                 implemented"
            )));
        }
        let mut keys = Keys { file, prefix: format!("{architecture}."), read: HARMLESS.into() };
        let heads = keys.needed("attention.head_count", Keys::count)?;
        let shared_out = keys.needed("embedding_length", Keys::count)?.checked_div(heads);
        let head_width = keys.count("attention.key_length")?.or(shared_out).unwrap_or(0);
        keys.require("attention.value_length", head_width)?;
        keys.require("rope.dimension_count", head_width)?;
        keys.require("expert_count", 0)?;
        keys.require("expert_used_count", 0)?;
        // llama.cpp's converter copies it from `max_position_embeddings`, whatever the scaling.
        let length = keys.needed("context_length", Keys::count)?;
        let original_length = keys.count("rope.scaling.original_context_length")?.unwrap_or(length);
        let rope_scaling = keys.rope_scaling(original_length)?;
        let head = format!("{}.weight", GGUF.head);
        let usual = Self::new(keys.needed("block_count", Keys::count)?, heads, head_width);
        let settings = Self {
            key_value_heads: keys.count("attention.head_count_kv")?.unwrap_or(heads),
            max_length: rope_scaling.max_length(length, original_length),
            eps: keys.needed("attention.layer_norm_rms_epsilon", Keys::number)?,
            is_tied: !file.names().chain(file.skipped()).any(|name| name == head),
            rope_base: keys.number("rope.freq_base")?.unwrap_or(usual.rope_base),
            rope_scaling,
            is_interleaved: architecture == "llama",
            sliding_window: keys.count("attention.sliding_window")?.filter(|&keys| keys != 0),
            ..usual
        };
        keys.refuse_others()?;
        Ok(settings)
    }
}

impl<'a> Keys<'a> {
    fn get<T>(
        &mut self,
        key: &'static str,
        kind: &str,
        convert: impl FnOnce(Metadata<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        self.read.insert(key);
        let key = format!("{}{key}", self.prefix);
        let wrong = || invalid(format!("{}, which is not {kind}", self.describe(&key)));
        self.file.typed_metadata(&key).map(|value| convert(value).ok_or_else(wrong)).transpose()
    }

    fn count(&mut self, key: &'static str) -> Result<Option<usize>> {
        self.get(key, "a whole number", |value| match value {
            Metadata::Int(count) => count.try_into().ok(),
            _ => None,
        })
    }

    fn number(&mut self, key: &'static str) -> Result<Option<f64>> {
        self.get(key, "a number", |value| match value {
            Metadata::Float(number) => Some(number),
            Metadata::Int(number) => Some(number as f64),
            _ => None,
        })
    }

    fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.get(key, "a bool", |value| match value {
            Metadata::Bool(flag) => Some(flag),
            _ => None,
        })
    }

    fn needed<T>(
        &mut self,
        key: &'static str,
        get: impl FnOnce(&mut Self, &'static str) -> Result<Option<T>>,
    ) -> Result<T> {
        get(self, key)?.ok_or_else(|| lacks(&format!("{}{key}", self.prefix)))
    }

    fn require(&mut self, key: &'static str, wanted: usize) -> Result<()> {
        if self.count(key)?.is_some_and(|found| found != wanted) {
            let setting = self.describe(&format!("{}{key}", self.prefix));
            return Err(unsupported(format!("{setting}, and only {wanted} is implemented")));
        }
        Ok(())
    }

    /// As in llama.cpp, a factor without a type is linear, and a factor of 0 is none.
    fn rope_scaling(&mut self, original_length: usize) -> Result<RopeScaling> {
        let factor = self.number("rope.scaling.factor")?.or(self.number("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        let kind = self.get("rope.scaling.type", "none, linear or yarn", |value| match value {
            Metadata::String(kind @ (b"none" | b"linear" | b"yarn")) => Some(kind),
            _ => None,
        })?;
        Ok(match kind {
            Some(b"none") => RopeScaling::None,
            Some(b"yarn") => RopeScaling::Yarn(Yarn {
                factor,
                original_length,
                attention_factor: self.number("rope.scaling.yarn_attn_factor")?,
                beta_fast: self.number("rope.scaling.yarn_beta_fast")?,
                beta_slow: self.number("rope.scaling.yarn_beta_slow")?,
                truncate: self.flag("rope.scaling.yarn_truncate")?.unwrap_or(true),
            }),
            _ => RopeScaling::Linear { factor },
        })
    }

    fn refuse_others(&self) -> Result<()> {
        let is_other =
            |key: &&str| key.strip_prefix(&self.prefix).is_some_and(|key| !self.read.contains(key));
        match self.file.metadata_keys().find(is_other) {
            Some(key) => {
                Err(unsupported(format!("{}, which is not implemented", self.describe(key))))
            }
            None => Ok(()),
        }
    }

    fn describe(&self, key: &str) -> String {
        let value = self.file.metadata(key).unwrap_or_default();
        format!("the GGUF file sets {} to {}", key.escape_debug(), value.escape_debug())
    }
}

fn lacks(key: &str) -> Error {
    invalid(format!("the GGUF file has no {key}"))
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
