//! The workloads that start worker processes.

use std::thread;
use std::time::{Duration, Instant};

use tenlane::*;

use crate::workloads::{Numbers, PATIENCE, Workload, World, drain, pick, uniform};

pub const WORKLOADS: [Workload; 3] = [workers, killed_workers, loaders];

pub fn serve() {
    worker::serve(double);
    worker::serve(hold);
    worker::serve(numbers);
}

fn double(ctx: &Context, name: &[u8]) -> Result<()> {
    ctx.multiply_assign(&mut ctx.open_shared(&String::from_utf8_lossy(name))?, 2)
}

fn workers(world: &World, ctx: &Context) -> Result<()> {
    let (name, value) = (world.fresh_name(), pick(ctx, 99)?);
    let x = ctx.share(&name, &ctx.full(DType::I32, &[1000], value)?)?;
    world.runtime.worker(double).args(&name).threads(2).spawn()?.join()?;
    assert_eq!(uniform(ctx, &x)?, 2 * value);
    Ok(())
}

pub fn hold(ctx: &Context, name: &[u8]) -> Result<()> {
    let held = ctx.create_shared(&String::from_utf8_lossy(name), DType::I32, &[1])?;
    ctx.atomic::<i32>(&held, 0).wait(0, FOREVER).map(drop)
}

fn killed_workers(world: &World, ctx: &Context) -> Result<()> {
    let name = world.fresh_name();
    let mut worker = world.runtime.worker(hold).args(&name).spawn()?;
    drop(ctx.open_shared(SharedName::new(&name).wait(PATIENCE))?);
    worker.kill()?;
    // A process that another thread is starting has a copy of every descriptor until its `exec`, so
    // the segment may seem held for that long.
    let start = Instant::now();
    loop {
        ctx.sweep_shared(Namespaces::Own)?;
        match ctx.inspect_shared(&name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            left => assert!(start.elapsed() < PATIENCE, "the sweep left {left:?}"),
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn numbers(_: &Context, _: &[u8]) -> Result<Numbers> {
    Ok(Numbers)
}

fn loaders(world: &World, ctx: &Context) -> Result<()> {
    let builder = world.runtime.loader(1).workers(pick(ctx, 2)?).timeout(PATIENCE);
    drain(ctx, builder.on_processes(numbers, "")?)
}
