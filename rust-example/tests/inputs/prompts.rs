//! `generate --prompts`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::gguf::Gguf;
use crate::tiny::{gpt2, llama};
use crate::{file_with, output, program};

const PROMPTS: [&str; 5] = ["once upon a time", "a", "the cat sat", "a", "over the hills"];

fn generate(model: &Path, flags: &str) -> Command {
    let mut command = program();
    command.args(["generate", "--model"]).arg(model).args(flags.split_whitespace());
    command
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
        for (number, prompt) in (1..).zip(PROMPTS) {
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
fn a_prompt_that_is_too_long_fails_alone() -> Result<()> {
    let file = file_with("long.txt", format!("a\n\n{}\nb\n", "c".repeat(100)));
    let run = generate(&gpt2().save("many-long")?, "--prompts").arg(file).output()?;
    let (out, errors) = (String::try_from(run.stdout)?, String::try_from(run.stderr)?);
    let headings: Vec<_> = out.lines().step_by(2).collect();
    assert_eq!(headings, ["==> 1 <==", "==> 3 <=="]);
    assert!(
        !run.status.success() && errors.contains("line 3: the prompt's 100 tokens"),
        "{errors}"
    );
    Ok(())
}
