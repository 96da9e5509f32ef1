//! Tenlane as a contestant, through the safe crate. `server.py` describes the protocol.
#![forbid(unsafe_code)]

mod decoders;
mod graph;
mod many;
mod onnx;
mod processes;
mod training;
mod work;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, bail};
use bench_protocol::Request;
use tenlane::{Context, DType, Runtime, Tensor, TensorRef, worker};
use work::Work;

fn main() -> Result<()> {
    worker::serve(many::take_part);
    worker::serve(processes::be_second_rank);
    worker::serve(processes::echo);
    worker::serve(processes::open_images);
    worker::serve(rust_example::graph::serve_memory);
    worker::serve(rust_example::graph::train);

    let request = Request::from_arguments()?;
    let ctx = &Runtime::isolated()?.context().threads(request.threads).seed(1).build()?;
    if request.kind.starts_with("train-") {
        return training::serve(ctx, &request);
    }
    if request.variant.starts_with("model") {
        return onnx::serve(ctx, &request);
    }
    let inputs = ctx.load_bundle(request.file("inputs"))?;
    let weights = ctx.load_bundle(request.file("weights"))?;
    let elements = |y: &TensorRef| Ok(ctx.to_vec(y)?);
    match request.kind.as_str() {
        "graph-step" => graph::serve(ctx, &request),
        "loader" => processes::loader(ctx, &request),
        "queue" => processes::queue(ctx, &request, &inputs.get("x")?),
        "all-reduce" => processes::all_reduce(ctx, &request, &inputs.get("x")?),
        "queue-many" => many::serve(ctx, &request, &inputs),
        "gpt2" => decoders::gpt2(ctx, &request, &inputs, &weights),
        "smollm2" => decoders::llama(ctx, &request, &inputs),
        "shared-copy" => {
            let x = inputs.get("x")?;
            request.serve(|| Ok(ctx.share("copy", &x)?), |y| elements(&y))
        }
        "index-copy" | "index-add" => {
            let table = std::cell::RefCell::new(ctx.contiguous(&inputs.get("x")?)?);
            let (indices, rows) = (inputs.get("indices")?, inputs.get("y")?);
            let adds = request.kind == "index-add";
            let write = if adds { Context::index_add_assign } else { Context::index_copy_assign };
            let update = || Ok(write(ctx, &mut table.borrow_mut(), 0, &indices, &rows)?);
            request.serve(update, |()| elements(&table.borrow()))
        }
        "random" => {
            let y = std::cell::RefCell::new(ctx.zeros(DType::F32, &request.settings)?);
            let fill = || Ok(ctx.random_uniform_into(0.0, 1.0, &mut y.borrow_mut())?);
            request.serve(fill, |()| elements(&y.borrow()))
        }
        _ => {
            let work = work::prepare(ctx, &request, &inputs, &weights)?;
            match request.variant.as_str() {
                "memory" => request.serve(|| peak_bytes(&work), |bytes| Ok(vec![bytes as f32])),
                counts if counts.contains(',') => crowd(ctx, &request, &work),
                _ => request.serve(|| Ok(work(ctx)?), |y| elements(&y)),
            }
        }
    }
}

/// The most that one call holds at once, its result included, in a runtime that holds nothing else.
fn peak_bytes(work: &Work) -> Result<u64> {
    let ctx = Context::new()?;
    work(&ctx)?;
    Ok(ctx.runtime().live_counts().peak_bytes)
}

/// The variant `CONTEXTS,CALLS`: that many contexts, each on its own thread, divide the calls among
/// them.
fn crowd(ctx: &Context, request: &Request, work: &Work) -> Result<()> {
    let Some((contexts, calls)) = request.variant.split_once(',') else {
        bail!("no variant is named {:?}", request.variant);
    };
    let calls: usize = calls.parse()?;
    let new_context = |_| ctx.runtime().context().threads(request.threads).build();
    let mut contexts =
        (0..contexts.parse::<usize>()?).map(new_context).collect::<Result<Vec<_>, _>>()?;
    let run = || {
        let claimed = AtomicUsize::new(0);
        let take_turns = |ctx: &mut Context| -> Result<Option<Tensor>> {
            let mut last = None;
            // Relaxed is enough: the counter publishes nothing else.
            while claimed.fetch_add(1, Ordering::Relaxed) < calls {
                last = Some(work(ctx)?);
            }
            Ok(last)
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                contexts.iter_mut().map(|ctx| scope.spawn(|| take_turns(ctx))).collect();
            let results = threads.into_iter().map(|thread| thread.join().expect("no panic"));
            Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().next())
        })
    };
    request.serve(run, |y| Ok(ctx.to_vec(&y.expect("there is at least one call"))?))
}
