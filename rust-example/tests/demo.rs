//! The demo, run as a user runs it, and its model against PyTorch's stored answers.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rust_example::models::{Weights, digits::Digits};
use tenlane::{Context, Namespaces, assert_close};

fn run(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rust-example")).args(arguments).output().unwrap()
}

/// The whole numbers on the line that starts with `heading`.
fn numbers(text: &str, heading: &str) -> Vec<usize> {
    let line = text.lines().find(|line| line.starts_with(heading)).expect(heading);
    line.split([' ', '(']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn workers_read_each_batch_once_and_agree_with_pytorch() {
    let output = run(&["demo", "--workers", "3", "--threads", "2", "--passes", "5"]);
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));

    let [right, count] = numbers(&text, "accuracy")[..] else { panic!("{text}") };
    assert!(count == 540 && 100 * right >= 95 * count, "{text}");
    assert_eq!(numbers(&text, "PyTorch"), [540, 540]);
    let [workers, ref batches @ ..] = numbers(&text, "workers")[..] else { panic!("{text}") };
    assert_eq!((workers, batches.iter().sum()), (3, 5 * count.div_ceil(64)));
}

#[test]
fn a_profile_is_printed_only_when_asked_for() {
    let arguments = ["demo", "--workers", "1", "--passes", "1", "--profile"];
    assert_eq!(run(&arguments[..5]).stderr, b"");
    let profile = String::from_utf8(run(&arguments).stderr).unwrap();
    assert_eq!(numbers(&profile, "conv_forward")[0], 2 * 540usize.div_ceil(64), "{profile}");
}

#[test]
fn a_worker_outlives_the_signals_that_a_whole_job_gets_and_removes_its_segments() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    command.args(["demo", "--workers", "1", "--passes", "100000"]).process_group(0);
    let (mut demo, start) = (command.spawn().unwrap(), Instant::now());
    let wait_until = |is_so: &dyn Fn() -> bool| {
        while !is_so() && start.elapsed() < Duration::from_secs(120) {
            thread::sleep(Duration::from_millis(5));
        }
        is_so()
    };
    let kill = |arguments: String| {
        Command::new("sh").args(["-c", &format!("kill -s {arguments}")]).status().unwrap()
    };
    let id = demo.id();
    let read = |path: String| fs::read_to_string(format!("/proc/{path}")).unwrap_or_default();
    let worker = || read(format!("{id}/task/{id}/children")).trim().to_owned();
    let is_working = || read(format!("{}/maps", worker())).contains("/dev/shm/");

    // Another program's sweep could hide a leak, so the worker is first signalled alone.
    let survives = wait_until(&is_working)
        && ["HUP", "QUIT", "TERM"].iter().all(|signal| {
            kill(format!("{signal} {}", worker()));
            thread::sleep(Duration::from_millis(100));
            is_working()
        });
    kill(format!("TERM -- -{id}"));
    assert_eq!((survives, demo.wait().unwrap().signal()), (true, Some(libc::SIGTERM)));
    let segments = || Context::new().unwrap().list_shared(Namespaces::All).unwrap();
    assert!(wait_until(&|| segments().iter().all(|segment| segment.creator != id)));
}

#[test]
fn the_prepared_model_gives_the_checkpoints_logits() -> tenlane::Result<()> {
    let ctx = Context::new()?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("digits");
    let held_out = ctx.load_bundle(folder.join("held-out.safetensors"))?;
    let checkpoint = ctx.load_bundle(folder.join("model.safetensors"))?;

    let mut weights = Weights::new(&ctx, &checkpoint)?;
    let logits = Digits::new(&mut weights)?.forward(&ctx, &held_out.get("images")?)?;
    assert_close!(logits, held_out.get("pytorch_logits")?, atol = 1e-4);

    let prepared = Digits::new(&mut Weights::new(&ctx, &weights.into_prepared())?)?;
    assert_close!(
        prepared.forward(&ctx, &held_out.get("images")?)?,
        logits,
        rtol = 0.0,
        atol = 0.0
    );
    Ok(())
}

#[test]
#[cfg(not(feature = "classify"))]
fn a_command_that_was_left_out_says_how_to_get_it() {
    for arguments in [&["classify", "--top", "3", "cat.jpg"][..], &["classify", "--help"]] {
        let output = run(arguments);
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains("make example"));
    }
}

#[test]
fn a_tensor_that_the_model_does_not_take_is_reported() -> tenlane::Result<()> {
    let ctx = Context::new()?;
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("digits/model.safetensors");
    let mut checkpoint = ctx.load_bundle(file)?;
    checkpoint.add(&ctx, "se.fc1.weight", &ctx.tensor(&[1], &[1.0f32])?)?;
    let mut weights = Weights::new(&ctx, &checkpoint)?;
    Digits::new(&mut weights)?;
    assert_eq!(Vec::from_iter(weights.unused()), ["se.fc1.weight"]);
    Ok(())
}
