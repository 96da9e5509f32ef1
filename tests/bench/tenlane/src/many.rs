//! The `queue-many` row, as `queues/many.c` runs it for the peers.

use anyhow::Result;
use bench_protocol::Request;
use tenlane::{Barrier, Bundle, Context, DType, FOREVER, Field, Queue};

use crate::processes::send;

/// `args` is the worker's number and the count of its messages. Even numbers produce.
pub fn take_part(ctx: &Context, args: &[u8]) -> Result<()> {
    let [number, messages] = <[_; 2]>::try_from(args.as_chunks().0)?.map(usize::from_ne_bytes);
    let (queue, barrier) = (Queue::open(ctx, "queue")?, Barrier::open(ctx, "barrier")?);
    let (x, totals) = (ctx.open_bundle("inputs")?.get("x")?, ctx.open_shared("totals")?);
    let mut message: Vec<f32> = ctx.to_vec(&ctx.select(&x, 0, number / 2)?)?;
    loop {
        barrier.wait(ctx, FOREVER)?;
        if number % 2 == 0 {
            for serial in 0..messages {
                message[0] = serial as f32;
                send(ctx, &queue, &message)?;
            }
        } else {
            let mut sums = vec![0.0; message.len()];
            for _ in 0..messages {
                let popped = queue.pop(ctx, FOREVER)?;
                for (sum, element) in sums.iter_mut().zip(popped.slice::<f32>("x")?) {
                    *sum += f64::from(*element);
                }
            }
            for (index, sum) in sums.into_iter().enumerate() {
                ctx.atomic::<f64>(&totals, index).fetch_add(sum)?;
            }
        }
        barrier.wait(ctx, FOREVER)?;
    }
}

pub fn serve(ctx: &Context, request: &Request, inputs: &Bundle) -> Result<()> {
    let [messages, slots] = request.settings[..].try_into()?;
    let [pairs, width] = inputs.get("x")?.shape().try_into()?;
    let _inputs = ctx.share_bundle("inputs", inputs)?;
    let _queue = Queue::create(ctx, "queue", &[Field::new("x", DType::F32, &[width])], slots)?;
    let barrier = Barrier::create(ctx, "barrier", 2 * pairs + 1)?;
    let totals = ctx.create_shared("totals", DType::F64, &[width])?;
    let spawn = |number: usize| {
        let args = [number, messages].map(usize::to_ne_bytes).concat();
        ctx.runtime().worker(take_part).args(args).threads(request.threads).spawn()
    };
    let _workers = (0..2 * pairs).map(spawn).collect::<Result<Vec<_>, _>>()?;
    let call = || Ok((barrier.wait(ctx, FOREVER)?, barrier.wait(ctx, FOREVER)?));
    let mean = |sum| (sum / (pairs * messages) as f64) as f32;
    request.serve(call, |_| Ok(ctx.to_vec::<f64>(&totals)?.into_iter().map(mean).collect()))
}
