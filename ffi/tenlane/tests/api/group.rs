//! Collectives among threads and worker processes.

use std::time::Duration;

use tenlane::*;

use crate::{PATIENCE, assert_fails, die, floats, isolated, values};

test_workers!(add_then_die);

/// What `body` gives on each rank of a new group, each on a thread of its own.
pub fn on_ranks<T: Send>(
    size: usize,
    body: impl Fn(&Context, &Group) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let runtime = Runtime::isolated()?;
    let run = |rank: usize| {
        let ctx = runtime.context().seed(rank as u64).build()?;
        body(&ctx, &Group::create(&ctx, SharedName::new("group").or_open(), rank, size)?)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn each_collective_reaches_every_rank() -> Result<()> {
    on_ranks(3, |ctx, group| {
        let rank = group.rank() as f32;
        assert_eq!(group.size(), 3);
        for (op, expected) in [
            (AllReduce::Sum, [3.0, -6.0]),
            (AllReduce::Mean, [1.0, -2.0]),
            (AllReduce::Min, [0.0, -4.0]),
            (AllReduce::Max, [2.0, 0.0]),
        ] {
            let (mut a, mut b) = (floats(ctx, &[], &[rank]), floats(ctx, &[1], &[-2.0 * rank]));
            group.all_reduce(ctx, op, &mut [&mut a, &mut b], PATIENCE)?;
            assert_eq!([values(ctx, &a)[0], values(ctx, &b)[0]], expected);
        }
        let mut x = floats(ctx, &[2], &[rank, 7.0]);
        let gathered = group.all_gather(ctx, &[&x], PATIENCE)?;
        assert_eq!(gathered[0].shape(), [3, 2]);
        assert_eq!(values(ctx, &gathered[0]), [0.0, 7.0, 1.0, 7.0, 2.0, 7.0]);
        group.broadcast(ctx, 2, &mut [&mut x], PATIENCE)?;
        let mut all = ctx.zeros(DType::F32, &[3, 2])?;
        group.all_gather_into(ctx, &mut [(&x, &mut all)], PATIENCE)?;
        assert_eq!(values(ctx, &all), [2.0, 7.0].repeat(3));
        let disagreed = group.broadcast(ctx, group.rank(), &mut [&mut x], PATIENCE);
        assert_fails(disagreed, ErrorKind::Argument, "root is 0 on rank 0, and 1 on rank 1");
        group.barrier(ctx, PATIENCE)
    })
    .map(drop)
}

fn add_then_die(ctx: &Context, _: &[u8]) -> Result<()> {
    let group = Group::open(ctx, "job", 1)?;
    group.all_reduce(ctx, AllReduce::Sum, &mut [&mut ctx.tensor(&[], &[5i64])?], PATIENCE)?;
    die()
}

#[test]
fn a_job_names_its_dead_worker_and_starts_again() -> Result<()> {
    let ctx = isolated();
    let mut broken = Vec::new();
    for _ in 0..2 {
        let group = Group::create(&ctx, "job", 0, 2)?;
        assert_eq!(ctx.inspect_shared("job")?.kind, Some(SegmentKind::Group));
        assert_fails(group.barrier(&ctx, Duration::ZERO), ErrorKind::Timeout, "has not opened");
        let worker = ctx.runtime().worker(add_then_die).spawn()?;
        let mut x = ctx.tensor(&[], &[2i64])?;
        group.all_reduce(&ctx, AllReduce::Sum, &mut [&mut x], PATIENCE)?;
        let second = group.all_reduce(&ctx, AllReduce::Sum, &mut [&mut x], FOREVER);
        assert_fails(second, ErrorKind::PeerDied, "rank 1 of \"job\" has died");
        assert_eq!(ctx.item::<i64>(&x)?, 7);
        assert_fails(worker.join(), ErrorKind::PeerDied, "SIGKILL");
        broken.push(group);
    }
    Ok(())
}
