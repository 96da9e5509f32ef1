//! Rounds in which several threads run every workload. Between rounds, the process may hold no more
//! of anything than it did after the first.

use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use tenlane::*;

use crate::workloads::{self, World, pick};
use crate::{count_entries, processes};

const THREADS: u64 = 3;

pub fn run(world: &World, seconds: u64) -> Result<()> {
    let mut contexts =
        (0..THREADS).map(|stream| world.context(stream)).collect::<Result<Vec<_>>>()?;
    let (start, mut rounds) = (Instant::now(), 1);
    round(world, &mut contexts);
    // A thread that has been joined can be listed for a moment longer.
    let threads = 1 + THREADS;
    let settled = || {
        let start = Instant::now();
        while count_entries("/proc/self/task") > threads && start.elapsed().as_secs() < 10 {
            thread::sleep(Duration::from_millis(1));
        }
        measure(world.runtime)
    };
    let first = settled()?;
    let mut most = first.map(|gauge| gauge.amount);
    while rounds == 1 || start.elapsed().as_secs() < seconds {
        round(world, &mut contexts);
        rounds += 1;
        for ((now, first), most) in settled()?.iter().zip(&first).zip(&mut most) {
            let (what, from, to) = (now.what, first.amount, now.amount);
            assert!(
                to <= from + now.slack,
                "{what} grew from {from} to {to} in {rounds} rounds. The segments are {:#?}",
                contexts[0].list_shared(Namespaces::Own)?
            );
            *most = to.max(*most);
        }
    }
    println!("{:24}{:>12}{:>12}", format!("in {rounds} rounds"), "at first", "at most");
    for (first, most) in first.iter().zip(most) {
        println!("{:24}{:12}{most:12}", first.what, first.amount);
    }
    Ok(())
}

fn round(world: &World, contexts: &mut [Context]) {
    let every_workload = |ctx: &Context| {
        let mut left = [&workloads::WORKLOADS[..], &processes::WORKLOADS].concat();
        while !left.is_empty() {
            left.swap_remove(pick(ctx, left.len())? - 1)(world, ctx)?;
        }
        ctx.empty_cache()
    };
    thread::scope(|scope| {
        let threads =
            contexts.iter_mut().map(|ctx| scope.spawn(move || every_workload(ctx).unwrap()));
        // The scope alone would not wait for their stacks to go.
        Vec::from_iter(threads).into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[derive(Clone, Copy)]
struct Gauge {
    what: &'static str,
    amount: u64,
    /// How far it may rise with no leak.
    slack: u64,
}

fn measure(runtime: &Runtime) -> Result<[Gauge; 10]> {
    // SAFETY: none of the calls has a precondition, and no other thread is waiting for a child.
    let (heap, has_children) = unsafe {
        libc::malloc_trim(0);
        (libc::mallinfo2(), libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) != -1)
    };
    let (maps, counts) = (fs::read_to_string("/proc/self/maps")?, runtime.live_counts());
    let fixed =
        || maps.lines().filter(|line| !line.ends_with("[heap]") && !line.ends_with("[stack]"));
    let exact = |what, amount| Gauge { what, amount, slack: 0 };
    Ok([
        exact("threads", count_entries("/proc/self/task")),
        exact("child processes", has_children.into()),
        exact("descriptors", count_entries("/proc/self/fd")),
        exact("mappings", fixed().count() as u64),
        exact("mapped bytes", fixed().map(mapping_size).sum()),
        exact("files and segments", count_entries(runtime.shared_directory())),
        exact("handles", counts.contexts + counts.tensors + counts.objects),
        exact("the runtime's bytes", counts.bytes + counts.cached_bytes),
        // A runtime keeps a record for as many contexts as it has ever had at once.
        Gauge { what: "heap bytes", amount: (heap.uordblks + heap.hblkhd) as u64, slack: 32 << 10 },
        Gauge { what: "resident private bytes", amount: resident_private_bytes()?, slack: 1 << 20 },
    ])
}

fn mapping_size(line: &str) -> u64 {
    let mut ends = line.split([' ', '-']).map(|end| u64::from_str_radix(end, 16).unwrap());
    let start = ends.next().unwrap();
    ends.next().unwrap() - start
}

fn resident_private_bytes() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(1024 * size.unwrap().trim().parse::<u64>().unwrap())
}
