//! The resident memory of `generate`, against the size of the model's file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rust_example::hub::Source;

use crate::{SMOLLM2, generate, stored};

/// In bytes, and zero if the process has ended.
fn status(process: &str, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    line.map_or(0, |size| 1024 * size.trim_start_matches(':').trim().parse::<u64>().unwrap())
}

/// The bytes of data in a process and its workers, with shared memory counted once, and the bytes of
/// the program itself.
fn resident(parent: &str) -> (u64, u64) {
    let entries =
        |folder| fs::read_dir(format!("/proc/{parent}/{folder}")).into_iter().flatten().flatten();
    let children =
        entries("task").flat_map(|task| fs::read_to_string(task.path().join("children")));
    let children: String = children.collect();
    let each = |key| children.split_whitespace().chain([parent]).map(move |id| status(id, key));

    // A segment that is being written may have pages that no process has mapped.
    let device = Path::new("/dev/shm").metadata().unwrap().dev();
    let open = entries("fd").flat_map(|file| file.path().metadata());
    let segments: HashMap<_, _> = open
        .filter(|file| file.dev() == device)
        .map(|file| (file.ino(), 512 * file.blocks()))
        .collect();
    let shared = each("RssShmem").fold(segments.values().sum(), u64::max);
    (each("RssAnon").sum::<u64>() + shared, each("RssFile").fold(0, u64::max))
}

/// The most data once the command has begun to print, the same with the program's code, and the
/// most of both at any time.
fn measure(command: &mut Command) -> Result<[u64; 3]> {
    let out = stored("generated.txt");
    let mut child = command.stdout(File::create(&out)?).spawn()?;
    let (id, mut held, mut whole, mut peak) = (child.id().to_string(), 0, 0, 0);
    while child.try_wait()?.is_none() {
        let (is_loaded, (data, code)) = (out.metadata()?.len() != 0, resident(&id));
        if is_loaded {
            (held, whole) = (held.max(data), whole.max(data + code));
        }
        peak = peak.max(data + code).max(status(&id, "VmHWM"));
        sleep(Duration::from_millis(2));
    }
    assert!(child.wait()?.success());
    Ok([held, whole, peak])
}

#[test]
#[ignore = "run by `make models`"]
fn smollm2_takes_little_more_memory_than_its_file() -> Result<()> {
    // With four, both of two workers are still busy when the first text is printed.
    fs::write(stored("prompts.txt"), "The meaning of life is\n".repeat(4))?;
    let gguf = stored("smollm2-f16.gguf");
    for (model, file) in [(SMOLLM2.into(), Source::new(SMOLLM2)?.weights()?), (gguf.clone(), gguf)]
    {
        let size = file.metadata()?.len() as f64;
        let held = |arguments: &[&str]| -> Result<f64> {
            let sizes = measure(generate(&model).args(arguments).current_dir(stored("")))?;
            let [held, whole, peak] = sizes.map(|bytes| bytes as f64 / size);
            println!(
                "{model:?} {arguments:?}: holds {held:.3} of its file, or {whole:.3} with the \
                 program's code, and peaks at {peak:.3}"
            );
            assert!(held > 0.95 && peak < 1.5);
            Ok(held)
        };
        assert!(held(&["The meaning of life is"])? <= 1.1);
        let one = held(&["--prompts=prompts.txt", "--workers=1"])?;
        assert!(one <= 1.1);
        // Each further worker has its own KV cache and buffers.
        assert!(held(&["--prompts=prompts.txt", "--workers=2"])? - one < 0.025);
    }
    Ok(())
}
