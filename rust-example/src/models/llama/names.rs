//! The layers' names in a checkpoint of transformers and in a GGUF file.

use crate::models::Weights;

pub(super) const ROPE_FREQS: &str = "rope_freqs.weight";

pub(super) struct Names {
    pub(super) words: &'static str,
    pub(super) norm: &'static str,
    pub(super) head: &'static str,
    /// The names below come after this and a block's number.
    pub(super) blocks: &'static str,
    pub(super) attention_norm: &'static str,
    pub(super) query_key_value: [&'static str; 3],
    pub(super) attention_output: &'static str,
    pub(super) hidden_norm: &'static str,
    pub(super) gate_and_up: [&'static str; 2],
    pub(super) output: &'static str,
}

const TRANSFORMERS: Names = Names {
    words: "model.embed_tokens",
    norm: "model.norm",
    head: "lm_head",
    blocks: "model.layers",
    attention_norm: "input_layernorm",
    query_key_value: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_output: "self_attn.o_proj",
    hidden_norm: "post_attention_layernorm",
    gate_and_up: ["mlp.gate_proj", "mlp.up_proj"],
    output: "mlp.down_proj",
};

pub(super) const GGUF: Names = Names {
    words: "token_embd",
    norm: "output_norm",
    head: "output",
    blocks: "blk",
    attention_norm: "attn_norm",
    query_key_value: ["attn_q", "attn_k", "attn_v"],
    attention_output: "attn_output",
    hidden_norm: "ffn_norm",
    gate_and_up: ["ffn_gate", "ffn_up"],
    output: "ffn_down",
};

impl Names {
    pub(super) fn of(weights: &Weights) -> &'static Self {
        let source = weights.source();
        // Packed layers come without their file's metadata.
        let is_gguf =
            source.metadata("general.architecture").is_some() || weights.has_layer(GGUF.words);
        if is_gguf { &GGUF } else { &TRANSFORMERS }
    }
}
