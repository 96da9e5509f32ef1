//! Safe programs that compile, and try to break the crate: by forgetting, panicking, re-entering,
//! racing and running out of memory. `../refused.rs` has those that must not compile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem::forget;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tenlane::*;

use crate::{assert_fails, isolated};

fn queue(ctx: &Context, slots: usize) -> Result<Queue> {
    Queue::create(ctx, "queue", &Samples(count).fields(), slots)
}

/// Four samples, each filled by the function.
struct Samples(fn(&Context, usize, &mut Slot) -> Result<()>);

impl Dataset for Samples {
    fn count(&self) -> usize {
        4
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("x", DType::I64, &[]), Field::new("spare", DType::F64, &[0])]
    }

    fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        Ok(self.0(ctx, index, sample)?)
    }
}

fn count(_: &Context, index: usize, sample: &mut Slot) -> Result<()> {
    sample.slice_mut("x").map(|x| x[0] = index as i64)
}

fn first(slot: &Slot) -> i64 {
    slot.slice("x").unwrap()[0]
}

#[test]
fn a_slot_stays_its_holders_when_its_queue_is_gone_and_opened_again() -> Result<()> {
    let ctx = isolated();
    let (created, again) = (queue(&ctx, 1)?, Queue::open(&ctx, "queue")?);
    let mut held = created.reserve(&ctx, FOREVER)?;
    forget(ctx.unsqueeze(held.get_mut("x")?, 0)?);
    drop(created);
    assert_eq!(again.counts(&ctx)?.abandoned, 0);
    assert_fails(again.reserve(&ctx, Duration::ZERO), ErrorKind::Timeout, "");
    assert_fails(ctx.open_shared("queue"), ErrorKind::Format, "queue");
    let as_tensor = ctx.create_shared(SharedName::new("queue").or_open(), DType::I64, &[]);
    assert_fails(as_tensor, ErrorKind::Format, "queue");
    count(&ctx, 7, &mut held).and(held.commit(&ctx))?;
    assert_eq!(first(&again.pop(&ctx, FOREVER)?), 7);
    Ok(())
}

#[test]
fn a_held_batch_is_not_written_by_later_epochs() -> Result<()> {
    for workers in [0, 2] {
        let mut loader =
            Runtime::isolated()?.loader(1).workers(workers).on_threads(Samples(count))?;
        let mut held = loader.epoch(0).next().unwrap()?;
        let kept = held.slice_mut::<i64>("x")?;
        kept[0] = -1;
        for epoch in 1..4 {
            let samples = loader.epoch(epoch).map(|batch| first(&batch.unwrap()));
            assert_eq!(Vec::from_iter(samples), [0, 1, 2, 3]);
        }
        drop(loader);
        assert_eq!(kept, [-1]);
    }
    Ok(())
}

#[test]
fn a_panic_whose_value_panics_again_fails_only_its_batch() -> Result<()> {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(Self));
        }
    }
    let explode =
        Samples(|_, index, _| if index == 1 { resume_unwind(Box::new(Bomb)) } else { Ok(()) });
    let mut loader = Runtime::isolated()?.loader(2).on_threads(explode)?;
    let [failed, last] = Vec::from_iter(loader.epoch(0)).try_into().unwrap();
    assert_fails(failed, ErrorKind::WorkerFailed, "panicked");
    last.map(drop)
}

#[test]
fn a_sample_may_reconfigure_its_context_and_run_a_loader() -> Result<()> {
    let nested = Samples(|ctx, index, sample| {
        ctx.set_threads(1 + index % 2).and(ctx.empty_cache())?;
        forget(ctx.unsqueeze(sample.get_mut("x")?, 0)?);
        let mut inner = ctx.runtime().loader(1).on_threads(Samples(count))?;
        ctx.fill(10 * first(&inner.epoch(0).nth(index).unwrap()?), &mut sample.get_mut("x")?)
    });
    let mut loader = Runtime::isolated()?.loader(4).on_threads(nested)?;
    assert_eq!(loader.epoch(0).next().unwrap()?.slice::<i64>("x")?, [0, 10, 20, 30]);
    Ok(())
}

#[test]
fn sizes_that_wrap_around_give_no_overlapping_parts() -> Result<()> {
    let ctx = isolated();
    let (mut x, most) = (ctx.zeros(DType::U8, &[2])?, i64::MAX as usize);
    for sizes in [&[2, usize::MAX, 1][..], &[most, most, 4], &[2, 1 << 63, 1 << 63]] {
        assert_fails(ctx.split(&mut x, sizes, 0), ErrorKind::Shape, "sizes");
    }
    Ok(())
}

#[test]
fn racing_on_shared_indices_and_divisors_stays_in_bounds() -> Result<()> {
    let ctx = isolated();
    let (shared, stop) = (ctx.create_shared("x", DType::I64, &[512])?, AtomicBool::new(false));
    let (table, least) =
        (ctx.full(DType::I64, &[512], 5)?, ctx.full(DType::I64, &[512], i64::MIN)?);
    let scribble = || -> Result<()> {
        let ctx = Context::new()?;
        let mut values = [1, 1 << 40, 1, 0, 1, -1].into_iter().cycle();
        ctx.fill(1, &mut shared.clone())?;
        while !stop.load(Relaxed) {
            ctx.atomic::<i64>(&shared, 500).store(values.next().unwrap())?;
        }
        Ok(())
    };
    let holds = |result: Result<Tensor>, allowed: fn(&i64) -> bool| match result {
        Ok(x) => x.as_slice().is_ok_and(|x| x.iter().all(allowed)),
        Err(error) => matches!(error.kind(), ErrorKind::Index | ErrorKind::Argument),
    };
    let is_position = |position: &i64| (0..512).contains(position);
    let round = || {
        holds(ctx.gather(&table, 0, &shared), |&x| x == 5)
            && holds(ctx.index_select(&table, 0, &shared), |&x| x == 5)
            && holds(ctx.scatter_add(&table, 0, &shared, &table), |&x| x % 5 == 0)
            && holds(ctx.remainder(&least, &shared), |&x| x == 0)
            && holds(ctx.argmax_all(&shared), is_position)
            && holds(ctx.sort(&shared, 0, true).map(|sorted| sorted.1), is_position)
    };
    std::thread::scope(|scope| {
        let scribbler = scope.spawn(scribble);
        let held =
            ctx.atomic::<i64>(&shared, 0).wait(0, FOREVER).is_ok() && (0..500).all(|_| round());
        stop.store(true, Relaxed);
        assert!(held);
        scribbler.join().unwrap()
    })
}

/// An allocator that refuses once it has given so many blocks.
struct Rationed(AtomicUsize);

// SAFETY: it refuses, or forwards to the system's allocator.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: the caller's promise.
            Ok(_) => unsafe { System.alloc(layout) },
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Runs `step` on a fresh `start` with no allocation allowed, then one, and so on until it
/// succeeds. After each failure the step is taken again, and `check` gets what it gave.
fn starve<S, T>(
    start: impl Fn(&Context) -> Result<S>,
    step: impl Fn(&Context, &mut S) -> Result<T>,
    check: impl Fn(&S, T),
) -> Result<()> {
    let allocator = Box::leak(Box::new(Rationed(usize::MAX.into())));
    let runtime = Runtime::builder().isolated(true).allocator(allocator).build()?;
    let ctx = runtime.context().cache_limit(0).build()?;
    for ration in 0.. {
        let mut state = start(&ctx)?;
        allocator.0.store(ration, Relaxed);
        let outcome = step(&ctx, &mut state);
        allocator.0.store(usize::MAX, Relaxed);
        if let Ok(value) = outcome {
            assert!(ration > 0, "the step allocates nothing");
            check(&state, value);
            break;
        }
        assert_fails(outcome.map(drop), ErrorKind::Memory, "");
        let value = step(&ctx, &mut state)?;
        check(&state, value);
    }
    Ok(())
}

#[test]
fn running_out_of_memory_loses_no_message() -> Result<()> {
    let send = |ctx: &Context| {
        let queue = queue(ctx, 1)?;
        let mut slot = queue.reserve(ctx, FOREVER)?;
        count(ctx, 7, &mut slot).and(slot.commit(ctx)).map(|()| queue)
    };
    starve(send, |ctx, queue| queue.pop(ctx, Duration::ZERO), |_, sent| assert_eq!(first(&sent), 7))
}

#[test]
fn running_out_of_memory_loses_no_batch() -> Result<()> {
    let allocator = Box::leak(Box::new(Rationed(usize::MAX.into())));
    let runtime = Runtime::builder().isolated(true).allocator(allocator).build()?;
    for ration in 0..12 {
        let mut loader = runtime.loader(1).on_threads(Samples(count))?;
        let mut epoch = loader.epoch(0);
        allocator.0.store(ration, Relaxed);
        let starved = epoch.next().unwrap();
        allocator.0.store(usize::MAX, Relaxed);
        assert_eq!(
            starved.as_ref().err().map(Error::kind).unwrap_or(ErrorKind::Memory),
            ErrorKind::Memory
        );
        assert!(ration > 0 || starved.is_err());
        let batches = starved.into_iter().chain(epoch.map(Result::unwrap));
        assert_eq!(Vec::from_iter(batches.map(|batch| first(&batch))), [0, 1, 2, 3], "{ration}");
    }
    let mut loader = runtime.loader(1).on_threads(Samples(count))?;
    allocator.0.store(0, Relaxed);
    assert_eq!(loader.epoch(0).map(|batch| batch.unwrap_err()).take(9).count(), 2);
    Ok(())
}

#[test]
fn running_out_of_memory_leaves_no_bundle_half_changed_or_half_shared() -> Result<()> {
    let x = isolated().tensor(&[1], &[7])?;
    let is_whole = |bundle: &Bundle| assert!(bundle.contains("x") && bundle.iter().count() == 1);
    starve(Bundle::new, |ctx, bundle| bundle.add(ctx, "x", &x), |bundle, ()| is_whole(bundle))?;
    let share = |ctx: &Context, bundle: &mut Bundle| {
        let shared = ctx.share_bundle(SharedName::new("kept").persistent(), bundle);
        // A name is left only by a call that succeeds.
        assert_eq!(ctx.unlink_shared("kept").is_ok(), shared.is_ok());
        shared
    };
    starve(|ctx| Bundle::from_tensors(ctx, &[("x", &x)]), share, |_, shared| is_whole(&shared))
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_come_from_broadcast_and_empty_views_too() -> Result<()> {
    let ctx = isolated();
    let repeated = ctx.broadcast(ctx.tensor(&[2], &[1, 2])?, &[2, 2])?;
    assert_eq!(repeated.as_array::<i32>()?, ndarray::array![[1, 2], [1, 2]].into_dyn());
    for shape in [[2, 0, 3], [0, 2, 3], [3, 2, 0]] {
        let mut empty = ctx.zeros(DType::I32, &shape)?;
        assert_eq!(empty.as_array::<i32>()?.shape(), shape);
        assert_eq!(empty.as_array_mut::<i32>()?.shape(), shape);
    }
    Ok(())
}

#[test]
fn neither_kind_of_bundle_opens_as_the_other() -> Result<()> {
    let ctx = isolated();
    let source = Bundle::from_tensors(&ctx, &[("x", &ctx.tensor(&[2], &[1, 2])?)])?;
    let frozen = ctx.share_bundle("frozen", &source)?;
    let _writable = WritableBundle::from_bundle(&ctx, "writable", &frozen)?;
    let (is_frozen, is_writable) = ("kind bundle", "kind writable-bundle");
    let name = SharedName::new("writable");
    assert_fails(ctx.open_bundle(name.clone().read_only()), ErrorKind::Format, is_writable);
    assert_fails(ctx.share_bundle(name.or_open(), &source), ErrorKind::Format, is_writable);
    assert_fails(WritableBundle::open(&ctx, "frozen"), ErrorKind::Format, is_frozen);
    let name = SharedName::new("frozen");
    let opened = WritableBundle::from_bundle(&ctx, name.clone().or_open(), &source);
    assert_fails(opened, ErrorKind::Format, is_frozen);

    let x = frozen.get("x")?;
    let slice = x.as_slice::<i32>()?;
    ctx.fill(0, &mut WritableBundle::from_bundle(&ctx, name.replace(), &frozen)?.get("x")?)?;
    assert_eq!(slice, [1, 2]);
    Ok(())
}

#[test]
fn a_writable_bundle_gives_no_slice_even_if_it_is_opened_for_reading() -> Result<()> {
    let ctx = isolated();
    let writable = WritableBundle::create(&ctx, "b", &[Field::new("x", DType::I32, &[2])])?;
    let reader = WritableBundle::open(&ctx, SharedName::new("b").read_only())?;
    let mut x = reader.get("x")?;
    assert_fails(ctx.fill(1, &mut x), ErrorKind::ReadOnly, "read-only");
    assert_fails(x.view().as_slice::<i32>(), ErrorKind::Argument, "others may write");
    assert_fails(ctx.value(&x).as_slice::<i32>(), ErrorKind::Argument, "others may write");

    let copies = [Bundle::from_tensors(&ctx, &[("x", &x)])?, reader.snapshot(&ctx)?];
    ctx.fill(7, &mut writable.get("x")?)?;
    assert_eq!(ctx.to_vec::<i32>(&x)?, [7, 7]);
    for copy in copies {
        assert_eq!(copy.get("x")?.as_slice::<i32>()?, [0, 0]);
    }
    Ok(())
}
