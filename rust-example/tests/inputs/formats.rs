//! The options `--weights` and `--kv-cache`.

use std::process::Command;

use anyhow::Result;

use crate::prompts::generate;
use crate::settings::PROMPT;
use crate::tiny::{Model, bert, gpt2, llama};
use crate::{file_with, output, program};

/// Each with a word of the name that the profiler has for its kernel.
const WEIGHTS: [(&str, &str); 4] =
    [("bf16", "bf16 weights"), ("int8", "rotated int8 "), ("q8_0", "q8 "), ("q4_0", "q4 ")];

fn assert_weights_choose_the_kernel(command: impl Fn() -> Command) -> Result<()> {
    for format in [None, Some("f32")].into_iter().chain(WEIGHTS.map(|(name, _)| Some(name))) {
        let flag = format.map(|name| format!("--weights={name}"));
        let run = command().arg("--profile").args(flag).output()?;
        let profile = String::try_from(run.stderr)?;
        assert!(run.status.success(), "{profile}");
        for (name, kernel) in WEIGHTS {
            assert_eq!(profile.contains(kernel), format == Some(name), "{format:?}: {profile}");
        }
    }
    Ok(())
}

#[test]
fn weights_choose_the_kernel_of_generate_and_embed() -> Result<()> {
    let line = "a b ".repeat(10);
    let file = file_with("weights.txt", &line);
    for model in [gpt2().save("weights-gpt2")?, llama().save("weights-llama")?] {
        for prompt in [line.clone(), format!("--prompts={}", file.display())] {
            assert_weights_choose_the_kernel(|| {
                let mut command = generate(&model, "--tokens=2");
                command.arg(&prompt);
                command
            })?;
        }
    }
    let model = bert().save("weights-bert")?;
    assert_weights_choose_the_kernel(|| {
        let mut command = program();
        command.args(["embed", "a"]).arg(&file).arg("--model").arg(&model);
        command
    })
}

/// The same model with attention's values multiplied by `inward`, and the layer after by `outward`.
fn scaled(mut model: Model, inward: f32, outward: f32) -> Model {
    for (name, (_, values)) in &mut model.tensors {
        for (index, value) in values.iter_mut().enumerate() {
            if name.contains("v_proj") || name.contains("c_attn") && index % 192 >= 128 {
                *value *= inward;
            } else if name.contains("o_proj") || name.ends_with("attn.c_proj.weight") {
                *value *= outward;
            }
        }
    }
    model
}

/// Values that are scaled by 2^-40 are zero in f16, and lose nothing more in f32 and bf16.
#[test]
fn the_kv_cache_has_the_type_that_is_asked_for() -> Result<()> {
    let (file, scale) = (file_with("cache.txt", PROMPT), 2f32.powi(40));
    // Llama's cache has to grow.
    for (model, tokens) in [(gpt2 as fn() -> Model, 50), (llama, 300)] {
        let plain = model().save("cache-plain")?;
        let faint = scaled(model(), 1.0 / scale, scale).save("cache-faint")?;
        let mute = scaled(model(), 0.0, 1.0).save("cache-mute")?;
        for prompt in [PROMPT.into(), format!("--prompts={}", file.display())] {
            let text = |model, flags: &str| {
                output(generate(model, &format!("--tokens={tokens} {flags}")).arg(&prompt))
            };
            let (exact, muted) = (text(&plain, "--kv-cache=f32")?, text(&mute, "")?);
            assert_ne!(exact, muted);
            assert_eq!(text(&faint, "")?, exact);
            assert_eq!(text(&faint, "--kv-cache=f16")?, muted);
            assert_eq!(text(&faint, "--kv-cache=bf16")?, text(&plain, "--kv-cache=bf16")?);
        }
    }

    // Among this many random picks, the rounding of bf16 changes some.
    let (model, flags) = (llama().save("cache-plain")?, "a --tokens=2000 --temperature=1 --seed=1");
    let rounded = output(generate(&model, flags).arg("--kv-cache=bf16"))?;
    assert_ne!(rounded, output(&mut generate(&model, flags))?);
    Ok(())
}
