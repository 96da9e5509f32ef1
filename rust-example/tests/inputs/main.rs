//! Models, photos, labels, recordings and downloads in the forms that they really come in.

mod audio;
mod downloads;
mod finetune;
mod formats;
mod gguf;
mod llama;
mod onnx;
mod photos;
mod prompts;
mod settings;
mod text;
mod tiny;
mod tokens;
mod workers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn empty_folder(name: &str) -> PathBuf {
    let folder = scratch(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn file_with(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    fs::write(scratch(name), contents).unwrap();
    scratch(name)
}

fn message<T>(outcome: Result<T>) -> String {
    format!("{:#}", outcome.err().expect("it should fail"))
}

/// The program, with no token, proxy or cache of the user's.
fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    let kept = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SSL_"));
    command.env_clear().envs(kept).env("HOME", scratch("home"));
    command
}

/// What a command prints, or its error.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout.try_into()?)
}

/// Seeded numbers from -1 to 1, the same on every machine.
fn noise(seed: u64) -> impl Iterator<Item = f32> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).skip(2);
    states.map(|state| (state >> 40) as f32 / (1 << 23) as f32 - 1.0)
}
