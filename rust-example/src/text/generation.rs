//! How a text is continued: the caller's choices, and a model's `generation_config.json` or
//! GGUF metadata.

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tenlane::Bundle;
use tokenizers::Tokenizer;

use super::architecture::ModelType;
use super::{CONFIG, Task, gguf};
use crate::config::{Count, Others, present};
use crate::hub::Source;
use crate::input::read_json;

const FILE: &str = "generation_config.json";
/// A GGUF file names one `eos` token, where a model often has several. These are the usual others.
const ENDS: [&str; 6] =
    ["</s>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"];
/// The `max_length` that older versions of transformers wrote where none was set.
const UNSET_LENGTH: Count = Count(20);
const DEFAULT_TOKENS: usize = 50;
const DEFAULT_TOP_K: usize = 50;

/// How tokens are picked. What is `None` is the model's choice.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Sampling {
    /// The most tokens to add.
    pub tokens: Option<usize>,
    /// Zero picks the likeliest.
    pub temperature: Option<f64>,
    /// Limits the choice to this many likeliest tokens, unless it is zero.
    pub top_k: Option<usize>,
    /// Limits the choice to the likeliest tokens that together have this probability.
    pub top_p: Option<f64>,
    /// Above one, makes the tokens that the text already has less likely.
    pub repetition_penalty: Option<f64>,
}

#[derive(Default, Deserialize)]
pub(super) struct GenerationConfig {
    bos_token_id: Option<Count>,
    /// The outer `None` is a missing key, and the inner one a null.
    #[serde(default, deserialize_with = "present")]
    eos_token_id: Option<Option<Tokens>>,
    max_new_tokens: Option<Count>,
    max_length: Option<Count>,
    do_sample: Option<bool>,
    temperature: Option<f64>,
    top_k: Option<Count>,
    top_p: Option<f64>,
    repetition_penalty: Option<f64>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's number or a list of them")]
enum Tokens {
    One(Count),
    Many(Vec<Count>),
}

impl GenerationConfig {
    /// A model without the file has these keys in its `config.json`.
    pub(super) fn load(source: &Source, kind: ModelType) -> Result<Self> {
        let mut config: Self = source.config(CONFIG)?;
        config.check(CONFIG)?;
        if let Some((start, end)) = kind.start_and_end() {
            config.bos_token_id.get_or_insert(start);
            config.eos_token_id.get_or_insert(Some(Tokens::One(end)));
        }
        let Some(path) = source.find(FILE)? else { return Ok(config) };
        let own: Self = read_json(&path)?;
        own.check(FILE)?;
        Ok(Self { bos_token_id: own.bos_token_id.or(config.bos_token_id), ..own })
    }

    /// As in llama.cpp, a file with a temperature samples.
    pub(super) fn from_gguf(file: &Bundle, tokenizer: &Tokenizer) -> Result<Self> {
        let mut keys = Map::new();
        for key in file.metadata_keys() {
            let own = match key.strip_prefix("general.sampling.") {
                None => continue,
                Some("temp") => "temperature",
                Some("penalty_repeat") => "repetition_penalty",
                Some(other) => other,
            };
            let text = file.metadata(key).unwrap_or_default();
            keys.insert(own.into(), text.parse::<f64>().map_or(text.into(), Value::from));
        }
        let config: Self = serde_path_to_error::deserialize(Value::Object(keys))
            .context("cannot use the GGUF file's general.sampling")?;
        let off = json!({"min_p": 0, "mirostat": 0, "xtc_probability": 0, "penalty_last_n": -1});
        let idle = ["mirostat_eta", "mirostat_tau", "xtc_threshold"];
        config.others.allow_only("the GGUF file's general.sampling", &off, &idle)?;

        let is_special = |token: &&str| tokenizer.get_added_vocabulary().is_special_token(token);
        let usual = ENDS.into_iter().filter(is_special);
        let mut ends: Vec<_> = usual.filter_map(|token| tokenizer.token_to_id(token)).collect();
        for role in ["eos", "eot", "eom"] {
            ends.extend(gguf::token(file, role)?);
        }
        Ok(Self {
            bos_token_id: gguf::token(file, "bos")?.map(Count),
            eos_token_id: Some(Some(Tokens::Many(ends.into_iter().map(Count).collect()))),
            do_sample: Some(config.temperature.is_some()),
            ..config
        })
    }

    fn check(&self, file: &str) -> Result<()> {
        let search = json!({
            "constraints": null,
            "dola_layers": null,
            "force_words_ids": null,
            "guidance_scale": 1,
            "max_time": null,
            "num_beams": 1,
            "num_return_sequences": 1,
            "penalty_alpha": 0,
            "stop_strings": null,
            "token_healing": false,
        });
        let logits = json!({
            "bad_words_ids": null,
            "begin_suppress_tokens": null,
            "encoder_no_repeat_ngram_size": 0,
            "encoder_repetition_penalty": 1,
            "epsilon_cutoff": 0,
            "eta_cutoff": 0,
            "exponential_decay_length_penalty": null,
            "forced_bos_token_id": null,
            "forced_eos_token_id": null,
            "min_length": 0,
            "min_new_tokens": 0,
            "min_p": 0,
            "no_repeat_ngram_size": 0,
            "sequence_bias": null,
            "suppress_tokens": null,
            "top_h": null,
            "typical_p": 1,
            "watermarking_config": null,
        });
        self.others.require(file, &search)?;
        self.others.require(file, &logits)
    }

    /// An empty prompt becomes the model's first token.
    pub(super) fn task(&self, mut prompt: Vec<i64>, sampling: &Sampling) -> Result<Task> {
        if prompt.is_empty() {
            let start =
                self.bos_token_id.context("the prompt is empty, and there is no bos_token_id")?;
            prompt.push(start.0.into());
        }
        let own = if self.do_sample == Some(true) { self.temperature.unwrap_or(1.0) } else { 0.0 };
        let task = Task {
            count: self.count(sampling, prompt.len())?,
            prompt,
            ends: match &self.eos_token_id {
                Some(Some(Tokens::One(end))) => vec![end.0],
                Some(Some(Tokens::Many(ends))) => ends.iter().map(|end| end.0).collect(),
                _ => Vec::new(),
            },
            temperature: sampling.temperature.unwrap_or(own),
            top_k: sampling.top_k.or(self.top_k.map(usize::from)).unwrap_or(DEFAULT_TOP_K),
            top_p: sampling.top_p.or(self.top_p).unwrap_or(1.0),
            repetition_penalty: sampling
                .repetition_penalty
                .or(self.repetition_penalty)
                .unwrap_or(1.0),
        };
        let Task { temperature, top_p, repetition_penalty: penalty, .. } = task;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "temperature cannot be {temperature}"
        );
        ensure!((0.0..=1.0).contains(&top_p), "top_p cannot be {top_p}");
        ensure!(penalty > 0.0 && penalty.is_finite(), "repetition_penalty cannot be {penalty}");
        Ok(task)
    }

    /// The most tokens to add to a prompt of `length`.
    fn count(&self, sampling: &Sampling, length: usize) -> Result<usize> {
        let count = sampling.tokens.or(self.max_new_tokens.map(usize::from));
        match (count, self.max_length.filter(|&most| most != UNSET_LENGTH).map(usize::from)) {
            (Some(count), _) => Ok(count),
            (None, Some(most)) => {
                ensure!(
                    length < most,
                    "the prompt's {length} tokens fill the max_length of {most}"
                );
                Ok(most - length)
            }
            (None, None) => Ok(DEFAULT_TOKENS),
        }
    }
}
