//! Tiny models with seeded weights, in the files that their libraries save.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tenlane::{Bundle, Context};

use crate::{empty_folder, noise};

#[derive(Default)]
pub struct Model {
    files: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

/// A JSON merge patch (RFC 7386), except that null is a value like any other.
fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, _) => *target = patch.clone(),
    }
}

impl Model {
    /// Merges `patch` into a JSON file.
    pub fn with(mut self, file: &str, patch: Value) -> Self {
        merge(self.files.entry(file.into()).or_default(), &patch);
        self
    }

    pub fn without(mut self, file: &str) -> Self {
        self.files.remove(file);
        self
    }

    pub fn with_tensor(mut self, name: &str, shape: &[usize]) -> Self {
        self.add(name, shape, 0.0, 1.0);
        self
    }

    fn add(&mut self, name: &str, shape: &[usize], centre: f32, spread: f32) {
        let values = noise(self.tensors.len() as u64).take(shape.iter().product());
        let values = values.map(|x| centre + spread * x).collect();
        self.tensors.insert(name.into(), (shape.into(), values));
    }

    fn layer(&mut self, name: &str, shape: [usize; 2], outputs: usize, spread: f32) {
        self.add(&format!("{name}.weight"), &shape, 0.0, spread);
        self.add(&format!("{name}.bias"), &[outputs], 0.0, 0.1);
    }

    fn norm(&mut self, name: &str, width: usize) {
        self.add(&format!("{name}.weight"), &[width], 1.0, 0.5);
        self.add(&format!("{name}.bias"), &[width], 0.0, 0.1);
    }

    fn conv_norm(&mut self, conv: &str, norm: &str, [outputs, inputs, side]: [usize; 3]) {
        let spread = (6.0 / (inputs * side * side) as f32).sqrt();
        self.add(&format!("{conv}.weight"), &[outputs, inputs, side, side], 0.0, spread);
        self.norm(norm, outputs);
        self.add(&format!("{norm}.running_mean"), &[outputs], 0.0, 0.1);
        self.add(&format!("{norm}.running_var"), &[outputs], 1.0, 0.5);
    }

    pub fn save(&self, name: &str) -> Result<PathBuf> {
        self.save_in_shards(name, 1)
    }

    pub fn save_in_shards(&self, name: &str, count: usize) -> Result<PathBuf> {
        let (ctx, folder) = (Context::new()?, empty_folder(name));
        for (file, contents) in &self.files {
            fs::create_dir_all(folder.join(file).parent().unwrap())?;
            fs::write(folder.join(file), format!("{contents:#}"))?;
        }
        let mut index = json!({"metadata": {}});
        for shard in 0..count {
            let file = match count {
                1 => "model.safetensors".into(),
                _ => format!("model-{:05}-of-{count:05}.safetensors", shard + 1),
            };
            let mut bundle = Bundle::new(&ctx)?;
            bundle.set_metadata(&ctx, "format", "pt")?;
            for (name, (shape, values)) in self.tensors.iter().skip(shard).step_by(count) {
                bundle.add(&ctx, name, &ctx.tensor(shape, values)?)?;
                index["weight_map"][name] = json!(file);
            }
            ctx.save_bundle(&bundle, folder.join(file))?;
        }
        if count > 1 {
            fs::write(folder.join("model.safetensors.index.json"), index.to_string())?;
        }
        Ok(folder)
    }
}

/// A `tokenizer.json` whose tokens are `special` and then each of `letters`.
fn tokenizer(special: &[&str], letters: &str) -> Value {
    let added = special.iter().enumerate().map(|(id, content)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let tokens = special.iter().map(|&token| token.into()).chain(letters.chars().map(String::from));
    let vocabulary: BTreeMap<_, _> = tokens.zip(0..).collect();
    json!({"version": "1.0", "added_tokens": Vec::from_iter(added), "model": {"vocab": vocabulary}})
}

/// Token 0 ends a text, 1 to 26 are the letters, and 27 is a space.
pub fn gpt2() -> Model {
    let mut model = Model::default();
    model.add("transformer.wte.weight", &[28, 64], 0.0, 0.3);
    model.add("transformer.wpe.weight", &[80, 64], 0.0, 1.0);
    // With a logit of zero, the end never comes first.
    model.tensors.get_mut("transformer.wte.weight").unwrap().1[..64].fill(0.0);
    model.norm("transformer.ln_f", 64);
    for block in ["transformer.h.0", "transformer.h.1"] {
        model.norm(&format!("{block}.ln_1"), 64);
        model.norm(&format!("{block}.ln_2"), 64);
        for (layer, outputs) in
            [("attn.c_attn", 192), ("attn.c_proj", 64), ("mlp.c_fc", 64), ("mlp.c_proj", 64)]
        {
            model.layer(&format!("{block}.{layer}"), [64, outputs], outputs, 0.3);
        }
    }
    let config = json!({
        "model_type": "gpt2", "vocab_size": 28, "n_positions": 80, "n_embd": 64, "n_inner": 64,
        "n_head": 1, "n_layer": 2, "bos_token_id": 0, "eos_token_id": 0,
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let steps =
        json!({"pre_tokenizer": bytes, "decoder": bytes, "model": {"type": "BPE", "merges": []}});
    model
        .with("config.json", config)
        .with("tokenizer.json", tokenizer(&["<|endoftext|>"], "abcdefghijklmnopqrstuvwxyzĠ"))
        .with("tokenizer.json", steps)
}

pub const SPECIAL: [&str; 3] = ["<unk>", "<s>", "</s>"];
pub const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz▁";

/// Its tokenizer is SentencePiece's, with the tokens [`SPECIAL`] and [`LETTERS`].
pub fn llama() -> Model {
    let mut model = Model::default();
    model.add("model.embed_tokens.weight", &[30, 64], 0.0, 0.5);
    model.add("lm_head.weight", &[30, 64], 0.0, 0.5);
    // With logits of zero, no special token ever comes first.
    model.tensors.get_mut("lm_head.weight").unwrap().1[..3 * 64].fill(0.0);
    model.add("model.norm.weight", &[64], 1.0, 0.5);
    for block in ["model.layers.0", "model.layers.1"] {
        for norm in ["input_layernorm", "post_attention_layernorm"] {
            model.add(&format!("{block}.{norm}.weight"), &[64], 1.0, 0.5);
        }
        for (layer, shape) in [
            ("self_attn.q", [64, 64]),
            ("self_attn.k", [32, 64]),
            ("self_attn.v", [32, 64]),
            ("self_attn.o", [64, 64]),
            ("mlp.gate", [96, 64]),
            ("mlp.up", [96, 64]),
            ("mlp.down", [64, 96]),
        ] {
            model.add(&format!("{block}.{layer}_proj.weight"), &shape, 0.0, 0.25);
        }
    }
    let config = json!({
        "model_type": "llama", "vocab_size": 30, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
    });
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
    let steps = json!({
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]},
        "decoder": {"type": "Sequence", "decoders": [replace("▁", " "), {"type": "Fuse"}, strip]},
        "model": {"type": "BPE", "merges": [], "unk_token": "<unk>", "fuse_unk": true},
    });
    let tokens = json!({
        "tokenizer_class": "LlamaTokenizer", "add_bos_token": true,
        "bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>", "normalized": false},
    });
    model
        .with("config.json", config)
        .with("generation_config.json", json!({"max_new_tokens": 50, "eos_token_id": 2}))
        .with("tokenizer.json", tokenizer(&SPECIAL, LETTERS))
        .with("tokenizer.json", steps)
        .with("tokenizer_config.json", tokens)
}

/// The `modules.json` of sentence-transformers' classes of these names.
pub fn modules(classes: &[&str]) -> Value {
    let module = |(index, class): (usize, _)| {
        let path = if index == 0 { String::new() } else { format!("{index}_{class}") };
        let class = format!("sentence_transformers.models.{class}");
        json!({"idx": index, "name": index.to_string(), "path": path, "type": class})
    };
    classes.iter().enumerate().map(module).collect::<Vec<_>>().into()
}

/// Its words are single letters.
pub fn bert() -> Model {
    let mut model = Model::default();
    for (table, rows, spread) in [("word", 32, 1.0), ("position", 300, 0.5), ("token_type", 2, 0.1)]
    {
        model.add(&format!("embeddings.{table}_embeddings.weight"), &[rows, 16], 0.0, spread);
    }
    model.norm("embeddings.LayerNorm", 16);
    for block in ["encoder.layer.0", "encoder.layer.1"] {
        model.norm(&format!("{block}.attention.output.LayerNorm"), 16);
        model.norm(&format!("{block}.output.LayerNorm"), 16);
        for layer in ["self.query", "self.key", "self.value", "output.dense"] {
            model.layer(&format!("{block}.attention.{layer}"), [16, 16], 16, 0.4);
        }
        for layer in ["intermediate.dense", "output.dense"] {
            model.layer(&format!("{block}.{layer}"), [16, 16], 16, 0.4);
        }
    }
    let config = json!({
        "model_type": "bert", "vocab_size": 32, "max_position_embeddings": 300, "hidden_size": 16,
        "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2,
    });
    let special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];
    let steps = json!({
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]",
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
    });
    model
        .with("config.json", config)
        .with("tokenizer.json", tokenizer(&special, "abcdefghijklmnopqrstuvwxyzA"))
        .with("tokenizer.json", steps)
        .with("modules.json", modules(&["Transformer", "Pooling", "Normalize"]))
        .with("sentence_bert_config.json", json!({"max_seq_length": 256, "do_lower_case": false}))
        .with("1_Pooling/config.json", json!({"word_embedding_dimension": 16}))
}

/// It has four classes, and a block to each stage.
pub fn resnet() -> Model {
    let mut model = Model::default();
    model.conv_norm("conv1", "bn1", [64, 3, 7]);
    for (stage, inputs) in [(1, 64), (2, 8), (3, 8), (4, 8)] {
        let name = |part: &str| format!("layer{stage}.0.{part}");
        model.conv_norm(&name("conv1"), &name("bn1"), [8, inputs, 3]);
        model.conv_norm(&name("conv2"), &name("bn2"), [8, 8, 3]);
        model.conv_norm(&name("downsample.0"), &name("downsample.1"), [8, inputs, 1]);
    }
    model.layer("fc", [4, 8], 4, 0.25);
    let config = json!({
        "architecture": "resnet18",
        "num_classes": 4,
        "model_args": {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8], "drop_rate": 0.1},
        "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 0.9},
    });
    model.with("config.json", config)
}
