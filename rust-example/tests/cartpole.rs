//! `cartpole`, run as a user runs it.

use std::process::Command;

/// Checks that the run starts badly and ends above the goal, and gives its last line.
fn learn(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rust-example"));
    let output = command.arg("cartpole").args(arguments).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    let rows = text.lines().filter(|line| line.ends_with('#'));
    let means: Vec<f64> =
        rows.map(|row| row.split_whitespace().nth(2).unwrap().parse().unwrap()).collect();
    assert!(means[0] < 100.0 && means[means.len() - 1] >= 475.0, "{text}");
    text.lines().last().unwrap().into()
}

#[test]
fn the_return_rises_past_475() {
    assert!(learn(&[]).starts_with("Passed 475"));
}

#[test]
fn it_gets_there_while_actors_are_killed_even_if_there_is_only_one() {
    for actors in ["1", "3"] {
        let summary = learn(&["--chaos", "--actors", actors]);
        assert!(summary.split(' ').nth(1).unwrap().parse::<u32>().unwrap() >= 10, "{summary}");
    }
}
