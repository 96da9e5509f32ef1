//! Writing a tiny model as a GGUF file, in the way of llama.cpp's converter.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::file_with;
use crate::tiny::{LETTERS, Model, SPECIAL};

const ALIGNMENT: usize = 32;
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub struct Gguf {
    metadata: Value,
    tensors: Vec<(String, Vec<usize>, Vec<f32>)>,
    /// The tensors whose names contain one of these are written in f64.
    pub wide: &'static [&'static str],
}

impl Gguf {
    /// `model` has the sizes of [`llama`](crate::tiny::llama).
    pub fn new(architecture: &str, model: &Model) -> Self {
        let convert = |(name, (shape, values)): (&String, &(Vec<usize>, Vec<f32>))| {
            let name = NAMES.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to));
            let turns = architecture == "llama" && (name.contains("_q.") || name.contains("_k."));
            let rows: Vec<_> = values.chunks(values.len() / shape[0]).collect();
            // Within a head of 16, row 2i comes from row i, and row 2i + 1 from row 8 + i.
            let from =
                |row: usize| if turns { row / 16 * 16 + row % 2 * 8 + row % 16 / 2 } else { row };
            (name, shape.clone(), (0..shape[0]).flat_map(|row| rows[from(row)]).copied().collect())
        };
        let letters = LETTERS.chars().map(String::from);
        let tokens: Vec<_> = SPECIAL.map(String::from).into_iter().chain(letters).collect();
        let types = (0..tokens.len()).map(|id| if id < SPECIAL.len() { 3 } else { 1 });
        let mut metadata = json!({
            "general.architecture": architecture,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.scores": vec![0.0; tokens.len()],
            "tokenizer.ggml.token_type": Vec::from_iter(types),
            "tokenizer.ggml.bos_token_id": 1,
            "tokenizer.ggml.eos_token_id": 2,
        });
        for (key, value) in [
            ("block_count", json!(2)),
            ("context_length", json!(2048)),
            ("embedding_length", json!(64)),
            ("attention.head_count", json!(4)),
            ("attention.head_count_kv", json!(2)),
            ("attention.layer_norm_rms_epsilon", json!(1e-6)),
        ] {
            metadata[format!("{architecture}.{key}")] = value;
        }
        Self { metadata, tensors: model.tensors.iter().map(convert).collect(), wide: &[] }
    }

    /// A null removes the key.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.metadata[key] = value;
        self
    }

    pub fn with_vector(mut self, name: &str, values: Vec<f32>) -> Self {
        self.tensors.push((name.into(), vec![values.len()], values));
        self
    }

    pub fn save(&self, name: &str) -> PathBuf {
        let entries = self.metadata.as_object().unwrap().iter();
        let entries: Vec<_> = entries.filter(|(_, value)| !value.is_null()).collect();
        let mut file =
            [&b"GGUF\x03\0\0\0"[..], &count(self.tensors.len()), &count(entries.len())].concat();
        for (key, value) in entries {
            let (kind, bytes) = typed(value);
            file.extend([&string(key)[..], &kind.to_le_bytes(), &bytes].concat());
        }
        let mut data = Vec::new();
        for (name, shape, values) in &self.tensors {
            let is_wide = self.wide.iter().any(|part| name.contains(part));
            file.extend(string(name));
            file.extend((shape.len() as u32).to_le_bytes());
            file.extend(shape.iter().rev().flat_map(|&size| count(size)));
            file.extend(u32::to_le_bytes(if is_wide { 28 } else { 0 }));
            file.extend(count(data.len()));
            for &value in values {
                data.extend(if is_wide {
                    f64::from(value).to_le_bytes().to_vec()
                } else {
                    value.to_le_bytes().into()
                });
            }
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        }
        file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
        file_with(&format!("{name}.gguf"), [file, data].concat())
    }
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}

fn string(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

/// GGUF's number for the type of `value`, and its bytes.
fn typed(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Number(number) => match number.as_i64() {
            Some(whole) => (5, (whole as i32).to_le_bytes().into()),
            None => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
        Value::Bool(flag) => (7, vec![(*flag).into()]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let start = [&typed(&items[0]).0.to_le_bytes()[..], &count(items.len())].concat();
            (9, start.into_iter().chain(items.iter().flat_map(|item| typed(item).1)).collect())
        }
        _ => panic!("GGUF has no type for {value}"),
    }
}
