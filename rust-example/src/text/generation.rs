//! How a text is continued: the caller's choices, and a model's `generation_config.json`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use tenlane::CategoricalOptions;

use super::CONFIG;
use crate::config::{Count, Others};
use crate::hub::Source;
use crate::input::read_json;

const FILE: &str = "generation_config.json";
/// GPT-2's `<|endoftext|>`, which a `config.json` need not name.
const END_OF_TEXT: Count = Count(50256);
/// The `max_length` that older versions of transformers wrote where none was set.
const UNSET_LENGTH: Count = Count(20);
const DEFAULT_TOKENS: usize = 50;
const DEFAULT_TOP_K: usize = 50;

/// How a [`Generator`](super::Generator) picks tokens. What is `None` is the model's choice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    /// The most tokens to add.
    pub tokens: Option<usize>,
    /// Zero picks the likeliest.
    pub temperature: Option<f64>,
    /// Limits the choice to this many likeliest tokens, unless it is zero.
    pub top_k: Option<usize>,
    /// Limits the choice to the likeliest tokens that together have this probability.
    pub top_p: Option<f64>,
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
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token's number or a list of them")]
enum Tokens {
    One(Count),
    Many(Vec<Count>),
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Option<Tokens>>, D::Error> {
    Option::deserialize(value).map(Some)
}

impl GenerationConfig {
    /// A model without the file has these keys in its `config.json`.
    pub(super) fn load(source: &Source) -> Result<Self> {
        let mut config: Self = source.config(CONFIG)?;
        config.check(CONFIG)?;
        config.bos_token_id.get_or_insert(END_OF_TEXT);
        config.eos_token_id.get_or_insert(Some(Tokens::One(END_OF_TEXT)));
        let Some(path) = source.find(FILE)? else { return Ok(config) };
        let own: Self = read_json(&path)?;
        own.check(FILE)?;
        Ok(Self { bos_token_id: own.bos_token_id.or(config.bos_token_id), ..own })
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
            "repetition_penalty": 1,
            "sequence_bias": null,
            "suppress_tokens": null,
            "top_h": null,
            "typical_p": 1,
            "watermarking_config": null,
        });
        self.others.require(file, &search)?;
        self.others.require(file, &logits)
    }

    /// The token that stands for an empty prompt.
    pub(super) fn start(&self) -> i64 {
        self.bos_token_id.unwrap_or(END_OF_TEXT).0.into()
    }

    pub(super) fn is_end(&self, token: u32) -> bool {
        match &self.eos_token_id {
            Some(Some(Tokens::One(end))) => end.0 == token,
            Some(Some(Tokens::Many(ends))) => ends.contains(&Count(token)),
            _ => false,
        }
    }

    /// The most tokens to add to a prompt of `length`.
    pub(super) fn count(&self, sampling: &Sampling, length: usize) -> Result<usize> {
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

    /// The temperature and the options for `random_categorical`.
    pub(super) fn choice(&self, sampling: &Sampling) -> (f64, CategoricalOptions) {
        let own = if self.do_sample == Some(true) { self.temperature.unwrap_or(1.0) } else { 0.0 };
        let top_k = sampling.top_k.or(self.top_k.map(usize::from)).unwrap_or(DEFAULT_TOP_K);
        let top_p = sampling.top_p.or(self.top_p).unwrap_or(1.0);
        (sampling.temperature.unwrap_or(own), CategoricalOptions::new().top_k(top_k).top_p(top_p))
    }
}
