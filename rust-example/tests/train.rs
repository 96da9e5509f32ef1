//! `train`, run as a user runs it.

use std::path::{Path, PathBuf};
use std::process::Command;

use rust_example::models::{Weights, digits::Digits};
use tenlane::{Context, DType, Result};

/// Gives the accuracy that it prints last, and the file that it saves.
fn train(threads: &str) -> (String, PathBuf) {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("digits-{threads}.safetensors"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    command.args(["train", "--threads", threads, "--save"]).arg(&file);
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let rows = text.lines().filter(|line| line.ends_with('#'));
    let losses: Vec<f64> =
        rows.map(|row| row.split_whitespace().nth(1).unwrap().parse().unwrap()).collect();
    assert!(losses[0] > 2.0 && losses[losses.len() - 1] < 0.1, "{text}");
    (text.lines().last().unwrap().into(), file)
}

#[test]
fn it_reaches_97_percent_and_saves_the_same_bytes_on_one_and_two_threads() -> Result<()> {
    let ((last_line, file), (_, other_file)) = (train("1"), train("2"));
    assert!(std::fs::read(&file).unwrap() == std::fs::read(other_file).unwrap());

    // The demo's prepared layers take the file, and find the accuracy by themselves.
    let ctx = Context::new()?;
    let model = Digits::new(&mut Weights::new(&ctx, &ctx.load_bundle(file)?)?)?;
    let digits = ctx.load_bundle("digits/held-out.safetensors")?;
    let read = ctx.value(model.forward(&ctx, &digits.get("images")?)?).argmax(&[1], false)?;
    let right = read.cast(DType::U8)?.equal(&digits.get("labels")?)?;
    let percent = 100.0 * right.cast(DType::F64)?.mean_all()?.item::<f64>()?;
    assert_eq!(last_line, format!("accuracy {percent:.1}%"));
    assert!(percent >= 97.0, "{last_line}");
    Ok(())
}
