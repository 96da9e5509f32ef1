//! Each setting of a model is obeyed or refused by name.
//!
//! `answers.json` has what transformers, sentence-transformers and timm make of the models that these
//! tests leave in the folder `tiny`. `tests/reference/models/tiny.py` records and checks it.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use image::{Rgb, RgbImage};
use serde_json::{Value, json};

use crate::tiny::{Model, bert, gpt2, modules, resnet};
use crate::{message, output, program};

pub const CONFIG: &str = "config.json";
pub const GENERATION: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer_config.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const POOLING: &str = "1_Pooling/config.json";
const SENTENCES: &str = "config_sentence_transformers.json";

pub const PROMPT: &str = "once upon a time";

pub fn answer(command: &str, case: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("answers.json")).unwrap()[command][case].take()
}

pub fn generate(folder: &Path) -> Result<Value> {
    fs::write(folder.join("prompt.txt"), PROMPT)?;
    let text = output(program().args(["generate", PROMPT, "--model"]).arg(folder))?;
    Ok(text.strip_suffix('\n').into())
}

/// The scores, in the order of the lines.
fn embed(folder: &Path) -> Result<Value> {
    let long = ["a b ".repeat(60), "c d ".repeat(70), "e f ".repeat(40)].concat();
    fs::write(folder.join("query.txt"), "c a t")?;
    fs::write(folder.join("lines.txt"), format!("d o g\nA c a f é 咖啡\n{long}\n"))?;
    let arguments = ["embed", "c a t", "lines.txt", "--model", "."];
    let mut scores = vec![0.0; 3];
    for line in output(program().args(arguments).current_dir(folder))?.lines() {
        let (score, rest) = line.trim().split_once("  ").context("no score")?;
        scores[rest[..1].parse::<usize>()? - 1] = score.parse()?;
    }
    Ok(scores.into())
}

/// The probabilities, in the order of the classes.
fn classify(folder: &Path) -> Result<Value> {
    let colour = |x: u32, y: u32| Rgb([x * x / 37, 5 * y, 255 - x * y / 19].map(|c| c as u8));
    RgbImage::from_fn(97, 50, colour).save(folder.join("photo.png"))?;
    let arguments = ["classify", "photo.png", "--model", "."];
    let mut probabilities = vec![0.0; 4];
    for line in output(program().args(arguments).current_dir(folder))?.lines().skip(1) {
        let (percent, class) = line.trim().split_once("%  class ").context("no class")?;
        probabilities[class.parse::<usize>()?] = percent.parse::<f64>()? / 100.0;
    }
    Ok(probabilities.into())
}

type Run = fn(&Path) -> Result<Value>;

pub fn assert_answers(
    command: &str,
    run: Run,
    tolerance: f64,
    cases: Vec<(&str, Model)>,
) -> Result<()> {
    crate::empty_folder(&format!("tiny/{command}"));
    let is_near = |(a, b): (&Value, &Value)| {
        a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= tolerance + 1e-5 * b.abs())
    };
    let mut wrong = Vec::new();
    for (case, model) in cases {
        let ours = run(&model.save(&format!("tiny/{command}/{case}"))?);
        match (ours, answer(command, case)) {
            (Ok(Value::String(ours)), Value::String(theirs)) if ours == theirs => {}
            (Ok(Value::Array(ours)), Value::Array(theirs))
                if ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_near) => {}
            (Ok(ours), theirs) => wrong.push(format!("{case}: {ours}, for {theirs}")),
            (Err(error), _) => wrong.push(format!("{case}: {error}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

/// Each model must fail with an error that has the name beside it.
pub fn assert_refused(command: &str, run: Run, cases: Vec<(&str, Model)>) -> Result<()> {
    let mut wrong = Vec::new();
    for (name, model) in cases {
        let outcome = run(&model.save(&format!("refused-{command}"))?);
        if outcome.is_ok() || !message(outcome).contains(name) {
            wrong.push(name);
        }
    }
    assert!(wrong.is_empty(), "not refused by name: {wrong:?}");
    Ok(())
}

/// A case that is named for the one key that it sets.
pub fn key<'a>(model: fn() -> Model, file: &str, key: &'a str, value: Value) -> (&'a str, Model) {
    (key, model().with(file, json!({ key: value })))
}

fn padding(length: usize, token: &str) -> Value {
    json!({
        "strategy": {"Fixed": length}, "direction": "Right",
        "pad_id": 0, "pad_type_id": 0, "pad_token": token,
    })
}

fn truncation(length: usize) -> Value {
    json!({"max_length": length, "strategy": "LongestFirst", "stride": 0, "direction": "Right"})
}

#[test]
fn generate_writes_transformers_text() -> Result<()> {
    fn usual() -> Model {
        gpt2().with(GENERATION, json!({"max_new_tokens": 50, "eos_token_id": 0}))
    }
    let untied = usual().with_tensor("lm_head.weight", &[28, 64]);
    let start = json!({"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}});
    let template = json!({"post_processor": {
        "type": "TemplateProcessing",
        "single": [start, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}},
    }});
    let likeliest = json!({"do_sample": true, "temperature": 5.0, "top_k": 1});
    let cases = vec![
        ("plain", usual()),
        key(usual, "tokenizer.json", "padding", padding(20, "<|endoftext|>")),
        key(usual, "tokenizer.json", "truncation", truncation(4)),
        ("post_processor", usual().with("tokenizer.json", template)),
        key(usual, TOKENIZER, "add_prefix_space", json!(true)),
        key(usual, CONFIG, "layer_norm_epsilon", json!(0.25)),
        key(usual, CONFIG, "activation_function", json!("silu")),
        key(usual, CONFIG, "n_head", json!(4)),
        key(usual, CONFIG, "n_layer", json!(1)),
        key(usual, CONFIG, "scale_attn_weights", json!(false)),
        key(usual, CONFIG, "scale_attn_by_inverse_layer_idx", json!(true)),
        ("tie_word_embeddings", untied.with(CONFIG, json!({"tie_word_embeddings": false}))),
        key(usual, GENERATION, "eos_token_id", json!([0, END])),
        (
            "eos_token_id_in_config",
            gpt2().with(CONFIG, json!({"eos_token_id": END, "max_length": 66})),
        ),
        ("eos_token_id_overruled", usual().with(CONFIG, json!({"eos_token_id": END}))),
        key(gpt2, GENERATION, "max_length", json!(25)),
        ("top_k", usual().with(GENERATION, likeliest)),
    ];
    assert_answers("generate", generate, 0.0, cases)
}

/// A letter that the plain model writes early.
const END: u32 = 22;

#[test]
fn generate_samples_if_the_model_says_so_and_the_flags_do_not() -> Result<()> {
    let sampling =
        json!({"do_sample": true, "temperature": 3, "top_k": 9, "top_p": 0.9, "eos_token_id": 0});
    let (own, plain) = (gpt2().with(GENERATION, sampling).save("samples")?, gpt2().save("greedy")?);
    let text = |folder: &Path, flags: &str| {
        let arguments = ["generate", PROMPT, "--seed=1", "--model"];
        output(program().args(arguments).arg(folder).args(flags.split_whitespace()))
    };
    assert_eq!(text(&own, "")?, text(&plain, "--temperature=3 --top-k=9 --top-p=0.9")?);
    assert_ne!(text(&own, "")?, text(&plain, "")?);
    assert_eq!(text(&own, "--temperature=0")?, text(&plain, "")?);
    Ok(())
}

#[test]
fn generate_refuses_what_it_lacks() -> Result<()> {
    let cases = vec![
        key(gpt2, CONFIG, "model_type", json!("gpt_neo")),
        key(gpt2, CONFIG, "activation_function", json!("mish")),
        key(gpt2, CONFIG, "layer_norm_epsilon", json!("1e-5")),
        key(gpt2, CONFIG, "quantization_config", json!({"quant_method": "gptq"})),
        key(gpt2, CONFIG, "no_repeat_ngram_size", json!(2)),
        key(gpt2, GENERATION, "repetition_penalty", json!(-1)),
        key(gpt2, GENERATION, "min_p", json!(0.1)),
        key(gpt2, GENERATION, "num_beams", json!(4)),
        key(gpt2, GENERATION, "suppress_tokens", json!([3])),
        key(gpt2, GENERATION, "eos_token_id", json!("</s>")),
        key(gpt2, TOKENIZER, "add_bos_token", json!(true)),
        ("tie_word_embeddings", gpt2().with_tensor("lm_head.weight", &[28, 64])),
        ("lm_head.weight", gpt2().with(CONFIG, json!({"tie_word_embeddings": false}))),
        ("h.2", gpt2().with(CONFIG, json!({"n_layer": 3}))),
        ("0 attention heads", gpt2().with(CONFIG, json!({"n_head": 0}))),
    ];
    assert_refused("generate", generate, cases)
}

#[test]
fn embed_gives_sentence_transformers_scores() -> Result<()> {
    fn no_mean() -> Model {
        bert().with(POOLING, json!({"pooling_mode_mean_tokens": false}))
    }
    fn bare() -> Model {
        bert().without("modules.json")
    }
    let cased = || bert().with(TOKENIZER, json!({"do_lower_case": false}));
    let prompts = json!({"prompts": {"query": "q ", "document": "d "}});
    let default_prompt = json!({"prompts": {"any": "x y "}, "default_prompt_name": "any"});
    let unnormalised = || bert().with("modules.json", modules(&["Transformer", "Pooling"]));
    let saved = json!({"padding": padding(128, "[PAD]"), "truncation": truncation(128)});
    let cases = vec![
        ("plain", bert()),
        ("saved_tokenizer", bert().with("tokenizer.json", saved)),
        key(bert, TRANSFORMER, "max_seq_length", json!(128)),
        ("no_modules", bare()),
        key(bare, TOKENIZER, "model_max_length", json!(64)),
        key(bert, TOKENIZER, "truncation_side", json!("left")),
        key(bert, TOKENIZER, "strip_accents", json!(false)),
        key(bert, TOKENIZER, "tokenize_chinese_chars", json!(false)),
        ("cased", cased()),
        ("do_lower_case", cased().with(TRANSFORMER, json!({"do_lower_case": true}))),
        key(no_mean, POOLING, "pooling_mode_cls_token", json!(true)),
        key(no_mean, POOLING, "pooling_mode_max_tokens", json!(true)),
        key(bert, POOLING, "pooling_mode", json!("cls")),
        ("two_poolings", bert().with(POOLING, json!({"pooling_mode_cls_token": true}))),
        ("cosine", unnormalised()),
        ("dot", unnormalised().with(SENTENCES, json!({"similarity_fn_name": "dot"}))),
        (
            "dot_of_mean_sqrt_len",
            unnormalised()
                .with(SENTENCES, json!({"similarity_fn_name": "dot"}))
                .with(POOLING, json!({"pooling_mode": "mean_sqrt_len_tokens"})),
        ),
        ("prompts", bert().with(SENTENCES, prompts)),
        ("default_prompt_name", bert().with(SENTENCES, default_prompt)),
        key(bert, CONFIG, "layer_norm_eps", json!(0.5)),
        key(bert, CONFIG, "hidden_act", json!("relu")),
        key(bert, CONFIG, "num_hidden_layers", json!(1)),
    ];
    assert_answers("embed", embed, 1e-3, cases)
}

#[test]
fn embed_refuses_what_it_lacks() -> Result<()> {
    fn prompted() -> Model {
        bert().with(SENTENCES, json!({"prompts": {"query": "q "}}))
    }
    let cases = vec![
        key(bert, CONFIG, "model_type", json!("roberta")),
        key(bert, CONFIG, "position_embedding_type", json!("relative_key")),
        key(bert, CONFIG, "is_decoder", json!(true)),
        key(bert, CONFIG, "pruned_heads", json!({"0": [1]})),
        key(bert, POOLING, "pooling_mode_lasttoken", json!(true)),
        key(bert, POOLING, "pooling_mode_weightedmean_tokens", json!(true)),
        key(prompted, POOLING, "include_prompt", json!(false)),
        key(bert, TRANSFORMER, "config_args", json!({"num_hidden_layers": 1})),
        key(bert, TRANSFORMER, "max_seq_length", json!(1)),
        key(bert, SENTENCES, "similarity_fn_name", json!("euclidean")),
        key(bert, SENTENCES, "truncate_dim", json!(8)),
        ("Dense", bert().with("modules.json", modules(&["Transformer", "Pooling", "Dense"]))),
        (POOLING, bert().without(POOLING)),
    ];
    assert_refused("embed", embed, cases)
}

#[test]
fn classify_gives_timms_probabilities() -> Result<()> {
    let input = |patch: Value| resnet().with(CONFIG, json!({"pretrained_cfg": patch}));
    let cases = vec![
        ("plain", resnet()),
        ("squash", input(json!({"crop_mode": "squash"}))),
        ("border", input(json!({"crop_mode": "border"}))),
        ("no_crop_pct", input(json!({"crop_pct": null}))),
    ];
    // The resizers round differently.
    assert_answers("classify", classify, 2e-3, cases)
}

#[test]
fn classify_refuses_what_it_lacks() -> Result<()> {
    let within = |outer: &str, key: &'static str, value: Value| {
        (key, resnet().with(CONFIG, json!({outer: {key: value}})))
    };
    let cases = vec![
        within("model_args", "act_layer", json!("silu")),
        within("model_args", "output_stride", json!(8)),
        within("model_args", "global_pool", json!("max")),
        within("model_args", "aa_layer", json!("blur")),
        within("pretrained_cfg", "crop_mode", json!("rrc")),
        within("pretrained_cfg", "interpolation", json!("lanczos")),
        within("pretrained_cfg", "input_size", json!([1, 32, 32])),
        within("pretrained_cfg", "label_offset", json!(1)),
        key(resnet, CONFIG, "global_pool", json!("max")),
        key(resnet, CONFIG, "architecture", json!("resnet18d")),
    ];
    assert_refused("classify", classify, cases)
}
