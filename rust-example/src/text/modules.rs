//! What the files of sentence-transformers say to do before and after the encoder.

use std::collections::HashMap;

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::config::{Count, Others};
use crate::hub::Source;
use crate::input::read_json;
use crate::models::minilm::Pooling;

const MODULES: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const MODEL: &str = "config_sentence_transformers.json";

/// Which side of a search a sentence is on. A model may put a prompt of its own before each.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// A search query.
    Query,
    /// A document to be searched.
    Document,
}

pub(super) struct Modules {
    pub(super) max_tokens: Option<usize>,
    /// Their results are joined, in this order.
    pub(super) poolings: Vec<Pooling>,
    pub(super) normalizes: bool,
    pooling_file: Option<String>,
    lowers_case: bool,
    query_prompt: String,
    document_prompt: String,
}

#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

#[derive(Default, Deserialize)]
struct TransformerConfig {
    max_seq_length: Option<Count>,
    do_lower_case: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct PoolingConfig {
    pooling_mode: Option<PoolingName>,
    pooling_mode_cls_token: Option<bool>,
    pooling_mode_max_tokens: Option<bool>,
    pooling_mode_mean_tokens: Option<bool>,
    pooling_mode_mean_sqrt_len_tokens: Option<bool>,
    include_prompt: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PoolingName {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
}

#[derive(Default, Deserialize)]
struct ModelConfig {
    prompts: Option<HashMap<String, String>>,
    default_prompt_name: Option<String>,
    similarity_fn_name: Option<Similarity>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Similarity {
    Cosine,
    #[serde(alias = "dot_product")]
    Dot,
}

impl Modules {
    /// A model with no `modules.json` gets mean pooling, as it does in sentence-transformers.
    pub(super) fn load(source: &Source) -> Result<Self> {
        let Some(path) = source.find(MODULES)? else {
            return Ok(Self {
                max_tokens: None,
                poolings: vec![Pooling::Mean],
                normalizes: true,
                pooling_file: None,
                lowers_case: false,
                query_prompt: String::new(),
                document_prompt: String::new(),
            });
        };
        let modules: Vec<Module> = read_json(&path)?;
        let classes: Vec<_> = modules.iter().map(Module::short_class).collect();
        let has_normalize = match classes[..] {
            ["Transformer", "Pooling"] => false,
            ["Transformer", "Pooling", "Normalize"] => true,
            _ => bail!(
                "{MODULES} lists {classes:?}, and only Transformer, Pooling and Normalize are implemented"
            ),
        };
        let folder = &modules[0].path;
        ensure!(folder.is_empty(), "{MODULES} gives the Transformer a path of its own, {folder:?}");

        let transformer: TransformerConfig = source.config(TRANSFORMER)?;
        let plain = json!({
            "transformer_task": "feature-extraction",
            "module_output_name": "token_embeddings",
            "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        });
        transformer.others.allow_only(TRANSFORMER, &plain, &[])?;

        let model: ModelConfig = source.config(MODEL)?;
        let plain = json!({"model_type": "SentenceTransformer", "truncate_dim": null});
        model.others.require(MODEL, &plain)?;
        let query_prompt = model.prompt(&["query"])?;
        let document_prompt = model.prompt(&["document", "passage", "corpus"])?;

        let file = format!("{}/config.json", modules[1].path);
        let pooling: PoolingConfig = read_json(&source.file(&file)?)?;
        let has_prompt = !(query_prompt.is_empty() && document_prompt.is_empty());
        ensure!(
            !(has_prompt && pooling.include_prompt == Some(false)),
            "{file} sets include_prompt to false, and only true is implemented"
        );
        Ok(Self {
            max_tokens: transformer.max_seq_length.map(usize::from),
            poolings: pooling.modes(&file)?,
            normalizes: has_normalize || model.similarity_fn_name != Some(Similarity::Dot),
            pooling_file: Some(file),
            lowers_case: transformer.do_lower_case.unwrap_or(false),
            query_prompt,
            document_prompt,
        })
    }

    /// The names of the files that it may have come from.
    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        [MODULES, TRANSFORMER, MODEL].into_iter().chain(self.pooling_file.as_deref())
    }

    /// The text for the tokenizer.
    pub(super) fn prepare(&self, role: Role, sentence: &str) -> String {
        let text = match role {
            Role::Query => self.query_prompt.clone() + sentence,
            Role::Document => self.document_prompt.clone() + sentence,
        };
        if self.lowers_case { text.trim().to_lowercase() } else { text.trim().to_owned() }
    }
}

impl Module {
    /// The class's name without its module, since sentence-transformers has moved its classes
    /// between modules.
    fn short_class(&self) -> &str {
        let own = self.class.strip_prefix("sentence_transformers.");
        own.and_then(|class| class.rsplit('.').next()).unwrap_or(&self.class)
    }
}

impl PoolingConfig {
    fn modes(&self, file: &str) -> Result<Vec<Pooling>> {
        let plain =
            json!({"pooling_mode_lasttoken": false, "pooling_mode_weightedmean_tokens": false});
        self.others.allow_only(
            file,
            &plain,
            &["embedding_dimension", "word_embedding_dimension"],
        )?;
        let flags = [
            (self.pooling_mode_cls_token.unwrap_or(false), Pooling::Cls),
            (self.pooling_mode_max_tokens.unwrap_or(false), Pooling::Max),
            (self.pooling_mode_mean_tokens.unwrap_or(true), Pooling::Mean),
            (self.pooling_mode_mean_sqrt_len_tokens.unwrap_or(false), Pooling::MeanSqrtLength),
        ];
        let modes = match self.pooling_mode {
            Some(PoolingName::Cls) => vec![Pooling::Cls],
            Some(PoolingName::Max) => vec![Pooling::Max],
            Some(PoolingName::Mean) => vec![Pooling::Mean],
            Some(PoolingName::MeanSqrtLenTokens) => vec![Pooling::MeanSqrtLength],
            None => flags.into_iter().filter_map(|(is_on, mode)| is_on.then_some(mode)).collect(),
        };
        ensure!(!modes.is_empty(), "{file} turns on no pooling_mode");
        Ok(modes)
    }
}

impl ModelConfig {
    /// The first of `names` that is not empty, or else the default prompt.
    fn prompt(&self, names: &[&str]) -> Result<String> {
        let get = |name: &str| self.prompts.as_ref()?.get(name).cloned();
        let own = names.iter().filter_map(|name| get(name)).find(|prompt| !prompt.is_empty());
        match (own, &self.default_prompt_name) {
            (None, Some(name)) => get(name)
                .with_context(|| format!("{MODEL}'s default_prompt_name {name:?} is no prompt")),
            (own, _) => Ok(own.unwrap_or_default()),
        }
    }
}
