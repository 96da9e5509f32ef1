//! `cartpole` and `hogwild`, run as a user runs them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use tenlane::{Context, Namespaces, Runtime};

/// A command in a process group and a temporary directory of its own.
struct Run {
    child: Child,
    temporary: PathBuf,
}

impl Run {
    fn start(arguments: &[&str]) -> Self {
        let unique = Runtime::isolated().unwrap().namespace().to_owned();
        let temporary = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(unique);
        fs::create_dir(&temporary).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
        command.args(arguments).env("TMPDIR", &temporary).process_group(0);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { child, temporary }
    }

    fn has_checkpoint(&self) -> bool {
        let mut directories = fs::read_dir(&self.temporary).unwrap().flatten();
        directories.any(|directory| directory.path().join("learner.safetensors").exists())
    }

    /// Waits for it, and checks that it has left no file and no segment.
    fn finish(self) -> Output {
        let id = self.child.id();
        let output = self.child.wait_with_output().unwrap();
        let mut segments = Context::new().unwrap().list_shared(Namespaces::All).unwrap();
        segments.retain(|segment| segment.creator == id);
        assert_eq!(segments, []);
        fs::remove_dir(&self.temporary).expect("a file is left");
        output
    }
}

/// Checks that the run ends above the goal, and gives the whole numbers of its last line.
fn learn(arguments: &[&str]) -> Vec<u64> {
    let output = Run::start(arguments).finish();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let [.., row, last] = Vec::from_iter(text.lines())[..] else { panic!("{text}") };
    let mean: f64 = row.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(mean >= 475.0 && last.starts_with("Passed 475"), "{text}");
    last.split(' ').filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn ppo_passes_475() {
    learn(&["cartpole", "--threads", "2"]);
}

#[test]
fn ppo_gets_there_while_its_only_actor_and_its_learner_are_killed() {
    let [_, updates, actors, learners] = learn(&["cartpole", "--chaos", "--actors", "1"])[..]
    else {
        panic!("the last line lacks a count");
    };
    assert!(actors >= 3 && learners >= 3, "{actors} actors, {learners} learners");
    // The count of updates is the last learner's, so most are from its checkpoint.
    assert!(updates >= 3 * learners, "{updates} updates, {learners} learners");
}

#[test]
fn a3c_passes_475_and_the_parent_counts_the_workers_updates() {
    // The last 100 episodes alone have over 47,500 steps, and an update has at most 32.
    assert!(learn(&["hogwild", "--workers", "3"])[1] > 47_500 / 32);
}

#[test]
fn a_run_that_has_not_learnt_fails() {
    for command in ["cartpole", "hogwild"] {
        let output = Run::start(&[command, "--max-steps", "100"]).finish();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.starts_with(b"error: the mean return is "));
    }
}

#[test]
fn killing_the_parent_leaves_nothing_behind() {
    let kill = |_| {
        let mut run = Run::start(&["cartpole"]);
        while !run.has_checkpoint() && run.child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        run.child.kill().unwrap();
        run.finish().status
    };
    // On a busy machine a run can be over before the signal is sent.
    assert_eq!((0..10).map(kill).find(|status| !status.success()).unwrap().signal(), Some(9));
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    const SIGINT: i32 = 2;
    let interrupt = |command| {
        let mut run = Run::start(&[command]);
        let mut lines = BufReader::new(run.child.stdout.as_mut().unwrap()).lines();
        lines.nth(1).unwrap().unwrap();
        while command == "cartpole" && !run.has_checkpoint() {
            if run.child.try_wait().unwrap().is_some() {
                return run.finish().status;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        // As a terminal does, to the whole group. Its id is taken until the child is waited for.
        let kill = format!("kill -s INT -- -{}", run.child.id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
        run.finish().status
    };
    for command in ["cartpole", "hogwild"] {
        // On a busy machine a run can be over before the signal is sent.
        let status = (0..10).map(|_| interrupt(command)).find(|status| !status.success());
        assert_eq!(status.unwrap().signal(), Some(SIGINT));
    }
}
