//! The `config.json` of a BERT model.

use anyhow::{Context as _, Result};
use serde::Deserialize;
use serde_json::json;

use super::{ActivationName, CONFIG, require_plain};
use crate::config::{Count, Others};
use crate::models::minilm::Settings;
use crate::trainable::bert::Dropouts;

pub(super) const UNFIT: &str = "cannot set the model up as the BERT of its config.json";
const USUAL_DROPOUT: f64 = 0.1;

#[derive(Default, Deserialize)]
pub(super) struct BertConfig {
    num_attention_heads: Option<Count>,
    num_hidden_layers: Option<Count>,
    hidden_act: Option<ActivationName>,
    layer_norm_eps: Option<f64>,
    hidden_dropout_prob: Option<f64>,
    attention_probs_dropout_prob: Option<f64>,
    #[serde(flatten)]
    others: Others,
}

impl BertConfig {
    pub(super) fn settings(&self) -> Result<Settings> {
        self.others.require(CONFIG, &json!({"model_type": "bert"}))?;
        require_plain(&self.others)?;
        let plain = json!({"is_decoder": false, "position_embedding_type": "absolute"});
        self.others.require(CONFIG, &plain)?;
        let heads = self.num_attention_heads;
        let heads = heads.context("the model needs a config.json with num_attention_heads")?;
        let usual = Settings::new(heads.into());
        Ok(Settings {
            layers: self.num_hidden_layers.map(usize::from),
            activation: self.hidden_act.map_or(usual.activation, Into::into),
            eps: self.layer_norm_eps.unwrap_or(usual.eps),
            ..usual
        })
    }

    pub(super) fn dropouts(&self) -> Dropouts {
        Dropouts {
            hidden: self.hidden_dropout_prob.unwrap_or(USUAL_DROPOUT),
            attention: self.attention_probs_dropout_prob.unwrap_or(USUAL_DROPOUT),
        }
    }
}
