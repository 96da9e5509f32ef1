//! The Llama family against transformers, and GGUF files that llama.cpp's own tools have made.
//! `make models` stores the answers with `tests/reference/models/llama.py`, and runs these.

mod memory;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Error, Result};
use rust_example::hub::Source;
use rust_example::models::{Format, Weights};
use rust_example::text::{Decoder, Prompter, Sampling, gguf};
use serde::Deserialize;
use tenlane::{Context, DType, TensorRef, assert_close};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Deserialize)]
struct Answers {
    smollm2: Vec<Continuation>,
    /// Texts and their ids, by the GGUF file that should give them.
    tokenizers: BTreeMap<PathBuf, Vec<(String, Vec<u32>)>>,
}

#[derive(Deserialize)]
struct Continuation {
    prompt: String,
    chat: bool,
    tokens: Vec<i64>,
    text: String,
}

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../build/models").join(name)
}

fn answers() -> Result<Answers> {
    Ok(serde_json::from_slice(&fs::read(stored("llama.json"))?)?)
}

fn generate(model: &Path) -> Command {
    let mut program = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    program.args(["generate", "--model"]).arg(model);
    program
}

#[test]
#[ignore = "run by `make models`"]
fn smollm2_gives_transformers_greedy_tokens() -> Result<()> {
    let (ctx, cases) = (Context::new()?, answers()?.smollm2);
    let folder = Source::new(SMOLLM2)?.weights()?.with_file_name("");
    for model in [SMOLLM2.into(), folder, stored("smollm2-f16.gguf")] {
        let source = Source::new(&model)?;
        let architecture = Prompter::load(&ctx, &source, false)?.architecture;
        let decoder =
            Decoder::load(&ctx, &source.checkpoint(&ctx)?, &architecture, Format::File, None)?;
        for Continuation { prompt, chat, tokens, text } in &cases {
            assert!(tokens.len() >= 10, "the original hardly continues {prompt:?}");
            let task = Prompter::load(&ctx, &source, *chat)?.task(prompt, &Sampling::default())?;
            let ours = decoder.run(&ctx, &task, DType::F32, |_| Ok(()))?;
            assert_eq!(&ours, tokens, "{model:?} on {prompt:?}");

            let run = generate(&model).arg(prompt).args(chat.then_some("--chat")).output()?;
            let gap = if *chat { "\n" } else { "" };
            assert_eq!(String::try_from(run.stdout)?, format!("{prompt}{gap}{text}\n"));
        }
    }
    Ok(())
}

#[test]
#[ignore = "run by `make models`"]
fn gguf_tokenizers_give_their_originals_ids() -> Result<()> {
    let (ctx, mut wrong) = (Context::new()?, Vec::new());
    for (path, cases) in answers()?.tokenizers {
        let tokenizer = gguf::tokenizer(&ctx.load_bundle_lazily(&path)?)?;
        let name = path.file_name().unwrap_or_default();
        println!("{name:?}: {} texts", cases.len());
        for (text, ids) in cases {
            let ours = tokenizer.encode_fast(&*text, false).map_err(Error::from_boxed)?;
            if ours.get_ids() != ids {
                wrong.push(format!("{name:?} on {text:?}: {:?}, for {ids:?}", ours.get_ids()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[test]
#[ignore = "run by `make models`"]
fn random_models_give_transformers_logits() -> Result<()> {
    let ctx = Context::new()?;
    for kind in ["llama", "qwen2", "mistral"] {
        let original = ctx.load_bundle(stored(&format!("llama/{kind}.safetensors")))?;
        let tokens = ctx.to_vec::<i64>(&original.get("tokens")?)?;
        for file in ["model.safetensors", "f32.gguf", "q4_k_m.gguf"] {
            let source = Source::new(stored(&format!("llama/{kind}/{file}")))?;
            let prompter = Prompter::load(&ctx, &source, false)?;
            let task = prompter.task(original.metadata("text").unwrap(), &Sampling::default())?;
            assert_eq!(task.prompt, tokens, "{kind} from {file}");

            let checkpoint = source.checkpoint(&ctx)?;
            let logits = |format| -> Result<_> {
                let mut weights = Weights::new(&ctx, &checkpoint)?.format(format);
                let Decoder::Llama(model) = Decoder::new(&mut weights, &prompter.architecture)?
                else {
                    panic!("{kind} is no Llama");
                };
                Ok(model.forward_all(&ctx, &tokens, &mut model.cache(&ctx, tokens.len())?)?)
            };
            let (exact, theirs) = (logits(Format::F32)?, original.get(file)?);
            assert_close!(exact, theirs, rtol = 0.0, atol = 1e-3);
            // Layers in blocks round their inputs to 8 bits too.
            let norm = |x: &TensorRef| ctx.item::<f32>(&ctx.l2_norm(x, &[0, 1], false)?);
            let error = norm(&ctx.subtract(&logits(Format::File)?, &theirs)?)? / norm(&theirs)?;
            println!(
                "{kind} from {file}: off by {error:.1e} of the norm, on {} tokens",
                tokens.len()
            );
            assert!(error < if file.starts_with('q') { 0.05 } else { 1e-4 });
        }
    }
    Ok(())
}
