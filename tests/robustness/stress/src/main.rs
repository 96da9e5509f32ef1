//! The stress program: `stress forks|soak AMOUNT SEED DIRECTORY`. `run.sh` starts it.

mod forks;
mod processes;
mod soak;
mod workloads;

use std::path::Path;
use std::{env, fs, panic};

use tenlane::{BoxError, Runtime};

use crate::workloads::World;

fn main() -> Result<(), BoxError> {
    processes::serve();
    end_at_any_panic();

    let arguments = Vec::from_iter(env::args().skip(1));
    let [part, amount, seed, directory] = &arguments[..] else {
        return Err("usage: stress forks|soak AMOUNT SEED DIRECTORY".into());
    };
    let run = match part.as_str() {
        "forks" => forks::run,
        "soak" => soak::run,
        _ => return Err(format!("there is no part {part:?}").into()),
    };
    println!("{part}, with seed {seed}");
    let runtime = Runtime::builder().shared_directory(directory).build()?;
    run(&World::new(&runtime, seed.parse()?)?, amount.parse()?)?;

    let counts = runtime.live_counts();
    assert_eq!([counts.contexts, counts.tensors, counts.objects, counts.bytes], [0; 4]);
    assert_eq!(count_entries(directory), 0, "files were left behind");
    Ok(())
}

/// So that no thread waits for one that has failed, and no forked child unwinds into its parent's
/// code.
fn end_at_any_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(1) }
    }));
}

fn count_entries(directory: impl AsRef<Path>) -> u64 {
    fs::read_dir(directory).expect("the directory can be read").count() as u64
}
