//! Shared memory and what is built on it, between threads and with processes that die.

use std::time::Duration;

use tenlane::*;

use crate::{PATIENCE, Scratch, assert_fails, die, floats, isolated, values};

test_workers!(add_under_lock, die_holding, produce, check_versions, step_adam);

const NOW: Duration = Duration::ZERO;

fn run_until_killed(ctx: &Context, what: &str) {
    let worker = ctx.runtime().worker(die_holding).args(what).spawn().unwrap();
    assert_fails(worker.join(), ErrorKind::PeerDied, "SIGKILL");
}

fn die_holding(ctx: &Context, what: &[u8]) -> Result<()> {
    let _held: Box<dyn std::any::Any> = match what {
        b"tensor" => Box::new(ctx.open_shared("tensor")?.lock(ctx, NOW)?),
        b"mutex" => Box::new(Mutex::open(ctx, "mutex")?.lock(ctx, NOW)?),
        b"permit" => Box::new(Semaphore::open(ctx, "permit")?.acquire(ctx, NOW)?),
        b"slot" => Box::new(Queue::open(ctx, "queue")?.reserve(ctx, NOW)?),
        b"party" => Box::new(Barrier::open(ctx, "party").and_then(|b| b.join(ctx).map(|()| b))?),
        _ => Box::new(ctx.create_shared("left behind", DType::I16, &[2, 3])?),
    };
    die()
}

#[test]
fn a_name_lasts_as_long_as_its_holders_or_until_unlinked() -> Result<()> {
    let ctx = isolated();
    let x = ctx.share("a/b ä", &floats(&ctx, &[2], &[1.0, 2.0]))?;
    assert_fails(ctx.create_shared("a/b ä", DType::F32, &[2]), ErrorKind::Exists, "a/b");
    let mut created = true;
    let name = SharedName::new("a/b ä").or_open().report_created(&mut created);
    assert_close!(ctx.create_shared(name, DType::F32, &[2])?, x);
    assert!(!created);
    let mut reader = ctx.open_shared(SharedName::new("a/b ä").read_only())?;
    assert_fails(ctx.fill(0, &mut reader), ErrorKind::ReadOnly, "");
    drop((x, reader));
    assert_fails(ctx.open_shared("a/b ä"), ErrorKind::NotFound, "a/b");
    let soon = SharedName::new("a/b ä").wait(Duration::from_millis(5));
    assert_fails(ctx.open_shared(soon), ErrorKind::Timeout, "a/b");

    drop(ctx.create_shared(SharedName::new("kept").persistent(), DType::U8, &[1])?);
    let state = ctx.inspect_shared("kept").map(|info| info.state);
    ctx.unlink_shared("kept")?;
    assert_eq!(state?, SegmentState::Persistent);
    Ok(())
}

#[test]
fn a_name_is_replaced_by_any_kind_and_the_old_handle_lives_on() -> Result<()> {
    let ctx = isolated();
    let old = ctx.share("x", &floats(&ctx, &[1], &[1.0]))?;
    let _mutex = Mutex::create(&ctx, SharedName::new("x").replace())?;
    assert_eq!(ctx.to_vec::<f32>(&old)?, [1.0]);
    drop(old);
    Mutex::open(&ctx, "x")?;
    let both = SharedName::new("x").replace().or_open();
    assert_fails(Mutex::create(&ctx, both), ErrorKind::Argument, "at most one");
    Ok(())
}

#[test]
fn a_shared_bundle_is_read_in_place() -> Result<()> {
    let ctx = isolated();
    let x = floats(&ctx, &[2], &[1.0, 2.0]);
    let _held = ctx.share_bundle("weights", &Bundle::from_tensors(&ctx, &[("x", &x)])?)?;
    assert_eq!(ctx.open_bundle("weights")?.get("x")?.as_slice::<f32>()?, [1.0, 2.0]);
    assert_fails(ctx.open_shared("weights"), ErrorKind::Format, "bundle");
    Ok(())
}

fn check_atomics<T: AtomicValue + From<i8> + PartialEq + std::fmt::Debug>() -> Result<()> {
    let ctx = isolated();
    let x = ctx.create_shared("x", T::DTYPE, &[2])?;
    let (element, n) = (ctx.atomic::<T>(&x, 1), T::from);
    element.store(n(5))?;
    assert_eq!([element.fetch_add(n(-7))?, element.fetch_max(n(3))?], [n(5), n(-2)]);
    assert_eq!([element.fetch_min(n(1))?, element.exchange(n(8))?], [n(3), n(1)]);
    assert_eq!(element.compare_exchange(n(0), n(9))?, Err(n(8)));
    assert_eq!(element.compare_exchange(n(8), n(9))?, Ok(n(8)));
    ctx.atomic_accumulate(&ctx.full(T::DTYPE, &[], 2)?, &x)?;
    assert_eq!((element.load()?, ctx.to_vec(&x)?), (n(11), vec![n(2), n(11)]));

    assert_fails(element.wait(n(11), NOW), ErrorKind::Timeout, "");
    let x = &x;
    let seen = std::thread::scope(|scope| {
        let waiter = scope.spawn(move || Context::new()?.atomic::<T>(x, 1).wait(n(11), PATIENCE));
        element.store(n(12)).and_then(|()| element.wake()).and(waiter.join().unwrap())
    });
    assert_eq!(seen?, n(12));
    assert_fails(ctx.atomic::<T>(x, 2).load(), ErrorKind::Index, "2");
    Ok(())
}

#[test]
fn atomics_work_on_all_four_types() -> Result<()> {
    let ctx = isolated();
    let x = ctx.share("x", &ctx.tensor(&[], &[i64::MAX])?)?;
    assert_eq!(ctx.atomic::<i64>(&x, 0).load()?, i64::MAX);
    assert_fails(ctx.atomic::<i32>(&x, 0).load(), ErrorKind::DType, "i64, not i32");
    check_atomics::<i32>()
        .and(check_atomics::<i64>())
        .and(check_atomics::<f32>())
        .and(check_atomics::<f64>())
}

fn add_under_lock(ctx: &Context, _: &[u8]) -> Result<()> {
    let totals = ctx.open_shared("tensor")?;
    Barrier::open(ctx, "start")?.wait(ctx, PATIENCE)?;
    (0..500).try_for_each(|_| ctx.add_assign(&mut totals.lock(ctx, PATIENCE)?, 1))
}

#[test]
fn a_locked_tensor_loses_no_update() -> Result<()> {
    let ctx = isolated();
    let totals = ctx.create_shared("tensor", DType::I32, &[5000])?;
    let _start = Barrier::create(&ctx, "start", 3)?;
    let workers = [(); 3].map(|()| ctx.runtime().worker(add_under_lock).spawn());
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))?;
    assert_eq!(ctx.to_vec::<i32>(&totals)?, [1500; 5000]);
    Ok(())
}

#[test]
fn the_next_holder_hears_that_the_last_one_died() -> Result<()> {
    let ctx = isolated();
    let (tensor, mutex) =
        (ctx.create_shared("tensor", DType::U8, &[1])?, Mutex::create(&ctx, "mutex")?);
    run_until_killed(&ctx, "tensor");
    run_until_killed(&ctx, "mutex");
    assert!(
        tensor.lock(&ctx, PATIENCE)?.holder_died() && mutex.lock(&ctx, PATIENCE)?.holder_died()
    );
    let guards = (tensor.lock(&ctx, NOW)?, mutex.lock(&ctx, NOW)?);
    assert!(!guards.0.holder_died() && !guards.1.holder_died());
    assert_fails(tensor.lock(&ctx, NOW), ErrorKind::Timeout, "");
    std::thread::spawn(|| drop(guards)).join().unwrap();
    mutex.lock(&ctx, NOW).map(drop)
}

#[test]
fn a_dead_processs_permit_comes_back() -> Result<()> {
    let ctx = isolated();
    let semaphore = Semaphore::create(&ctx, "permit", 1, 2)?;
    run_until_killed(&ctx, "permit");
    let guard = semaphore.acquire(&ctx, PATIENCE)?;
    assert_fails(semaphore.wait(&ctx, NOW), ErrorKind::Timeout, "");
    semaphore.post(&ctx)?;
    assert_fails(semaphore.post(&ctx), ErrorKind::Limit, "2");
    drop(guard);
    semaphore.wait(&ctx, NOW)?;
    assert_eq!(semaphore.available(&ctx)?, 1);
    Ok(())
}

#[test]
fn a_barrier_reports_a_dead_party_until_it_is_reset() -> Result<()> {
    let ctx = isolated();
    let barrier = Barrier::create(&ctx, "party", 2)?;
    run_until_killed(&ctx, "party");
    assert_fails(barrier.wait(&ctx, PATIENCE), ErrorKind::PeerDied, "");
    barrier.reset(&ctx)?;
    let leaders = std::thread::scope(|scope| {
        let other = scope.spawn(|| barrier.wait(&Context::new()?, PATIENCE));
        [barrier.wait(&ctx, PATIENCE), other.join().unwrap()]
    });
    assert!(leaders[0].clone()? != leaders[1].clone()?);
    Ok(())
}

fn queue(ctx: &Context) -> Result<Queue> {
    let fields = [Field::new("from", DType::U8, &[]), Field::new("count", DType::I32, &[2, 500])];
    Queue::create(ctx, "queue", &fields, 3)
}

fn produce(ctx: &Context, id: &[u8]) -> Result<()> {
    let queue = Queue::open(ctx, "queue")?;
    for count in 0..100 {
        let mut slot = queue.reserve(ctx, PATIENCE)?;
        let [mut from, counts] = slot.get_disjoint_mut(["from", "count"])?;
        // These views are still in scope at the commit, which they must not hold up.
        let [mut top, mut bottom] = ctx.chunks(counts, 0)?;
        ctx.fill(id[0], &mut from)
            .and(ctx.fill(count, &mut top))
            .and(ctx.fill(count, &mut bottom))?;
        slot.commit(ctx)?;
    }
    Ok(())
}

#[test]
fn each_producers_messages_arrive_whole_and_in_order() -> Result<()> {
    let ctx = isolated();
    let queue = queue(&ctx)?;
    queue.expect_producers(&ctx, 2)?;
    let workers = [0, 1].map(|id| ctx.runtime().worker(produce).args([id]).spawn());
    let mut next = [0; 2];
    for _ in 0..200 {
        let message = queue.pop(&ctx, PATIENCE)?;
        let from = usize::from(ctx.item::<u8>(&message.get("from")?)?);
        assert_eq!(message.slice::<i32>("count")?, [next[from]; 1000]);
        next[from] += 1;
    }
    assert_fails(queue.pop(&ctx, PATIENCE), ErrorKind::PeerDied, "");
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))
}

#[test]
fn a_producer_stops_waiting_for_expected_consumers_that_have_left() -> Result<()> {
    let ctx = isolated();
    let queue = Queue::create(&ctx, "one", &[], 1)?;
    queue.expect_consumers(&ctx, 1)?;
    queue.reserve(&ctx, PATIENCE)?.commit(&ctx)?;
    Queue::open(&ctx, "one")?.join(&ctx, QueueRole::Consumer)?;
    assert_fails(queue.reserve(&ctx, PATIENCE), ErrorKind::PeerDied, "died or left");
    Ok(())
}

#[test]
fn a_queue_carries_errors_and_forgets_what_was_not_committed() -> Result<()> {
    let ctx = isolated();
    let queue = queue(&ctx)?;
    queue.join(&ctx, QueueRole::Producer)?;
    run_until_killed(&ctx, "slot");
    let mut slot = queue.reserve(&ctx, NOW)?;
    assert_fails(slot.get("form"), ErrorKind::NotFound, r#"["from", "count"]"#);
    assert_fails(slot.get_disjoint_mut(["from", "from"]), ErrorKind::Argument, "twice");
    drop(slot);
    queue.reserve(&ctx, NOW)?.commit_error(&ctx, "no\0sensor")?;
    let counts = queue.counts(&ctx)?;
    assert_eq!([counts.slots, counts.ready, counts.writing, counts.abandoned], [3, 1, 0, 1]);
    assert_fails(queue.pop(&ctx, NOW), ErrorKind::WorkerFailed, "sensor");
    assert_fails(queue.pop(&ctx, NOW), ErrorKind::Timeout, "");
    assert!(Queue::create(&ctx, "deep", &[Field::new("x", DType::U8, &[1; 9])], 1).is_err());
    Ok(())
}

/// Version `n` holds `n` everywhere.
fn policy(ctx: &Context, number: u64) -> Result<Bundle> {
    let x = ctx.full(DType::I64, &[4000], number as i64)?;
    Bundle::from_tensors(ctx, &[("a", &x), ("b", &x)])
}

fn check_versions(ctx: &Context, _: &[u8]) -> Result<()> {
    let (board, mut seen) = (Board::open(ctx, "policy")?, 0);
    while seen < 300 {
        let version = board.newer_than(ctx, seen, PATIENCE)?;
        seen = version.number();
        for (_, x) in version.iter() {
            assert_eq!(x.as_slice::<i64>()?, [seen as i64; 4000]);
        }
    }
    Ok(())
}

#[test]
fn readers_never_see_versions_mixed_and_a_tensor_pins_its_own() -> Result<()> {
    let ctx = isolated();
    let board = Board::create(&ctx, "policy", &policy(&ctx, 1)?, 3, 1)?;
    let first = board.latest(&ctx)?.get("b")?;
    let readers = [(); 2].map(|()| ctx.runtime().worker(check_versions).spawn());
    for number in 2..=300 {
        assert_eq!(board.publish(&ctx, &policy(&ctx, number)?)?, number);
    }
    readers.into_iter().try_for_each(|reader| reader?.join().map(drop))?;
    assert_eq!((board.latest_number(), first.as_slice::<i64>()?), (300, &[1; 4000][..]));
    Ok(())
}

fn step_adam(ctx: &Context, _: &[u8]) -> Result<()> {
    let [weight, first, second, step] =
        ["weight", "m", "v", "step"].map(|name| ctx.open_shared(name));
    let mut state = AdamState::from_parts(first?, second?, step?);
    let (mut weight, gradient) = (weight?.lock(ctx, PATIENCE)?, floats(ctx, &[1], &[1.0]));
    ctx.adam_step(&mut weight, &gradient, &mut state, 0.1, &AdamOptions::new())
}

#[test]
fn workers_share_adams_step_count() -> Result<()> {
    let ctx = isolated();
    let [weight, _m, _v] =
        ["weight", "m", "v"].map(|name| ctx.create_shared(name, DType::F32, &[1]));
    let step = ctx.create_shared("step", DType::I64, &[])?;
    let workers = [(); 2].map(|()| ctx.runtime().worker(step_adam).spawn());
    workers.into_iter().try_for_each(|worker| worker?.join().map(drop))?;
    assert_eq!(values(&ctx, &step), [2.0]);
    assert_close!(weight?, floats(&ctx, &[1], &[-0.2]));
    Ok(())
}

#[test]
fn a_reservation_holds_zeros_unless_its_handle_opts_out() -> Result<()> {
    let ctx = isolated();
    let queue = Queue::create(&ctx, "queue", &[Field::new("x", DType::I32, &[2])], 1)?;
    let hasty = Queue::open(&ctx, SharedName::new("queue").no_zeroing())?;
    queue.reserve(&ctx, NOW)?.slice_mut("x")?.copy_from_slice(&[1, 2]);
    assert_eq!(hasty.reserve(&ctx, NOW)?.slice::<i32>("x")?, [1, 2]);
    assert_eq!(queue.reserve(&ctx, NOW)?.slice::<i32>("x")?, [0, 0]);
    Ok(())
}

#[test]
fn an_error_in_a_queue_comes_with_its_sources() -> Result<()> {
    let ctx = isolated();
    let queue = Queue::create(&ctx, "queue", &[], 2)?;
    let error = BoxError::from(crate::layered("no sample"));
    queue.reserve(&ctx, NOW)?.commit_error(&ctx, &error)?;
    queue.reserve(&ctx, NOW)?.commit_error(&ctx, error)?;
    for _ in 0..2 {
        let whole = "no sample: cannot read: the disk is gone";
        assert_fails(queue.pop(&ctx, NOW), ErrorKind::WorkerFailed, whole);
    }
    Ok(())
}

#[test]
fn what_the_dead_leave_is_listed_and_swept() -> Result<()> {
    // Other runtimes would sweep the default directory, and dropping the worker would sweep too.
    let scratch = Scratch::new();
    let builder = Runtime::builder().isolated(true).shared_directory(&scratch.0);
    let ctx = builder.build()?.context().build()?;
    let _live = Semaphore::create(&ctx, "permit", 1, 7)?;
    let mut worker = ctx.runtime().worker(die_holding).args("segment").spawn()?;
    assert!(worker.wait(PATIENCE));
    worker.kill()?;
    let stale = ctx.inspect_shared("left behind")?;
    assert_eq!((stale.kind, stale.state), (Some(SegmentKind::Tensor), SegmentState::Stale));
    assert_eq!(stale.fields, [Field::new("", DType::I16, &[2, 3])]);
    assert_eq!(stale.namespace, ctx.runtime().namespace());
    assert_eq!(ctx.sweep_shared(Namespaces::Own)?, [stale]);

    let [live] = &ctx.list_shared(Namespaces::Own)?[..] else { panic!("one segment is left") };
    let summary = format!("{} {} {}", live.state, live.kind.unwrap(), live.capacity);
    assert_eq!((summary.as_str(), live.creator), ("live semaphore 7", std::process::id()));
    assert!(builder.build()?.context().build()?.list_shared(Namespaces::All)?.contains(live));
    Ok(())
}
