//! A model's chat template, which is rendered as transformers' `apply_chat_template` does.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Deserialize;
use tenlane::Bundle;
use tokenizers::Tokenizer;

use super::gguf;
use super::tokenizer::{self, Token};
use crate::hub::Source;
use crate::input::read_text;

const NAME: &str = "chat template";
/// The most instructions that a template may run, which ends one that never would.
const FUEL: u64 = 100_000_000;
const NO_TEMPLATE: &str = "the model has no chat template, so it cannot chat";

pub(super) struct Template(Environment<'static>);

#[derive(Default, Deserialize)]
struct ChatConfig {
    chat_template: Option<Templates>,
    bos_token: Option<Token>,
    eos_token: Option<Token>,
    unk_token: Option<Token>,
    pad_token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template or a list of named ones")]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl ChatConfig {
    fn tokens(self) -> impl Iterator<Item = (&'static str, String)> {
        let tokens = [
            ("bos_token", self.bos_token),
            ("eos_token", self.eos_token),
            ("unk_token", self.unk_token),
            ("pad_token", self.pad_token),
        ];
        tokens.into_iter().filter_map(|(name, token)| Some((name, token?.text().into())))
    }
}

impl Template {
    pub(super) fn load(source: &Source) -> Result<Self> {
        let mut config: ChatConfig = source.config(tokenizer::FILE)?;
        let text = match (source.find("chat_template.jinja")?, config.chat_template.take()) {
            (Some(path), _) => read_text(&path)?,
            (None, Some(Templates::One(text))) => text,
            (None, Some(Templates::Named(all))) => {
                let default = all.into_iter().find(|named| named.name == "default");
                default.context("none of the model's chat templates is named default")?.template
            }
            (None, None) => anyhow::bail!(NO_TEMPLATE),
        };
        let older: ChatConfig = source.config("special_tokens_map.json")?;
        Self::new(text, older.tokens().chain(config.tokens()).collect())
    }

    pub(super) fn from_gguf(file: &Bundle, tokenizer: &Tokenizer) -> Result<Self> {
        let text = file.metadata("tokenizer.chat_template").context(NO_TEMPLATE)?;
        let mut tokens = BTreeMap::new();
        for (name, role) in [
            ("bos_token", "bos"),
            ("eos_token", "eos"),
            ("unk_token", "unknown"),
            ("pad_token", "padding"),
        ] {
            let token = gguf::token(file, role)?.and_then(|id| tokenizer.id_to_token(id));
            tokens.extend(token.map(|token| (name, token)));
        }
        Self::new(text.into(), tokens)
    }

    fn new(text: String, tokens: BTreeMap<&'static str, String>) -> Result<Self> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let failure = |message: String| Error::new(ErrorKind::InvalidOperation, message);
        jinja.add_function("raise_exception", move |message| Err::<Value, _>(failure(message)));
        jinja.add_function("strftime_now", move |format: String| {
            let now = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
            now.map_err(|error| failure(error.to_string()))
        });
        for (name, token) in tokens {
            jinja.add_global(name, token);
        }
        jinja.add_template_owned(NAME, text).context("cannot read the model's chat template")?;
        Ok(Self(jinja))
    }

    /// A conversation in which the user says `message`, up to where the answer starts.
    pub(super) fn render(&self, message: &str) -> Result<String> {
        let messages = vec![context!(role => "user", content => message)];
        let values =
            context!(messages, add_generation_prompt => true, tools => (), documents => ());
        self.0.get_template(NAME)?.render(values).context("the model's chat template failed")
    }
}
