//! Whole runs of training. `make oracle-training` runs the ignored tests, and compares what they
//! write with PyTorch, as `tests/reference/training/` describes.
#![cfg(feature = "train")]

mod models;
mod modules;
mod runs;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use runs::{Kind, Run};
use tenlane::{Bundle, Context, DType, Result, Runtime};

const STEPS: usize = 3;

/// A run with dropout, from the generator's seed alone.
fn seeded(runtime: &Runtime, threads: usize, kind: Kind) -> Result<(Context, Run)> {
    let ctx = runtime.context().threads(threads).seed(7).build()?;
    let run = Run::new(&ctx, kind, DType::F32, 0.2)?;
    Ok((ctx, run))
}

fn step_on_random_batch(ctx: &Context, run: &mut Run) -> Result<f64> {
    let (x, labels) = run.random_batch(ctx)?;
    run.step(ctx, &x, &labels)
}

/// Each step's loss, and then the model's final state.
fn bytes_of_run(runtime: &Runtime, threads: usize, kind: Kind) -> Result<Vec<u8>> {
    let (ctx, mut run) = seeded(runtime, threads, kind)?;
    let (initial, mut bytes) = (ctx.to_bytes(&run.model.parameters()[0].view())?, Vec::new());
    for _ in 0..STEPS {
        let loss = step_on_random_batch(&ctx, &mut run)?;
        assert!(loss.is_finite(), "{kind:?}");
        bytes.extend(loss.to_ne_bytes());
    }
    assert!(ctx.to_bytes(&run.model.parameters()[0].view())? != initial, "{kind:?} stood still");
    for (_, tensor) in run.model.state_dict(&ctx)?.iter() {
        bytes.extend(ctx.to_bytes(tensor)?);
    }
    Ok(bytes)
}

#[test]
fn a_run_has_the_same_bytes_on_any_threads_and_beside_other_tapes() -> Result<()> {
    let runtime = &Runtime::new()?;
    for kind in Kind::ALL {
        let alone = bytes_of_run(runtime, 1, kind)?;
        thread::scope(|scope| -> Result<()> {
            let start =
                |threads| (threads, scope.spawn(move || bytes_of_run(runtime, threads, kind)));
            [1, 2, 3].map(start).into_iter().try_for_each(|(threads, run)| {
                assert!(run.join().unwrap()? == alone, "{kind:?} differs on {threads} threads");
                Ok(())
            })
        })?;
    }
    Ok(())
}

struct Counting(AtomicUsize);

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Ordering::SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_warmed_up_step_asks_for_no_memory() -> Result<()> {
    static REQUESTS: Counting = Counting(AtomicUsize::new(0));
    let runtime = Runtime::builder().allocator(&REQUESTS).build()?;
    for (kind, threads) in Kind::ALL.into_iter().flat_map(|kind| [(kind, 1), (kind, 2)]) {
        let (ctx, mut run) = seeded(&runtime, threads, kind)?;
        let requests = (0..STEPS + 2).map(|_| {
            REQUESTS.0.store(0, Ordering::SeqCst);
            step_on_random_batch(&ctx, &mut run)?;
            Ok(REQUESTS.0.load(Ordering::SeqCst))
        });
        let requests: Vec<_> = requests.collect::<Result<_>>()?;
        assert!(requests[0] > 0, "the allocator is not in use");
        assert_eq!(requests[STEPS..], [0, 0], "{kind:?} on {threads} threads: {requests:?}");
    }
    Ok(())
}

/// One of the files that PyTorch's side writes or reads.
fn exchanged(name: &str, part: &str) -> PathBuf {
    let folder = env::var_os("TENLANE_EXCHANGE").expect("`make oracle-training` runs this test");
    PathBuf::from(folder).join(format!("{name}.{part}.safetensors"))
}

#[test]
#[ignore = "needs PyTorch"]
fn train_on_pytorchs_weights_and_batches() -> Result<()> {
    let ctx = &Context::new()?;
    for kind in Kind::ALL {
        for dtype in [DType::F32, DType::F64] {
            let name = &format!("{kind:?}-{dtype}").to_lowercase();
            let mut run = Run::new(ctx, kind, dtype, 0.0)?;
            run.model.load_state_dict(ctx, &ctx.load_bundle(exchanged(name, "theirs"))?)?;
            let inputs = ctx.load_bundle(exchanged(name, "inputs"))?;
            let (x, labels) = (inputs.get("x")?, inputs.get("labels")?);
            let step = |at| run.step(ctx, &ctx.select(&x, 0, at)?, &ctx.select(&labels, 0, at)?);
            let losses: Vec<_> = (0..x.shape()[0]).map(step).collect::<Result<_>>()?;
            let losses = ctx.tensor(&[losses.len()], &losses)?;
            let results = Bundle::from_tensors(ctx, &[("losses", &losses)])?;
            ctx.save_bundle(&results, exchanged(name, "results"))?;
            ctx.save_bundle(&run.model.state_dict(ctx)?, exchanged(name, "ours"))?;
        }
    }
    Ok(())
}
