//! Killing `train` with `SIGKILL`, and running it again at once.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tenlane::{Context, DType, Namespaces, Runtime};

use crate::{CHECKPOINT, PROGRAM, TWO_WORKERS, Unbroken, contents, empty_folder, output_of, train};

/// Far more than any wait needs on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Parent,
    Worker,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Moment {
    Starting,
    Training,
    Saving,
    AfterTheLastStep,
}

/// How many kills of each kind ended a run.
type Tally = BTreeMap<(Moment, Victim), usize>;

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it is still not so that {what}");
        thread::sleep(Duration::from_micros(100));
    }
}

/// The live processes of the program that are in one of these process groups.
fn members(groups: &HashSet<u32>) -> Vec<u32> {
    let program = fs::canonicalize(PROGRAM).unwrap();
    let member = |path: PathBuf| {
        fs::read_link(path.join("exe")).ok().filter(|exe| *exe == program)?;
        let stat = fs::read_to_string(path.join("stat")).ok()?;
        let group = stat.rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()?;
        path.file_name()?.to_str()?.parse().ok().filter(|_| groups.contains(&group))
    };
    fs::read_dir("/proc").unwrap().filter_map(|entry| member(entry.ok()?.path())).collect()
}

fn has_file_open_in(process: u32, folder: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let mut files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    files.any(|file| file.parent() == Some(folder) && !file.ends_with(CHECKPOINT))
}

/// A checkpoint grows with its list of losses.
fn checkpoint_size(folder: &Path) -> u64 {
    fs::metadata(folder.join(CHECKPOINT)).map_or(0, |file| file.len())
}

/// One training from start to end, in many runs. Each run is a process group of its own.
struct Round<'a> {
    /// Its generator makes the choices.
    ctx: &'a Context,
    unbroken: &'a Unbroken,
    folder: PathBuf,
    groups: HashSet<u32>,
    processes: HashSet<u32>,
}

impl Round<'_> {
    fn below(&self, bound: usize) -> usize {
        let drawn = self.ctx.random_integer(DType::I64, &[], 0, bound as i64).unwrap();
        self.ctx.item::<i64>(&drawn).unwrap() as usize
    }

    /// Returns early if the run ends.
    fn await_moment(&self, moment: Moment, run: &mut Child) {
        let (folder, id) = (&self.folder, run.id());
        let (first, last) = (checkpoint_size(folder), checkpoint_size(&self.unbroken.folder));
        wait_until("the moment has come", || {
            let has_come = match moment {
                Moment::Starting => true,
                Moment::Training => checkpoint_size(folder) != first,
                Moment::Saving => checkpoint_size(folder) != first && has_file_open_in(id, folder),
                Moment::AfterTheLastStep => checkpoint_size(folder) == last,
            };
            has_come || run.try_wait().unwrap().is_some()
        });
        let most_microseconds = match moment {
            Moment::Starting => 15_000,
            Moment::Training => 100_000,
            Moment::AfterTheLastStep if first == last => 15_000,
            Moment::Saving | Moment::AfterTheLastStep => 1,
        };
        thread::sleep(Duration::from_micros(self.below(most_microseconds) as u64));
    }

    /// Starts a run and kills in it. Returns whether that ended it, and does not wait for orphans.
    fn interrupt(&mut self, moment: Moment, victim: Victim) -> bool {
        let log = self.folder.with_extension("log");
        let mut command = train(&self.folder, self.unbroken.workers, 1 + self.below(2));
        command.process_group(0).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut run = command.spawn().unwrap();
        let (parent, mut victims, choice) = (run.id(), Vec::new(), self.below(1 << 20));
        self.groups.insert(parent);
        self.processes.insert(parent);
        self.await_moment(moment, &mut run);

        // Until the parent has been waited for, no stranger can have its id or its group's.
        wait_until("there is a victim", || {
            if run.try_wait().unwrap().is_some() {
                return true;
            }
            let listed = if victim == Victim::Parent { vec![] } else { members(&[parent].into()) };
            let workers = Vec::from_iter(listed.into_iter().filter(|&id| id != parent));
            self.processes.extend(&workers);
            victims = match victim {
                Victim::Worker if workers.is_empty() => vec![],
                Victim::Worker => vec![workers[choice % workers.len()]],
                Victim::Parent | Victim::All => [&[parent], &workers[..]].concat(),
            };
            !victims.is_empty()
        });
        for &id in &victims {
            // SAFETY: the call has no preconditions.
            unsafe { libc::kill(id.cast_signed(), libc::SIGKILL) };
        }

        wait_until("the run has ended", || run.try_wait().unwrap().is_some());
        let (status, message) = (run.wait().unwrap(), fs::read_to_string(log).unwrap());
        let is_expected = match victim {
            _ if victims.is_empty() => false,
            Victim::Worker => status.code() == Some(1) && message.contains("worker"),
            Victim::Parent | Victim::All => status.signal() == Some(libc::SIGKILL),
        };
        assert!(status.success() || is_expected, "{moment:?}, {victim:?}: {status}: {message}");
        !status.success()
    }

    fn finish(&self) {
        let text = output_of(&mut train(&self.folder, self.unbroken.workers, 2));
        let lines = text.lines().filter(|line| !line.starts_with("Resuming"));
        assert!(text.contains("Resuming") && lines.eq(self.unbroken.text.lines()), "{text}");

        wait_until("the orphans have ended", || members(&self.groups).is_empty());
        let files = contents(&self.folder);
        let names = Vec::from_iter(files.iter().map(|(name, _)| name));
        assert!(files == contents(&self.unbroken.folder), "{names:?} differ in {:?}", self.folder);
        let mut segments = self.ctx.list_shared(Namespaces::All).unwrap();
        segments.retain(|segment| self.processes.contains(&segment.creator));
        assert!(segments.is_empty(), "{segments:?}");
    }
}

/// Kills each kind of victim at each kind of moment, and then lets the training end.
fn run_round(name: &str, unbroken: &Unbroken, seed: u64, stream: u64, tally: &mut Tally) {
    let ctx = &Runtime::new().unwrap().context().seed(seed).stream(stream).build().unwrap();
    let folder = empty_folder(name).canonicalize().unwrap();
    let mut round = Round { ctx, unbroken, folder, groups: [].into(), processes: [].into() };
    let victims = [Victim::Parent, Victim::All, Victim::Worker];
    let victims = &victims[..if unbroken.workers > 1 { 3 } else { 1 }];
    let during = [Moment::Starting, Moment::Training, Moment::Saving];
    for moments in [&during[..], &[Moment::AfterTheLastStep]] {
        let kinds = moments.iter().flat_map(|&at| victims.iter().map(move |&victim| (at, victim)));
        let mut kinds = Vec::from_iter(kinds);
        while !kinds.is_empty() {
            let (moment, victim) = kinds.swap_remove(round.below(kinds.len()));
            *tally.entry((moment, victim)).or_default() +=
                usize::from(round.interrupt(moment, victim));
        }
    }
    round.finish();
}

#[test]
fn killed_and_run_again_it_saves_the_same_bytes_and_leaves_nothing() {
    let mut tally = Tally::new();
    run_round("kills", &TWO_WORKERS, 1, 0, &mut tally);
    assert!(tally.values().sum::<usize>() >= 3, "too few kills came in time: {tally:?}");
}

#[test]
#[ignore = "long: `make test-resume` runs it"]
fn so_it_does_through_many_kills_with_one_to_four_workers() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (kills, seed) = (setting("KILLS", 200), setting("SEED", 1));
    let unbroken = [2, 3, 1, 4].map(|workers| Unbroken::new(&format!("whole {workers}"), workers));
    let mut tally = Tally::new();
    for (stream, unbroken) in (0..).zip(unbroken.iter().cycle()) {
        run_round("many kills", unbroken, seed, stream, &mut tally);
        let total = tally.values().sum::<usize>();
        if total as u64 >= kills {
            return println!("{total} kills in {} trainings: {tally:?}", stream + 1);
        }
    }
}
