//! Problem 3. Worker processes share a counter, and lose nothing.

use tenlane::*;

test_workers!(take_three, add_a_million);

fn take_three(ctx: &Context, _: &[u8]) -> Result<Vec<u8>> {
    let counter = open_with_the_others(ctx)?;
    (0..3).map(|_| Ok(ctx.atomic::<i64>(&counter, 0).fetch_add(1)? as u8 + 1)).collect()
}

fn add_a_million(ctx: &Context, _: &[u8]) -> Result<()> {
    let counter = open_with_the_others(ctx)?;
    (0..1_000_000).try_for_each(|_| ctx.atomic::<i64>(&counter, 0).fetch_add(1).map(drop))
}

fn open_with_the_others(ctx: &Context) -> Result<SharedTensor> {
    Barrier::open(ctx, "start")?.wait(ctx, FOREVER)?;
    ctx.open_shared("counter")
}

/// Runs four workers on a counter that starts at 6. Gives their replies, and its last value.
fn race(ctx: &Context, worker: worker::WorkerBuilder) -> Result<(Vec<u8>, i64)> {
    let counter = ctx.share("counter", &ctx.tensor(&[1], &[6i64])?)?;
    let _start = Barrier::create(ctx, "start", 4)?;
    let workers = (0..4).map(|_| worker.spawn()).collect::<Result<Vec<_>>>()?;
    let replies = workers.into_iter().map(worker::Worker::join).collect::<Result<Vec<_>>>()?;
    Ok((replies.concat(), ctx.item(&counter)?))
}

#[test]
fn workers_take_7_to_18_once_each() -> Result<()> {
    let ctx = crate::isolated()?;
    let (mut taken, last) = race(&ctx, ctx.runtime().worker(take_three))?;
    taken.sort_unstable();
    assert_eq!((taken, last), (Vec::from_iter(7..=18), 18));
    Ok(())
}

#[test]
fn four_processes_add_a_million_each() -> Result<()> {
    let ctx = crate::isolated()?;
    assert_eq!(race(&ctx, ctx.runtime().worker(add_a_million))?.1, 4_000_006);
    Ok(())
}
