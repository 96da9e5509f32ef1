//! Problem 4. A worker's thread count, CPUs and seed are its own.

use std::fs;

use tenlane::*;

test_workers!(report, reconfigure, count_started_threads);

/// The CPUs that a thread may run on, as in `0-3,8`.
fn allowed_cpus(thread: impl AsRef<std::path::Path>) -> Result<String> {
    let status = fs::read_to_string(thread.as_ref().join("status"))?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    Ok(list.unwrap().trim().into())
}

fn first_cpu() -> Result<usize> {
    Ok(allowed_cpus("/proc/thread-self")?.split([',', '-']).next().unwrap().parse().unwrap())
}

/// All that a context's settings decide, and the calling thread's CPUs.
fn report(ctx: &Context, _: &[u8]) -> Result<String> {
    let draw = ctx.random_integer(DType::I64, &[3], 0, i64::MAX)?;
    Ok(format!("{} {:?} {} {draw}", ctx.threads(), ctx.cpus(), allowed_cpus("/proc/thread-self")?))
}

fn reconfigure(ctx: &Context, _: &[u8]) -> Result<String> {
    let cpus = [first_cpu()?];
    ctx.set_threads(3).and(ctx.set_cpus(&cpus)).and(ctx.seed(5, 1))?;
    ctx.pin_calling_thread(&cpus)?;
    assert_eq!(calling_thread_cpus(), cpus);
    report(ctx, &[])
}

#[test]
fn workers_change_only_their_own_settings() -> Result<()> {
    let (runtime, cpu) = (Runtime::new()?, first_cpu()?);
    let bystander = || runtime.context().threads(2).seed(5).build();
    let (ctx, undisturbed) = (bystander()?, report(&bystander()?, &[])?);

    let on_a_thread = || reconfigure(&runtime.context().build()?, &[]);
    let expected = std::thread::scope(|scope| scope.spawn(on_a_thread).join().unwrap())?;
    assert!(expected.starts_with(&format!("3 [{cpu}] {cpu} ")), "{expected}");
    let by_itself = runtime.worker(reconfigure).spawn()?;
    let by_its_parent = runtime.worker(report).threads(3).cpus(&[cpu]).seed(5, 1).spawn()?;
    assert_eq!([by_itself.join()?, by_its_parent.join()?], [expected.as_bytes(); 2]);

    assert_eq!(report(&ctx, &[])?, undisturbed);
    assert_ne!(undisturbed.rsplit('[').next(), expected.rsplit('[').next());
    Ok(())
}

#[test]
fn unseeded_workers_draw_different_numbers() -> Result<()> {
    let runtime = Runtime::new()?;
    assert_ne!(runtime.worker(report).spawn()?.join()?, runtime.worker(report).spawn()?.join()?);
    Ok(())
}

#[test]
fn sixteen_threads_with_one_seed_each_draw_what_one_alone_does() -> Result<()> {
    let draw = || report(&Runtime::new()?.context().seed(42).build()?, &[]);
    let draws =
        std::thread::scope(|scope| [(); 16].map(|()| scope.spawn(draw)).map(|t| t.join().unwrap()));
    assert_eq!(draws.to_vec(), vec![Ok(draw()?); 16]);
    Ok(())
}

/// Runs in a process of its own, where no other test starts threads.
fn count_started_threads(ctx: &Context, threads: &[u8]) -> Result<Vec<u8>> {
    let before = fs::read_dir("/proc/self/task")?.count();
    let ctx = ctx.runtime().context().threads(threads[0].into()).build()?;
    let a = ctx.zeros(DType::F32, &[400, 400])?;
    ctx.matmul(&a, &a)?;
    Ok(vec![(fs::read_dir("/proc/self/task")?.count() - before) as u8])
}

#[test]
fn a_context_starts_one_thread_fewer_than_it_uses() -> Result<()> {
    let runtime = Runtime::new()?;
    for threads in [1, 3] {
        assert_eq!(
            runtime.worker(count_started_threads).args([threads]).spawn()?.join()?,
            [threads - 1]
        );
    }
    Ok(())
}
