//! The loader, with no workers, with threads and with processes.

use tenlane::*;

use crate::{PATIENCE, assert_ends, assert_fails, die, isolated, layered};

test_workers!(tickets, noise, ragged, abandon_loader);

/// Three samples, each the next value of a shared counter.
struct Tickets(SharedTensor);

fn tickets(ctx: &Context, _: &[u8]) -> Result<Tickets> {
    ctx.open_shared("counter").map(Tickets)
}

impl Dataset for Tickets {
    fn count(&self) -> usize {
        3
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("ticket", DType::I64, &[])]
    }

    fn load(&self, ctx: &Context, _: u64, _: usize, sample: &mut Slot) -> Result<(), BoxError> {
        sample.slice_mut("ticket")?[0] = ctx.atomic::<i64>(&self.0, 0).fetch_add(1)? + 1;
        Ok(())
    }
}

/// Every way to run a dataset: no workers, two threads and two processes.
pub fn each_way<D: Loadable>(
    ctx: &Context,
    builder: LoaderBuilder,
    constructor: impl Fn(&Context, &[u8]) -> Result<D> + Copy + 'static,
    args: &str,
    mut check: impl FnMut(Loader) -> Result<()>,
) -> Result<()> {
    let builder = builder.timeout(PATIENCE);
    check(builder.on_processes(constructor, args)?)?;
    let builder = builder.workers(2);
    check(builder.on_threads(constructor(ctx, args.as_bytes())?)?)?;
    check(builder.on_processes(constructor, args)?)
}

#[test]
fn three_samples_over_four_epochs_take_7_to_18_once_each() -> Result<()> {
    let ctx = isolated();
    let counter = ctx.share("counter", &ctx.tensor(&[], &[6i64])?)?;
    each_way(&ctx, ctx.runtime().loader(1), tickets, "", |mut loader| {
        let mut taken = Vec::new();
        for epoch in 0..4 {
            for batch in loader.epoch(epoch) {
                taken.extend_from_slice(batch?.slice::<i64>("ticket")?);
            }
        }
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter(7..=18));
        assert_eq!(ctx.atomic::<i64>(&counter, 0).exchange(6)?, 18);
        Ok(())
    })?;
    assert_eq!(ctx.list_shared(Namespaces::Own)?.len(), 1);
    Ok(())
}

#[test]
fn a_pointer_to_a_dataset_is_one_too() -> Result<()> {
    let ctx = isolated();
    let _counter = ctx.share("counter", &ctx.tensor(&[], &[6i64])?)?;
    let shared = std::sync::Arc::new(tickets(&ctx, &[])?);
    let chosen: Box<dyn Dataset> = Box::new(shared.clone());
    let batch = ctx.runtime().loader(3).on_threads(chosen)?.epoch(0).next().unwrap()?;
    assert_eq!(batch.slice::<i64>("ticket")?, [7, 8, 9]);
    Ok(())
}

#[test]
fn a_count_of_zero_is_refused() {
    let ctx = isolated();
    let plain = || ctx.runtime().loader(1);
    for (builder, name) in [
        (plain().prefetch(0), "prefetch"),
        (plain().held(0), "held"),
        (plain().attempts(0), "attempts"),
        (plain().shard(0, 0), "world_size"),
    ] {
        assert_fails(builder.on_threads(Noise(String::new())), ErrorKind::Argument, name);
    }
}

/// Ten samples of random numbers. The text says what goes wrong in sample 5.
struct Noise(String);

fn noise(ctx: &Context, fault: &[u8]) -> Result<Noise> {
    if fault == b"workers cannot start" && ctx.threads() == 2 {
        return Err(Error::new(ErrorKind::NotFound, "no disk here"));
    }
    Ok(Noise(String::from_utf8_lossy(fault).into()))
}

impl Dataset for Noise {
    fn count(&self) -> usize {
        10
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("noise", DType::F32, &[3]), Field::new("facts", DType::I64, &[3])]
    }

    fn load(
        &self,
        ctx: &Context,
        epoch: u64,
        index: usize,
        sample: &mut Slot,
    ) -> Result<(), BoxError> {
        match (index, self.0.as_str()) {
            (5, "error") => return Err(format!("bad\0pixel {}", "é".repeat(400)).into()),
            (5, "panic") => std::panic::resume_unwind(Box::new(String::from("bad pixel"))),
            (5, "chain") => return Err(layered("cannot decode").into()),
            (5, "long chain") => return Err(layered(&"long ".repeat(200)).into()),
            (5, "die") => die(),
            (5, "die once")
                if ctx.atomic::<i32>(&ctx.open_shared("deaths")?, 0).fetch_add(1)? == 0 =>
            {
                die()
            }
            (_, "bound") => assert!(ctx.cpus().len() == 1 && ctx.cpus() == allowed_cpus()),
            _ => {}
        }
        sample.slice_mut("facts")?.copy_from_slice(&[
            index as i64,
            epoch as i64,
            ctx.threads() as i64,
        ]);
        Ok(ctx.random_normal_into(0.0, 1.0, &mut sample.get_mut("noise")?)?)
    }
}

/// The indices of each batch.
fn indices(loader: &mut Loader, epoch: u64) -> Vec<Result<Vec<usize>>> {
    loader.epoch(epoch).map(|batch| Ok(batch?.indices().to_vec())).collect()
}

#[test]
fn batches_are_the_same_bits_for_any_workers() -> Result<()> {
    let (ctx, mut runs) = (isolated(), Vec::new());
    let builder = ctx.runtime().loader(4).shuffle(true).seed(3).worker_threads(2);
    each_way(&ctx, builder, noise, "", |mut loader| {
        loader.epoch(0).next().unwrap()?;
        let (mut order, mut bytes) = (Vec::new(), Vec::new());
        for batch in loader.epoch(7) {
            let batch = batch?;
            let facts = batch.indices().iter().flat_map(|&index| [index as i64, 7, 2]);
            assert_eq!(batch.slice::<i64>("facts")?, Vec::from_iter(facts));
            order.extend_from_slice(batch.indices());
            bytes.extend(ctx.to_bytes(&batch.get("noise")?)?);
        }
        assert!(
            !order.is_sorted() && order.iter().sum::<usize>() == 45 && loader.batch_count() == 3
        );
        runs.push((order, bytes));
        Ok(())
    })?;
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
    Ok(())
}

#[test]
fn shards_and_the_last_batch_follow_the_options() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let batches = |builder: LoaderBuilder| -> Result<Vec<_>> {
        indices(&mut builder.on_threads(Noise(String::new()))?, 0).into_iter().collect()
    };
    let shard = runtime.loader(2).shard(1, 3);
    assert_eq!(batches(shard.clone())?, [vec![1, 4], vec![7]]);
    assert_eq!(batches(shard.clone().drop_last(true))?, [vec![1, 4]]);
    assert_eq!(batches(shard.pad_shards(true))?, [vec![1, 4], vec![7, 0]]);
    Ok(())
}

#[test]
fn an_error_or_a_panic_fails_its_batch_with_the_message_and_index() -> Result<()> {
    let ctx = isolated();
    for (fault, words) in [
        ("error", "pixel ééé"),
        ("panic", "panicked: bad pixel"),
        ("chain", "cannot decode: cannot read: the disk is gone"),
        ("long chain", "long : cannot read: the disk is gone"),
    ] {
        each_way(&ctx, ctx.runtime().loader(4), noise, fault, |mut loader| {
            let [first, failed, last] = indices(&mut loader, 0).try_into().unwrap();
            assert_fails(failed.clone(), ErrorKind::WorkerFailed, words);
            assert_fails(failed, ErrorKind::WorkerFailed, "sample 5");
            assert_eq!([first?, last?], [vec![0, 1, 2, 3], vec![8, 9]]);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_constructor_that_fails_in_the_workers_says_why() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let builder = runtime.loader(4).workers(2).worker_threads(2);
    let mut loader = builder.on_processes(noise, "workers cannot start")?;
    assert_fails(loader.epoch(0).next().unwrap(), ErrorKind::WorkerFailed, "no disk here");
    Ok(())
}

#[test]
fn a_constructors_error_comes_with_its_sources() -> Result<()> {
    fn broken(_: &Context, _: &[u8]) -> Result<Noise, BoxError> {
        Err(layered("cannot list").into())
    }
    let loader = Runtime::isolated()?.loader(4).on_processes(broken, "");
    assert_fails(loader, ErrorKind::WorkerFailed, "cannot list: cannot read: the disk is gone");
    Ok(())
}

#[test]
fn a_killed_workers_batch_goes_to_another() -> Result<()> {
    let ctx = isolated();
    let deaths = ctx.create_shared("deaths", DType::I32, &[])?;
    let mut loader =
        ctx.runtime().loader(2).workers(2).timeout(PATIENCE).on_processes(noise, "die once")?;
    let batches = indices(&mut loader, 0).into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!((batches.concat(), ctx.item::<i32>(&deaths)?), (Vec::from_iter(0..10), 2));
    Ok(())
}

#[test]
fn the_loss_of_every_worker_ends_the_epoch_and_leaves_nothing() -> Result<()> {
    let ctx = isolated();
    let mut loader =
        ctx.runtime().loader(5).workers(2).timeout(PATIENCE).on_processes(noise, "die")?;
    assert_fails(indices(&mut loader, 0).pop().unwrap(), ErrorKind::PeerDied, "");
    drop(loader);
    assert_eq!(ctx.list_shared(Namespaces::Own)?, []);
    Ok(())
}

#[test]
fn dead_workers_are_replaced_while_replacements_last() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let builder = runtime.loader(4).workers(1).attempts(2).replacements(3).timeout(PATIENCE);
    let mut loader = builder.on_processes(noise, "die")?;
    let [first, failed, last] = indices(&mut loader, 0).try_into().unwrap();
    assert_fails(failed, ErrorKind::WorkerFailed, "sample 5");
    assert_eq!([first?, last?], [vec![0, 1, 2, 3], vec![8, 9]]);
    // The last two workers die here, but may have loaded the last batch first.
    assert!(indices(&mut loader, 1)[1].is_err());
    assert_fails(indices(&mut loader, 2).remove(0), ErrorKind::PeerDied, "");
    Ok(())
}

#[test]
fn holding_too_many_batches_is_an_error_and_not_a_hang() -> Result<()> {
    let mut loader =
        Runtime::isolated()?.loader(1).workers(1).held(3).on_threads(Noise(String::new()))?;
    let mut batches: Vec<_> = loader.epoch(0).collect();
    assert_fails(batches.pop().unwrap(), ErrorKind::Limit, "3");
    drop(loader);
    assert_eq!(batches.pop().unwrap()?.slice::<i64>("facts")?, [2, 0, 1]);
    Ok(())
}

#[test]
fn a_sample_that_keeps_killing_workers_fails_only_its_batch() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let mut loader = runtime.loader(4).workers(3).attempts(2).on_processes(noise, "die")?;
    let [first, failed, last] = indices(&mut loader, 0).try_into().unwrap();
    assert_fails(failed, ErrorKind::WorkerFailed, "sample 5");
    assert_eq!([first?, last?], [vec![0, 1, 2, 3], vec![8, 9]]);
    Ok(())
}

fn abandon_loader(ctx: &Context, _: &[u8]) -> Result<String> {
    let loader = ctx.runtime().loader(1).workers(1).on_processes(noise, "")?;
    Ok(std::mem::ManuallyDrop::new(loader).process_ids()[0].to_string())
}

#[test]
fn workers_end_when_the_consumer_is_gone() -> Result<()> {
    let ctx = isolated();
    let orphan = ctx.runtime().worker(abandon_loader).spawn()?.join()?;
    assert_ends(&String::from_utf8(orphan).unwrap());
    assert_eq!(ctx.list_shared(Namespaces::Own)?, []);
    Ok(())
}

/// Sample `index` writes ones to the first `6 - index` of its six tokens.
struct Ragged;

fn ragged(_: &Context, _: &[u8]) -> Result<Ragged> {
    Ok(Ragged)
}

impl Dataset for Ragged {
    fn count(&self) -> usize {
        7
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("tokens", DType::I32, &[6])]
    }

    fn load(&self, _: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        sample.slice_mut("tokens")?[..6 - index].fill(1);
        Ok(())
    }
}

#[test]
fn what_a_sample_leaves_unwritten_is_zero_unless_the_user_opts_out() -> Result<()> {
    let ctx = isolated();
    for no_zeroing in [false, true] {
        each_way(
            &ctx,
            ctx.runtime().loader(1).no_zeroing(no_zeroing),
            ragged,
            "",
            |mut loader| {
                let sums =
                    loader.epoch(0).map(|batch| Ok(batch?.slice::<i32>("tokens")?.iter().sum()));
                let sums = sums.collect::<Result<Vec<i32>>>()?;
                assert_eq!(sums != [6, 5, 4, 3, 2, 1, 0], no_zeroing, "{sums:?}");
                Ok(())
            },
        )?;
    }
    Ok(())
}

/// The CPUs that the calling thread may run on.
fn allowed_cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, and the calls get its size and numbers within it.
    unsafe {
        let mut set = std::mem::zeroed::<libc::cpu_set_t>();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..8 * size_of_val(&set)).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

#[test]
fn workers_are_bound_to_their_cpus_and_the_consumer_is_not() -> Result<()> {
    let (runtime, before) = (Runtime::isolated()?, allowed_cpus());
    let builder = runtime.loader(1).workers(2).worker_cpus(&[&before[..1]]);
    for loader in [builder.on_threads(Noise("bound".into())), builder.on_processes(noise, "bound")]
    {
        assert_eq!(indices(&mut loader?, 0).into_iter().collect::<Result<Vec<_>>>()?.len(), 10);
    }
    assert_eq!(allowed_cpus(), before);
    Ok(())
}

/// Each sample says whether its thread has an alternate signal stack.
struct SignalStacks;

impl Dataset for SignalStacks {
    fn count(&self) -> usize {
        2
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("has_one", DType::I64, &[])]
    }

    fn load(&self, _: &Context, _: u64, _: usize, sample: &mut Slot) -> Result<(), BoxError> {
        let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: the call only fills in the struct.
        assert_eq!(unsafe { libc::sigaltstack(std::ptr::null(), &mut stack) }, 0);
        sample.slice_mut("has_one")?[0] = i64::from(stack.ss_size != 0);
        Ok(())
    }
}

/// `std::thread` gives each thread a signal stack, and records it under a process-wide lock. A child
/// that was forked while another thread held that lock would wait for its workers for ever.
#[test]
fn worker_threads_start_without_the_standard_librarys_lock() -> Result<()> {
    let ctx = isolated();
    let mut loader =
        ctx.runtime().loader(2).workers(1).timeout(PATIENCE).on_threads(SignalStacks)?;
    assert_eq!(loader.epoch(0).next().unwrap()?.slice::<i64>("has_one")?, [0, 0]);
    Ok(())
}

#[test]
fn a_new_loader_goes_on_from_a_saved_position() -> Result<()> {
    let ctx = isolated();
    let builder = ctx.runtime().loader(3).shuffle(true).seed(8);
    let draws = |batch: Result<Batch>| ctx.to_vec::<f32>(&batch?.get("noise")?);
    let mut unbroken = builder.on_threads(Noise(String::new()))?;
    let mut batches = unbroken.epoch(1);
    batches.next().unwrap()?;
    let saved = batches.position()?;
    let mut expected = batches.map(draws).collect::<Result<Vec<_>>>()?;
    assert_eq!(unbroken.epoch_from(1, 1).map(draws).collect::<Result<Vec<_>>>()?, expected);
    expected.extend(unbroken.epoch(2).map(draws).collect::<Result<Vec<_>>>()?);
    assert_eq!((saved.epoch(), saved.batch(), expected.len()), (1, 1, 7));

    each_way(&ctx, builder.clone(), noise, "", |mut loader| {
        assert_eq!(loader.resume_epoch(0).count(), 4);
        loader.seek(&LoaderPosition::from_raw(saved.to_raw()))?;
        assert_eq!(loader.position()?, saved);
        let mut resumed = Vec::new();
        for epoch in saved.epoch()..3 {
            resumed.extend(loader.resume_epoch(epoch).map(draws).collect::<Result<Vec<_>>>()?);
        }
        assert_eq!(resumed, expected);
        Ok(())
    })?;
    assert_fails(unbroken.epoch_from(0, 5).next().unwrap(), ErrorKind::Index, "past the end");
    let mut other = builder.seed(9).on_threads(Noise(String::new()))?;
    assert_fails(other.seek(&saved), ErrorKind::Argument, "seed is 8");
    Ok(())
}
