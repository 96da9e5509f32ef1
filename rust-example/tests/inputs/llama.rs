//! The Llama family, from folders and from GGUF files. `settings.rs` says where the answers are from.

use std::f32::consts::TAU;
use std::fs;
use std::path::Path;

use anyhow::Result;
use rust_example::models::llama::Llama;
use rust_example::models::{Format, Weights};
use serde_json::{Value, json};
use tenlane::{Context, DType, assert_close};

use crate::gguf::Gguf;
use crate::settings::{
    CONFIG, GENERATION, PROMPT, TOKENIZER, answer, assert_answers, assert_refused, generate, key,
};
use crate::tiny::{Model, llama};
use crate::{message, noise, output, program, prompts};

/// Its spaces and line ends show whether blocks are trimmed.
const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}
    {% if message['role'] != 'user' %}{{ raise_exception('no') }}{% endif %}
{{ message.role ~ ' ' ~ message.content.strip().replace('time', 'night') + eos_token }}{% endfor %}
{% if add_generation_prompt and tools is none %} model{% endif %}
";

fn chat(path: &Path) -> Result<Value> {
    if path.is_dir() {
        fs::write(path.join("prompt.txt"), PROMPT)?;
    }
    let text = output(program().args(["generate", PROMPT, "--chat", "--model"]).arg(path))?;
    Ok(text.strip_suffix('\n').into())
}

fn config(patch: Value) -> Model {
    llama().with(CONFIG, patch)
}

fn tied() -> Model {
    let mut model = config(json!({"tie_word_embeddings": true}));
    model.tensors.remove("lm_head.weight");
    model
}

/// With biases for the layers of attention whose names start with one of `letters`.
fn biased(letters: &str) -> Model {
    let layers = (0..2).flat_map(|block| letters.chars().map(move |letter| (block, letter)));
    layers.fold(llama(), |model, (block, letter)| {
        let name = format!("model.layers.{block}.self_attn.{letter}_proj.bias");
        model.with_tensor(&name, &[if "kv".contains(letter) { 32 } else { 64 }])
    })
}

fn qwen2(patch: Value) -> Model {
    biased("qkv").with(CONFIG, json!({"model_type": "qwen2"})).with(CONFIG, patch)
}

fn llama3_scaling() -> Value {
    json!({
        "rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32,
        "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    })
}

#[test]
fn the_llama_family_writes_transformers_text() -> Result<()> {
    let scaled = |scaling: Value| config(json!({"rope_scaling": scaling}));
    let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512});
    let window = |is_used| json!({"use_sliding_window": is_used, "sliding_window": 5, "max_window_layers": 1});
    let first_slides = json!({"layer_types": ["sliding_attention", "full_attention"]});
    let cases = vec![
        ("plain", llama()),
        ("tied", tied()),
        ("attention_bias", biased("qkvo").with(CONFIG, json!({"attention_bias": true}))),
        (
            "head_dim",
            config(json!({"head_dim": 8, "num_attention_heads": 8, "num_key_value_heads": 4})),
        ),
        key(llama, CONFIG, "rms_norm_eps", json!(0.25)),
        key(llama, CONFIG, "hidden_act", json!("gelu")),
        key(llama, CONFIG, "num_hidden_layers", json!(1)),
        key(llama, CONFIG, "rope_theta", json!(200)),
        ("llama3", scaled(llama3_scaling())),
        ("linear", scaled(json!({"type": "linear", "factor": 4.0}))),
        ("dynamic", scaled(json!({"type": "dynamic", "factor": 4.0}))),
        ("yarn", scaled(yarn)),
        ("mistral", config(json!({"model_type": "mistral", "sliding_window": 5}))),
        ("qwen2", qwen2(window(false))),
        ("qwen2_window", qwen2(window(true))),
        ("qwen2_layer_types", qwen2(window(true)).with(CONFIG, first_slides)),
        key(llama, TOKENIZER, "add_bos_token", json!(false)),
        key(llama, GENERATION, "repetition_penalty", json!(1.5)),
        // The KV cache has to grow.
        key(llama, GENERATION, "max_new_tokens", json!(300)),
    ];
    assert_answers("llama", generate, 0.0, cases)?;

    let mut parameters = llama3_scaling();
    parameters["rope_theta"] = json!(10_000);
    let newer =
        config(json!({"rope_parameters": parameters})).save_in_shards("rope_parameters", 3)?;
    assert_eq!(generate(&newer)?, answer("llama", "llama3"));
    Ok(())
}

#[test]
fn chat_applies_the_template_as_transformers_does() -> Result<()> {
    let named =
        json!([{"name": "tool_use", "template": "x"}, {"name": "default", "template": TEMPLATE}]);
    let cases = vec![
        key(llama, TOKENIZER, "chat_template", json!(TEMPLATE)),
        ("named", llama().with(TOKENIZER, json!({"chat_template": named}))),
    ];
    assert_answers("chat", chat, 0.0, cases)?;

    let expected = answer("chat", "chat_template");
    let folder = llama().with(TOKENIZER, json!({"chat_template": "x"})).save("jinja")?;
    let with_file = |text: &str| {
        fs::write(folder.join("chat_template.jinja"), text)?;
        chat(&folder)
    };
    assert_eq!(with_file(&format!("\u{feff}{}", TEMPLATE.replace('\n', "\r\n")))?, expected);
    assert_eq!(with_file(&format!("{{% set year = strftime_now('%Y') %}}{TEMPLATE}"))?, expected);
    assert!(
        message(with_file("{{ raise_exception('roles must alternate') }}")).contains("alternate")
    );
    assert!(message(with_file("{% if %}")).contains("chat template"));
    assert!(message(chat(&llama().save("no-template")?)).contains("no chat template"));

    let file = Gguf::new("llama", &llama()).with("tokenizer.chat_template", json!(TEMPLATE));
    assert_eq!(chat(&file.save("chat"))?, expected);
    Ok(())
}

#[test]
fn a_gguf_file_writes_the_text_of_its_original() -> Result<()> {
    let plain = || Gguf::new("llama", &llama());
    let scaled = |kind: &str| {
        plain()
            .with("llama.rope.scaling.type", json!(kind))
            .with("llama.rope.scaling.factor", json!(4.0))
    };
    // Llama 3's scaling as divisors, from the turns that each pair makes in the original context.
    let divisor = |pair: u8| {
        let turns = 32.0 * 10_000f32.powf(-f32::from(pair) / 8.0) / TAU;
        let kept = ((turns - 1.0) / 3.0).clamp(0.0, 1.0);
        1.0 / (kept + (1.0 - kept) / 8.0)
    };
    let mut mixed = plain();
    mixed.wide = &["attn_v", "ffn_up"];
    for (case, file) in [
        ("plain", plain()),
        ("plain", mixed),
        ("tied", Gguf::new("llama", &tied())),
        ("attention_bias", Gguf::new("llama", &biased("qkvo"))),
        ("rope_theta", plain().with("llama.rope.freq_base", json!(200.0))),
        ("llama3", plain().with_vector("rope_freqs.weight", (0..8).map(divisor).collect())),
        ("linear", scaled("linear")),
        ("yarn", scaled("yarn").with("llama.rope.scaling.original_context_length", json!(512))),
        ("mistral", plain().with("llama.attention.sliding_window", json!(5))),
        ("qwen2", Gguf::new("qwen2", &biased("qkv"))),
        ("add_bos_token", plain().with("tokenizer.ggml.add_bos_token", json!(false))),
        ("repetition_penalty", plain().with("general.sampling.penalty_repeat", json!(1.5))),
    ] {
        let path = file.save("llama");
        let expected = answer("llama", case).as_str().map(|text| format!("{text}\n"));
        let text = output(program().args(["generate", PROMPT, "--model"]).arg(&path))?;
        assert_eq!(Some(text), expected, "{case}");
    }
    Ok(())
}

/// llama.cpp's converter copies `max_position_embeddings` to `context_length`, unscaled.
#[test]
fn scaling_stretches_the_context_of_a_folder_and_of_its_gguf_file_alike() -> Result<()> {
    for (kind, stated, original, most) in [
        ("linear", 16, None, 64),
        ("yarn", 16, Some(16), 64),
        ("yarn", 64, Some(16), 64),
        ("yarn", 80, Some(16), 80),
        ("dynamic", 16, None, 16),
    ] {
        let scaling =
            json!({"rope_type": kind, "factor": 4.0, "original_max_position_embeddings": original});
        let folder = config(json!({"max_position_embeddings": stated, "rope_scaling": scaling}));
        let mut file = Gguf::new("llama", &llama()).with("llama.context_length", json!(stated));
        if kind != "dynamic" {
            file = file
                .with("llama.rope.scaling.type", json!(kind))
                .with("llama.rope.scaling.factor", json!(4.0))
                .with("llama.rope.scaling.original_context_length", json!(original));
        }
        for model in [folder.save("stretched")?, file.save("stretched")] {
            // The prompt is three tokens.
            let run = |length: usize| {
                output(&mut prompts::generate(&model, &format!("a --tokens={}", length - 3)))
            };
            run(most)?;
            assert!(message(run(most + 1)).contains(&format!("the model's {most}")), "{model:?}");
        }
    }
    Ok(())
}

#[test]
fn settings_that_are_not_implemented_are_refused_by_name() -> Result<()> {
    let scaling = |name, patch: Value| (name, config(json!({"rope_scaling": patch})));
    let cases = vec![
        key(llama, CONFIG, "model_type", json!("mixtral")),
        key(llama, CONFIG, "partial_rotary_factor", json!(0.5)),
        key(llama, CONFIG, "quantization_config", json!({"quant_method": "awq"})),
        key(llama, CONFIG, "sliding_window", json!(4)),
        key(llama, CONFIG, "layer_types", json!(["chunked_attention"])),
        key(llama, CONFIG, "tie_word_embeddings", json!(true)),
        key(llama, TOKENIZER, "add_prefix_space", json!(false)),
        scaling("longrope", json!({"rope_type": "longrope"})),
        scaling("mscale", json!({"rope_type": "yarn", "factor": 2, "mscale": 0.7})),
        scaling("factor", json!({"rope_type": "linear"})),
        ("k_proj", config(json!({"num_key_value_heads": 4}))),
        ("0 attention heads", config(json!({"num_attention_heads": 0}))),
        ("the model's 40", config(json!({"max_position_embeddings": 40}))),
    ];
    assert_refused("llama", generate, cases)?;

    let with = |key: &str, value: Value| Gguf::new("llama", &llama()).with(key, value);
    let bytes = || with("tokenizer.ggml.model", json!("gpt2"));
    for (name, file) in [
        ("gemma", with("general.architecture", json!("gemma"))),
        ("expert_count", with("llama.expert_count", json!(8))),
        ("dimension_count", with("llama.rope.dimension_count", json!(8))),
        ("longrope", with("llama.rope.scaling.type", json!("longrope"))),
        ("logit_scale", with("llama.logit_scale", json!(0.5))),
        ("block_count", with("llama.block_count", Value::Null)),
        ("blk.1.", with("llama.block_count", json!(1))),
        ("mirostat", with("general.sampling.mirostat", json!(2))),
        ("\"t5\"", with("tokenizer.ggml.model", json!("t5"))),
        ("scores", with("tokenizer.ggml.scores", json!([0.5]))),
        ("no token 99", with("tokenizer.ggml.bos_token_id", json!(99))),
        ("tokenizer.ggml.pre", bytes()),
        ("\"falcon\"", bytes().with("tokenizer.ggml.pre", json!("falcon"))),
        (
            "<s> </s>",
            bytes()
                .with("tokenizer.ggml.pre", json!("qwen2"))
                .with("tokenizer.ggml.merges", json!(["<s> </s>"])),
        ),
    ] {
        let error =
            message(output(program().args(["generate", "a", "--model"]).arg(file.save("refused"))));
        assert!(error.contains(name), "{name}: {error}");
    }
    Ok(())
}

#[test]
fn every_way_of_reading_a_text_gives_the_same_logits() -> Result<()> {
    let ctx = Context::new()?;
    let file = Gguf::new("llama", &llama()).with("llama.attention.sliding_window", json!(100));
    let model = Llama::new(&mut Weights::new(&ctx, &ctx.load_bundle(file.save("ways"))?)?)?;
    let tokens: Vec<_> = noise(1).take(1100).map(|x| (15.0 + 14.0 * x) as i64).collect();
    let mut cache = model.cache(&ctx, tokens.len())?;
    let all = model.forward_all(&ctx, &tokens, &mut cache)?;
    assert!(message(model.forward(&ctx, &[1], &mut cache).map_err(Into::into)).contains("no room"));

    let ends = [1, 7, 513, 1099];
    let mut batch = model.batch_cache(&ctx, ends.len(), tokens.len(), DType::F32)?;
    let mut alone = Vec::new();
    for (text, end) in ends.into_iter().enumerate() {
        cache.length = 0;
        let logits = model.forward(&ctx, &tokens[..end], &mut cache)?;
        assert_close!(logits, ctx.select(&all, 0, end - 1)?, rtol = 0.0, atol = 1e-4);
        let in_batch = model.forward_text(&ctx, &tokens[..end], &mut batch, text)?;
        assert_eq!(in_batch.as_slice::<f32>()?, logits.as_slice::<f32>()?);
        alone.extend(ctx.to_vec::<f32>(&model.forward(&ctx, &tokens[end..=end], &mut cache)?)?);
    }
    let together = model.decode(&ctx, &ends.map(|end| tokens[end]), &mut batch)?;
    assert_eq!(together.as_slice::<f32>()?, alone);
    assert_eq!(batch.lengths, ends.map(|end| end + 1));
    Ok(())
}

#[test]
fn a_narrower_format_is_smaller_and_gives_nearly_the_same_logits() -> Result<()> {
    let ctx = Context::new()?;
    let file = ctx.load_bundle(Gguf::new("llama", &llama()).save("formats"))?;
    let run = |format| -> Result<_> {
        let mut weights = Weights::new(&ctx, &file)?.format(format);
        let model = Llama::new(&mut weights)?;
        let logits = model.forward_all(&ctx, &[1, 9, 4, 20], &mut model.cache(&ctx, 4)?)?;
        let prepared = weights.into_prepared();
        Ok((logits, prepared.iter().map(|(_, x)| x.shape()[0]).sum::<usize>() as f64))
    };
    let norm = |x: &tenlane::TensorRef| ctx.item::<f32>(&ctx.l2_norm(x, &[0, 1], false)?);
    let (exact, whole) = run(Format::F32)?;
    for (format, share, most_error) in [
        (Format::Bf16, 0.55, 0.02),
        (Format::Int8, 0.35, 0.05),
        (Format::Q8_0, 0.35, 0.05),
        (Format::Q4_0, 0.2, 0.4),
    ] {
        let (logits, size) = run(format)?;
        let error = norm(&ctx.subtract(&logits, &exact)?)? / norm(&exact)?;
        assert!(error > 0.0 && error < most_error, "{format:?} is off by {error}");
        assert!(size < share * whole, "{format:?} takes {size} bytes of {whole}");
    }
    Ok(())
}
