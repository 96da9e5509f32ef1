//! Loaders of samples that vary in length, with an order of the user's, and of streams.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenlane::*;

use crate::loader::each_way;
use crate::{PATIENCE, assert_fails, die, isolated, values};

test_workers!(ramps, numbers);

/// Sample `i` counts from 1 to `i`.
struct Ramps;

fn ramps(_: &Context, _: &[u8]) -> Result<Ramps> {
    Ok(Ramps)
}

impl Dataset for Ramps {
    fn count(&self) -> usize {
        5
    }

    fn fields(&self) -> Vec<Field> {
        vec![
            Field::padded("padded", DType::I32, &[], -1.0),
            Field::packed("packed", DType::F32, &[2]),
            Field::new("noise", DType::F32, &[]),
        ]
    }

    fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        assert_eq!(sample.get("packed")?.shape(), [0, 2]);
        sample.set_length(ctx, "padded", index)?;
        sample.slice_mut("padded")?.iter_mut().zip(1..).for_each(|(place, n)| *place = n);
        sample.set_length(ctx, "packed", index)?;
        ctx.fill(index, &mut sample.get_mut("packed")?)?;
        // A second length would free what the first's tensor views.
        assert_fails(sample.set_length(ctx, "padded", 9), ErrorKind::Argument, "already has");
        assert_fails(sample.set_length(ctx, "noise", 1), ErrorKind::Argument, "neither");
        Ok(ctx.random_normal_into(0.0, 1.0, &mut sample.get_mut("noise")?)?)
    }
}

#[test]
fn a_loader_pads_and_packs_samples_of_varying_length() -> Result<()> {
    let ctx = isolated();
    each_way(&ctx, ctx.runtime().loader(3), ramps, "", |mut loader| {
        let mut batches = loader.epoch(0).collect::<Result<Vec<_>>>()?;
        drop(loader);
        assert_eq!(batches[0].get("padded")?.shape(), [3, 2]);
        assert_eq!(batches[0].slice::<i32>("padded")?, [-1, -1, 1, -1, 1, 2]);
        assert_eq!(batches[0].lengths("padded")?, [0, 1, 2]);
        assert_eq!(values(&ctx, &batches[0].get("packed")?), [1., 1., 2., 2., 2., 2.]);
        assert_eq!(batches[1].get("packed")?.shape(), [7, 2]);
        assert_eq!(batches[1].offsets("packed")?, [0, 3, 7]);
        assert_fails(batches[1].lengths("noise"), ErrorKind::Argument, "neither");
        assert_fails(batches[1].offsets("other"), ErrorKind::NotFound, "other");
        let lengthened = batches[1].set_length(&ctx, "padded", 9);
        assert_fails(lengthened, ErrorKind::Argument, "only a sample");
        Ok(())
    })?;
    assert_fails(Queue::create(&ctx, "q", &Ramps.fields(), 1), ErrorKind::Shape, "negative");
    let _named = ctx.runtime().loader(1).workers(1).replacements(1).on_processes(ramps, "")?;
    assert_eq!(ctx.list_shared(Namespaces::Own)?[0].fields[1], Ramps.fields()[1]);
    Ok(())
}

fn indices(batches: Epoch) -> Result<Vec<Vec<usize>>> {
    batches.map(|batch| Ok(batch?.indices().to_vec())).collect()
}

#[test]
fn a_loader_takes_each_epochs_order_from_the_user() -> Result<()> {
    let ctx = isolated();
    let builder = ctx.runtime().loader(3).order(|_, epoch| match epoch {
        0 => Ok(Order::samples([4, 4, 0, 4])),
        1 => Ok(Order::batches([vec![1], vec![0, 2, 3], vec![4, 4]])),
        2 => Ok(Order::samples([usize::MAX])),
        3 => Err("no weights".into()),
        _ => resume_unwind(Box::new("lost")),
    });
    each_way(&ctx, builder, ramps, "", |mut loader| {
        assert_eq!(loader.batch_count(), 0);
        let first = loader.epoch(0).next().unwrap()?;
        assert_ne!(first.slice::<f32>("noise")?[0], first.slice::<f32>("noise")?[1]);
        assert_eq!(indices(loader.epoch(0))?, [vec![4, 4, 0], vec![4]]);
        assert_eq!(indices(loader.epoch_from(1, 1))?, [vec![0, 2, 3], vec![4, 4]]);
        assert_eq!(loader.batch_count(), 3);
        for (epoch, kind, words) in [
            (2, ErrorKind::Index, "out of range"),
            (3, ErrorKind::WorkerFailed, "the order of epoch 3 failed: no weights"),
            (4, ErrorKind::WorkerFailed, "panicked: lost"),
        ] {
            loader.epoch(1).next().unwrap()?;
            let mut items: Vec<_> = loader.epoch(epoch).collect();
            assert_eq!(items.len(), 1, "nothing of the old epoch follows");
            assert_fails(items.remove(0), kind, words);
        }
        Ok(())
    })
}

/// The numbers below 11, dealt out to the shards. The text says what goes wrong at number 4.
struct Numbers {
    fault: String,
    reads: AtomicUsize,
}

fn numbers(ctx: &Context, fault: &[u8]) -> Result<Streamed<Numbers>> {
    if fault == b"workers cannot start" && ctx.threads() == 2 {
        return Err(Error::new(ErrorKind::NotFound, "no disk here"));
    }
    Ok(Streamed(Numbers { fault: String::from_utf8_lossy(fault).into(), reads: 0.into() }))
}

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        resume_unwind(Box::new("in a destructor"));
    }
}

impl IterableDataset for Numbers {
    type Item = usize;

    fn shards(&self) -> usize {
        2
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("number", DType::I64, &[]), Field::new("reads", DType::I64, &[])]
    }

    fn open(&self, _: &Context, shard: &mut Shard) -> Result<Items<'_, usize>, BoxError> {
        shard.skipped = if self.fault == "seeks" { shard.unneeded } else { 0 };
        let guard = (self.fault == "drop").then(|| PanicsOnDrop);
        let own = (shard.index..11).step_by(shard.count).skip(shard.skipped);
        Ok(Box::new(own.map(move |number| {
            let _ = &guard;
            self.reads.fetch_add(1, Ordering::Relaxed);
            match (number, self.fault.as_str()) {
                (4, "error") => Err("bad line".into()),
                (4, "panic") => resume_unwind(Box::new("bad line")),
                _ => Ok(number),
            }
        })))
    }

    fn load(&self, ctx: &Context, number: usize, sample: &mut Slot) -> Result<(), BoxError> {
        if (number, self.fault.as_str()) == (4, "die once")
            && ctx.atomic::<i32>(&ctx.open_shared("deaths")?, 0).fetch_add(1)? == 0
        {
            die();
        }
        sample.slice_mut("reads")?[0] = self.reads.load(Ordering::Relaxed) as i64;
        Ok(ctx.fill(number, &mut sample.get_mut("number")?)?)
    }
}

fn all_numbers() -> Vec<Vec<usize>> {
    vec![vec![0, 2], vec![1, 3], vec![4, 6], vec![5, 7], vec![8, 10], vec![9]]
}

#[test]
fn a_loader_reads_a_stream_in_turns_and_resumes_it() -> Result<()> {
    let ctx = isolated();
    for fault in ["", "seeks", "drop"] {
        each_way(&ctx, ctx.runtime().loader(2), numbers, fault, |mut loader| {
            assert_eq!(indices(loader.epoch(0))?, all_numbers());
            let mut batches = loader.epoch(1);
            assert_eq!(batches.nth(2).unwrap()?.slice::<i64>("number")?, [4, 6]);
            let saved = batches.position()?;
            batches.next().unwrap()?;
            loader.seek(&saved)?;
            assert_eq!(indices(loader.resume_epoch(1))?, all_numbers()[3..]);
            assert_eq!(loader.batch_count(), 0);
            Ok(())
        })?;
    }
    for (fault, reads) in [("", [5, 6]), ("seeks", [1, 2])] {
        let mut loader = ctx.runtime().loader(2).on_processes(numbers, fault)?;
        assert_eq!(loader.epoch_from(0, 4).next().unwrap()?.slice::<i64>("reads")?, reads);
    }
    let mut second = ctx.runtime().loader(2).shard(1, 2).on_processes(numbers, "")?;
    assert_eq!(indices(second.epoch(0))?, [vec![1, 5], vec![3, 7], vec![9]]);
    Ok(())
}

#[test]
fn a_loader_ends_only_the_shard_whose_iterator_fails() -> Result<()> {
    let ctx = isolated();
    for fault in ["error", "panic"] {
        each_way(&ctx, ctx.runtime().loader(2), numbers, fault, |mut loader| {
            let mut items: Vec<_> =
                loader.epoch(0).map(|batch| Ok(batch?.indices().to_vec())).collect();
            assert_fails(items.remove(2), ErrorKind::WorkerFailed, "bad line");
            assert_eq!(
                items.into_iter().collect::<Result<Vec<_>>>()?.concat(),
                [0, 2, 1, 3, 5, 7, 9]
            );
            Ok(())
        })?;
    }
    let builder = ctx.runtime().loader(2).workers(1).worker_threads(2).timeout(PATIENCE);
    let mut loader = builder.on_processes(numbers, "workers cannot start")?;
    let items: Vec<_> = loader.epoch(0).collect();
    assert_eq!(items.len(), 2);
    items.into_iter().for_each(|item| assert_fails(item, ErrorKind::WorkerFailed, "no disk here"));
    Ok(())
}

#[test]
fn a_loader_loses_no_item_of_a_stream_whose_worker_is_killed() -> Result<()> {
    for (workers, replacements) in [(2, 0), (1, 1)] {
        let ctx = isolated();
        let deaths = ctx.create_shared("deaths", DType::I32, &[])?;
        let builder = ctx.runtime().loader(2).workers(workers).replacements(replacements);
        let mut loader = builder.timeout(PATIENCE).on_processes(numbers, "die once")?;
        assert_eq!(indices(loader.epoch(0))?, all_numbers());
        assert_eq!(ctx.to_vec::<i32>(&deaths)?, [2]);
    }
    Ok(())
}
