//! Whole runs, and runs in which a process is killed.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

fn graph(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    command.arg("graph").args(arguments.split_whitespace());
    command
}

/// Whether it succeeds, its output, and its errors.
fn run(command: &mut Command) -> (bool, String, String) {
    let output = command.output().unwrap();
    let [text, errors] = [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
    (output.status.success(), text, errors)
}

fn precision(text: &str) -> f64 {
    let last_line = text.lines().last().unwrap();
    last_line.strip_prefix("average precision ").expect(text).parse().unwrap()
}

#[test]
fn it_learns_the_synthetic_graph_better_than_memory_or_neighbours_alone_could() {
    let (succeeds, text, errors) = run(&mut graph("--edges 20000 --batch 150"));
    assert!(
        succeeds && text.starts_with("A synthetic graph") && errors.is_empty(),
        "{text}{errors}"
    );
    assert!(precision(&text) >= 0.87, "{text}");
}

#[test]
fn a_short_run_that_learns_succeeds() {
    let (succeeds, text, errors) = run(&mut graph("--edges 30000 --epochs 1"));
    assert!(succeeds && (0.6..0.87).contains(&precision(&text)), "{text}{errors}");
}

#[test]
fn a_seed_decides_the_output_whatever_the_threads() {
    let text =
        |more: &str| run(&mut graph(&format!("--edges 600 --batch 100 --epochs 1 {more}"))).1;
    let first = text("--threads 1");
    assert!(precision(&first) > 0.0);
    assert_eq!(text("--threads 3"), first);
    assert_ne!(text("--seed 1"), first);
}

#[test]
fn it_learns_a_file_with_a_pattern_and_fails_on_one_without() {
    let run_on = |name: &str, item_of: fn(usize, usize) -> usize| {
        let (mut lines, mut draws) = (String::new(), super::reader::draws(1));
        for time in 0..2000 {
            let (user, draw) = (draws(50), draws(1000));
            let features = format!(",{}", user % 2).repeat(30);
            writeln!(lines, "u{user},i{},{time},0{features}", item_of(user, draw)).unwrap();
        }
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(&file, lines).unwrap();
        run(graph("--batch 50 --epochs 1").arg(file))
    };
    let (succeeds, text, errors) = run_on("pattern.csv", |user, draw| draw % 10 * 2 + user % 2);
    assert!(succeeds && precision(&text) > 0.6, "{text}{errors}");
    assert!(text.starts_with("A graph of 70 nodes, and 2000 edges with 30 features"), "{text}");

    let (succeeds, text, errors) = run_on("noise.csv", |_, draw| draw % 20);
    assert!(
        !succeeds && precision(&text) < 0.6 && errors.contains("did not learn"),
        "{text}{errors}"
    );
}

fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// In the order in which they were started.
fn children(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// The files in shared memory that have the namespace of the process, if it has mapped its memory.
fn segments(pid: u32) -> BTreeSet<PathBuf> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let inodes: BTreeSet<u64> = (maps.lines().filter(|line| line.contains("/dev/shm/")))
        .map(|line| line.split_whitespace().nth(4).unwrap().parse().unwrap())
        .collect();
    let files = fs::read_dir("/dev/shm").unwrap().flatten();
    let is_mapped =
        |file: &fs::DirEntry| inodes.contains(&std::os::unix::fs::DirEntryExt::ino(file));
    files.filter(is_mapped).map(|file| file.path()).collect()
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn killing_any_process_ends_the_run_and_leaves_nothing() {
    // The processes are the parent, the daemon and the trainers.
    for (signal, victims, name) in [
        (9, 0..1, None),
        (9, 1..2, Some("serve_memory")),
        (9, 2..3, Some("train")),
        (9, 3..4, Some("train")),
        (15, 0..4, None),
        (2, 0..1, None),
        (1, 0..4, None),
    ] {
        let mut command = graph("--edges 300 --batch 50 --epochs 60000");
        let mut parent = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(parent.stdout.take().unwrap()));
        assert!(lines.any(|line| line.unwrap().ends_with('#')), "no epoch ended");
        let pids = [vec![parent.id()], children(parent.id())].concat();
        let files: BTreeSet<_> = pids.iter().flat_map(|&pid| segments(pid)).collect();

        let mut kill = Command::new("sh");
        kill.args(["-c", &format!("kill -{signal} $@"), "sh"]);
        kill.args(pids[victims].iter().map(u32::to_string)).status().unwrap();
        wait_until("all have ended", || !pids.iter().any(|&pid| is_running(pid)));
        let output = parent.wait_with_output().unwrap();
        assert_eq!((pids.len(), files.len()), (4, 14), "{files:?}");
        wait_until("the segments are gone", || !files.iter().any(|file| file.exists()));
        let errors = String::from_utf8(output.stderr).unwrap();
        let is_reported = |name| errors.contains(&format!("{name}: ended early, with signal: 9"));
        assert!(!output.status.success() && name.is_none_or(is_reported), "{errors}");
    }
}
