//! The resident memory of `generate`, against the size of the model's file.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rust_example::hub::Source;

use crate::{SMOLLM2, generate, stored};

static PAGE: LazyLock<u64> = LazyLock::new(|| {
    let run = Command::new("getconf").arg("PAGESIZE").output().unwrap();
    String::try_from(run.stdout).unwrap().trim().parse().unwrap()
});

/// In bytes, and zero if the process has ended.
fn status(process: &str, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    line.map_or(0, |size| 1024 * size.trim_start_matches(':').trim().parse::<u64>().unwrap())
}

/// The resident pages of the files that a process maps, which are its code and its libraries, as
/// each file's inode and the page's offset. The kernel's documentation has the format of `pagemap`.
fn code_pages(process: &str) -> Result<Vec<(u64, u64)>> {
    const PRESENT_IN_FILE: u64 = 1 << 63 | 1 << 61;
    let (pagemap, mut pages) = (File::open(format!("/proc/{process}/pagemap"))?, Vec::new());
    for line in fs::read_to_string(format!("/proc/{process}/maps"))?.lines() {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [range, _, offset, _, inode, path, ..] = fields[..] else { continue };
        if inode == "0" || path.starts_with("/dev/shm/") {
            continue;
        }
        let inode = inode.parse()?;
        let page = |hex| u64::from_str_radix(hex, 16).map(|address| address / *PAGE);
        let (start, end) = range.split_once('-').context("no range")?;
        let mut entries = vec![0; 8 * (page(end)? - page(start)?) as usize];
        pagemap.read_exact_at(&mut entries, 8 * page(start)?)?;
        let is_present = |entry| u64::from_ne_bytes(entry) & PRESENT_IN_FILE == PRESENT_IN_FILE;
        let numbered = (page(offset)?..).zip(entries.as_chunks().0);
        pages.extend(numbered.filter(|&(_, &entry)| is_present(entry)).map(|(at, _)| (inode, at)));
    }
    Ok(pages)
}

/// The bytes of data in a process and its workers, and the bytes of their code. What they share is
/// counted once.
fn resident(parent: &str) -> (u64, u64) {
    let entries =
        |folder| fs::read_dir(format!("/proc/{parent}/{folder}")).into_iter().flatten().flatten();
    let children =
        entries("task").flat_map(|task| fs::read_to_string(task.path().join("children")));
    let children: String = children.collect();
    let all = || children.split_whitespace().chain([parent]);
    let each = |key| all().map(move |id| status(id, key));

    // A segment that is being written may have pages that no process has mapped.
    let device = Path::new("/dev/shm").metadata().unwrap().dev();
    let open = entries("fd").flat_map(|file| file.path().metadata());
    let segments: HashMap<_, _> = open
        .filter(|file| file.dev() == device)
        .map(|file| (file.ino(), 512 * file.blocks()))
        .collect();
    let shared = each("RssShmem").fold(segments.values().sum(), u64::max);
    let code: HashSet<_> = all().flat_map(code_pages).flatten().collect();
    (
        each("RssAnon").sum::<u64>() + shared,
        each("RssFile").fold(*PAGE * code.len() as u64, u64::max),
    )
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
        sleep(Duration::from_millis(5));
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
        let many = |workers| vec!["--prompts=prompts.txt", workers];
        for arguments in [vec!["The meaning of life is"], many("--workers=1"), many("--workers=2")]
        {
            let sizes = measure(generate(&model).args(&arguments).current_dir(stored("")))?;
            let [held, whole, peak] = sizes.map(|bytes| bytes as f64 / size);
            println!(
                "{model:?} {arguments:?}: holds {held:.3} of its file, or {whole:.3} with the \
                 program's code, and peaks at {peak:.3}"
            );
            assert!(held > 0.95 && held <= 1.1 && peak < 1.5);
            // A second worker's KV cache and relocated tables take the total to about 1.11.
            assert!(whole <= 1.1 || arguments.contains(&"--workers=2"));
        }
    }
    Ok(())
}
