//! Commands whose workers die, or that could be interrupted before they have any.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use image::RgbImage;
use serde_json::json;

use crate::prompts::{generate, headings};
use crate::settings::TOKENIZER;
use crate::tiny::{gpt2, llama, resnet};
use crate::{file_with, output, program};

/// The errors of this many prompts overfill a pipe, so their writer blocks until they are read.
const MANY: usize = 3000;

fn start(command: &mut Command) -> Result<Child> {
    Ok(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

/// If it does, a signal that ends the process leaves nothing in `/dev/shm`.
fn holds_only_nameless_segments(process: &Child) -> Result<bool> {
    let device = Path::new("/dev/shm").metadata()?.dev();
    let open = fs::read_dir(format!("/proc/{}/fd", process.id()))?;
    let open = open.flatten().flat_map(|file| file.path().metadata());
    let segments: Vec<_> = open.filter(|file| file.dev() == device && file.is_file()).collect();
    Ok(!segments.is_empty() && segments.iter().all(|segment| segment.nlink() == 0))
}

#[test]
fn generate_names_no_segment_until_its_prompts_are_tokenised() -> Result<()> {
    let template = json!({"chat_template": "{{ raise_exception('no chat today') }}"});
    let model = llama().with(TOKENIZER, template).save("nameless")?;
    let file = file_with("nameless.txt", "a\n".repeat(MANY));
    let mut child = start(generate(&model, "--chat --prompts").arg(file))?;
    child.stderr.as_mut().unwrap().read_exact(&mut [0])?;
    let is_clean = holds_only_nameless_segments(&child);
    let errors = String::try_from(child.wait_with_output()?.stderr)?;
    assert!(errors.ends_with(&format!("{MANY} of {MANY} prompts could not be continued\n")));
    assert!(is_clean?);
    Ok(())
}

#[test]
fn classify_names_no_segment_until_it_has_its_labels() -> Result<()> {
    let folder = resnet().save("nameless-resnet")?;
    RgbImage::new(32, 32).save(folder.join("photo.png"))?;
    output(Command::new("mkfifo").arg(folder.join("labels.txt")))?;
    let arguments = ["classify", "photo.png", "--model=.", "--labels=labels.txt"];
    let mut child = start(program().args(arguments).current_dir(&folder))?;
    // Opening the pipe blocks until the program reads it.
    let opening = thread::spawn(move || File::create(folder.join("labels.txt")));
    while !opening.is_finished() {
        assert_eq!(child.try_wait()?, None, "it has not read the labels");
        thread::sleep(Duration::from_millis(5));
    }
    let mut labels = opening.join().unwrap()?;
    let is_clean = holds_only_nameless_segments(&child);
    labels.write_all(b"a\nb\nc\nd\n")?;
    drop(labels);
    assert!(child.wait_with_output()?.status.success());
    assert!(is_clean?);
    Ok(())
}

#[test]
fn a_killed_worker_loses_only_what_no_other_can_do() -> Result<()> {
    let model = gpt2().save("killed")?;
    let file = file_with(
        "killed.txt",
        format!("a\n{}b\n", "c\n".replace('c', &"c".repeat(40)).repeat(MANY)),
    );
    let last = MANY + 2;
    for (workers, expected) in [(1, vec![1]), (2, vec![1, last])] {
        let mut child =
            start(generate(&model, &format!("--workers={workers} --prompts")).arg(&file))?;
        // With the first result out, all the workers are held up by the long prompts' errors.
        let (mut out, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        out.read_line(&mut text)?;
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id()))?;
        let victim = children.split_whitespace().next().context("there is no worker")?;
        output(Command::new("sh").args(["-c", "kill -KILL $0", victim]))?;

        let run = child.wait_with_output()?;
        out.read_to_string(&mut text)?;
        assert_eq!(headings(&text), expected);
        let errors = String::try_from(run.stderr)?;
        let line =
            |error: &str| error.strip_prefix("error: line ")?.split_once(':')?.0.parse().ok();
        let reported: BTreeSet<usize> = errors.lines().filter_map(line).collect();
        assert!(reported.into_iter().eq((1..=last).filter(|line| !expected.contains(line))));
        assert!(errors.contains("SIGKILL") && run.status.code() == Some(1));
        assert_eq!(errors.contains(&format!("line {last}: no worker finished it")), workers == 1);
    }
    Ok(())
}
