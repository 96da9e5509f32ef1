//! `train`, run as a user runs it.

mod kills;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rust_example::models::{Weights, digits::Digits};
use tenlane::{Bundle, Context, DType, Result};

const PROGRAM: &str = env!("CARGO_BIN_EXE_rust-example");
const CHECKPOINT: &str = "run.safetensors";
const WEIGHTS: &str = "weights.safetensors";

fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("train").join(name);
    drop(fs::remove_dir_all(&folder));
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The command that saves both files in `folder`.
fn train(folder: &Path, workers: usize, threads: usize) -> Command {
    let mut command = Command::new(PROGRAM);
    command.current_dir(folder).args(["train", "--checkpoint", CHECKPOINT, "--save", WEIGHTS]);
    command.args([format!("--workers={workers}"), format!("--threads={threads}")]);
    command
}

/// What a command that must succeed prints.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// The name and bytes of each file in a folder.
fn contents(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        files.map(|file| (file.file_name().into(), fs::read(file.path()).unwrap())).collect();
    files.sort();
    files
}

/// A run that nothing disturbed, on one thread.
struct Unbroken {
    workers: usize,
    folder: PathBuf,
    text: String,
}

impl Unbroken {
    fn new(name: &str, workers: usize) -> Self {
        let folder = empty_folder(name);
        Self { workers, text: output_of(&mut train(&folder, workers, 1)), folder }
    }
}

static TWO_WORKERS: LazyLock<Unbroken> = LazyLock::new(|| Unbroken::new("two workers", 2));

fn assert_learnt(text: &str, weights: &Path) -> Result<()> {
    let rows = text.lines().filter(|line| line.ends_with('#'));
    let losses: Vec<f64> =
        rows.map(|row| row.split_whitespace().nth(1).unwrap().parse().unwrap()).collect();
    assert!(losses[0] > 2.0 && losses[losses.len() - 1] < 0.1, "{text}");

    // The demo's prepared layers take the file, and find the accuracy by themselves.
    let ctx = Context::new()?;
    let model = Digits::new(&mut Weights::new(&ctx, &ctx.load_bundle(weights)?)?)?;
    let digits = ctx.load_bundle("digits/held-out.safetensors")?;
    let read = ctx.value(model.forward(&ctx, &digits.get("images")?)?).argmax(&[1], false)?;
    let right = read.cast(DType::U8)?.equal(&digits.get("labels")?)?;
    let percent = 100.0 * right.cast(DType::F64)?.mean_all()?.item::<f64>()?;
    assert_eq!(text.lines().last().unwrap(), format!("accuracy {percent:.1}%"));
    assert!(percent >= 97.0, "{text}");
    Ok(())
}

#[test]
fn it_reaches_97_percent_and_saves_the_same_bytes_on_one_and_two_threads() -> Result<()> {
    let (first, other) =
        (Unbroken::new("one thread", 1), empty_folder("two threads").join(WEIGHTS));
    let text =
        output_of(Command::new(PROGRAM).args(["train", "--threads=2", "--save"]).arg(&other));
    assert!(fs::read(&other)? == fs::read(first.folder.join(WEIGHTS))?);
    assert_learnt(&text, &other)
}

#[test]
fn two_workers_reach_97_percent() -> Result<()> {
    assert_learnt(&TWO_WORKERS.text, &TWO_WORKERS.folder.join(WEIGHTS))
}

/// The command fails with these words, and changes no file in its folder. Gives what it printed.
#[track_caller]
fn assert_fails(command: &mut Command, words: &str) -> String {
    let folder = command.get_current_dir().unwrap().to_owned();
    let (before, output) = (contents(&folder), command.output().unwrap());
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains(words), "{message}");
    assert!(contents(&folder) == before);
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_checkpoint_of_another_run_is_refused_and_left_alone() -> Result<()> {
    let (folder, saved) = (empty_folder("refused"), fs::read(TWO_WORKERS.folder.join(CHECKPOINT))?);
    let path = folder.join(CHECKPOINT);
    fs::write(&path, &saved)?;
    assert_fails(&mut train(&folder, 3, 1), r#""workers" is "2" in the checkpoint, but "3""#);
    assert_fails(
        train(&folder, 2, 1).arg("--seed=7"),
        r#""seed" is "0" in the checkpoint, but "7""#,
    );
    let mut both = Command::new(PROGRAM);
    both.current_dir(&folder).args(["train", "--checkpoint", CHECKPOINT, "--save"]).arg(&path);
    assert_fails(&mut both, "would overwrite the checkpoint");
    symlink(CHECKPOINT, folder.join("latest"))?;
    let mut linked = Command::new(PROGRAM);
    linked.current_dir(&folder).args([
        "train",
        "--workers=2",
        "--checkpoint=latest",
        "--save",
        CHECKPOINT,
    ]);
    assert_fails(&mut linked, "would overwrite the checkpoint");

    let weights = fs::read(TWO_WORKERS.folder.join(WEIGHTS))?;
    let files: [(&[u8], _); 4] = [
        (&saved[..saved.len() / 2], "is cut off"),
        (&weights, "is not a checkpoint"),
        (b"my notes\n", "is not a safetensors file"),
        (b"", "empty"),
    ];
    for (bytes, words) in files {
        fs::write(&path, bytes)?;
        assert_fails(&mut train(&folder, 2, 1), words);
    }
    Ok(())
}

#[test]
fn a_file_that_cannot_be_saved_is_refused_before_training() {
    let (folder, long) = (empty_folder("unsaved"), "n".repeat(300));
    for flag in ["--save", "--checkpoint"] {
        for path in ["missing/file", "missing/", ".", &long] {
            let mut command = Command::new(PROGRAM);
            command.current_dir(&folder).args(["train", flag, path]);
            assert_eq!(
                assert_fails(&mut command, &path[..path.len().min(20)]),
                "",
                "{flag} {path}"
            );
        }
    }
}

#[test]
fn of_two_different_runs_that_start_together_one_gets_the_file() {
    let folder = empty_folder("together");
    let start = |seed| {
        train(&folder, 1, 1).arg(seed).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let runs = ["--seed=1", "--seed=2"].map(start).map(|run| run.wait_with_output().unwrap());
    let failed = Vec::from_iter(runs.iter().filter(|run| !run.status.success()));
    let is_refused = |message| String::from_utf8_lossy(message).contains(r#""seed" is"#);
    assert!(matches!(failed[..], [run] if is_refused(&run.stderr)), "{runs:?}");
}

#[test]
fn it_resumes_from_before_the_first_step() {
    let folder = empty_folder("first step");
    // With nobody to read it, the first line of output ends the run.
    let (_, unread) = std::io::pipe().unwrap();
    train(&folder, 2, 1).stdout(unread).output().unwrap();
    assert!(output_of(&mut train(&folder, 2, 1)).contains("Resuming after step 0."));
    assert!(contents(&folder) == contents(&TWO_WORKERS.folder));
}

#[test]
fn it_fails_if_it_did_not_learn_or_its_checkpoint_disagrees_with_itself() -> Result<()> {
    let (ctx, folder) = (Context::new()?, empty_folder("edited"));
    let saved = ctx.load_bundle(TWO_WORKERS.folder.join(CHECKPOINT))?;
    let save_with_zeros = |changed: &str, shape: &[usize]| {
        let (mut edited, zeros) = (Bundle::new(&ctx)?, ctx.zeros(DType::F32, shape)?);
        for (name, tensor) in saved.iter() {
            edited.add(&ctx, name, if name == changed { &zeros } else { tensor })?;
        }
        for key in saved.metadata_keys() {
            edited.set_metadata(&ctx, key, saved.metadata(key).unwrap())?;
        }
        ctx.save_bundle(&edited, folder.join(CHECKPOINT))
    };
    let mut command = Command::new(PROGRAM);
    command.current_dir(&folder).args(["train", "--workers=2", "--checkpoint", CHECKPOINT]);
    save_with_zeros("model.fc.weight", &[10, 32])?;
    let text = assert_fails(&mut command, "did not learn");
    assert!(text.lines().last().unwrap().starts_with("accuracy "), "{text}");
    save_with_zeros("losses", &[5000])?;
    assert_fails(&mut command, "not at one step");
    Ok(())
}
