//! `generate --prompts`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::gguf::Gguf;
use crate::settings::TOKENIZER;
use crate::tiny::{gpt2, llama};
use crate::{file_with, output, program};

const PROMPTS: [&str; 5] = ["once upon a time", "a", "the cat sat", "a", "over the hills"];

pub fn generate(model: &Path, flags: &str) -> Command {
    let mut command = program();
    command.args(["generate", "--model"]).arg(model).args(flags.split_whitespace());
    command
}

/// The line numbers in the headings of the results.
pub fn headings(out: &str) -> Vec<usize> {
    out.lines()
        .filter_map(|line| line.strip_prefix("==> ")?.strip_suffix(" <==")?.parse().ok())
        .collect()
}

#[test]
fn workers_write_what_one_process_does_in_the_files_order() -> Result<()> {
    let file = file_with("prompts.txt", format!("\u{feff}{}\r\n \r\n", PROMPTS.join(" \r\n\r\n")));
    let mut mixed = Gguf::new("llama", &llama())
        .with("tokenizer.chat_template", json!("{{ messages[0].content }} b"));
    mixed.wide = &["attn_k", "ffn_gate"];
    let yarn = json!({"hidden_act": "gelu", "rope_scaling": {"rope_type": "yarn", "factor": 4}});
    for (model, flags) in [
        (gpt2().save("many-gpt2")?, "--weights=int8"),
        (
            llama().with("config.json", yarn).save("many-llama")?,
            "--weights=q4_0 --repetition-penalty=1.2",
        ),
        (mixed.save("many"), "--chat"),
    ] {
        let mut expected = String::new();
        for (number, prompt) in (1..).step_by(2).zip(PROMPTS) {
            expected +=
                &format!("==> {number} <==\n{}", output(generate(&model, flags).arg(prompt))?);
        }
        assert_eq!(
            output(generate(&model, flags).args(["--workers=3", "--prompts"]).arg(&file))?,
            expected
        );
    }
    Ok(())
}

#[test]
fn a_seed_gives_the_same_texts_with_any_number_of_workers() -> Result<()> {
    let (file, model) = (file_with("seeded.txt", PROMPTS.join("\n")), llama().save("many-seeded")?);
    let texts =
        |flags| output(generate(&model, flags).args(["--temperature=2", "--prompts"]).arg(&file));
    let first = texts("--seed=5 --workers=1")?;
    assert_eq!(texts("--seed=5 --workers=4 --threads=2")?, first);
    assert_ne!(texts("--seed=6 --workers=1")?, first);
    let lines: Vec<_> = first.lines().collect();
    assert_ne!(lines[3], lines[7], "equal prompts have streams of their own");
    Ok(())
}

#[test]
fn a_prompt_that_fails_is_reported_by_its_line_and_skipped() -> Result<()> {
    let template =
        "{{ raise_exception('rude') if 'boo' in messages[0].content else messages[0].content }}";
    let mut model = llama()
        .with(TOKENIZER, json!({"chat_template": template}))
        .with("tokenizer.json", json!({"model": {"vocab": {"é": 30}}}));
    // The embedding of <unk>, which this model never writes.
    model.tensors.get_mut("model.embed_tokens.weight").unwrap().1[0] = f32::NAN;
    let model = model.save("many-failing")?;
    let file = file_with("failing.txt", format!("\na\né\n\n{}\nboo\n?\nb\n", "c".repeat(2000)));
    let alone = |prompt| output(generate(&model, "--chat").arg(prompt));
    let expected = format!("==> 2 <==\n{}==> 8 <==\n{}", alone("a")?, alone("b")?);
    for workers in ["--workers=1", "--workers=3"] {
        let run = generate(&model, workers).args(["--chat", "--prompts"]).arg(&file).output()?;
        let errors = String::try_from(run.stderr)?;
        assert_eq!(String::try_from(run.stdout)?, expected, "{errors}");
        for (line, cause) in [(3, "no embedding"), (5, "2001 tokens"), (6, "rude"), (7, "NaN")] {
            let start = format!("error: line {line}: ");
            let is_reported = |error: &str| error.starts_with(&start) && error.contains(cause);
            assert!(errors.lines().any(is_reported), "{errors}");
        }
        assert!(errors.lines().count() == 5 && errors.contains("4 of 6 prompts"), "{errors}");
        assert_eq!(run.status.code(), Some(1));
    }
    Ok(())
}
