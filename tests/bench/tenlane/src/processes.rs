//! The cases that need other processes: the loader, the queue and all-reduce.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context as _, Result};
use bench_protocol::Request;
use tenlane::{
    AllReduce, BoxError, Context, DType, Dataset, FOREVER, Field, Group, Queue, Slot, TensorRef,
    View,
};

/// Images that are already decoded, in a cycle, so that only their delivery is timed.
pub struct Images {
    images: View<'static>,
    count: usize,
}

impl Dataset for Images {
    fn count(&self) -> usize {
        self.count
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("image", DType::F32, &self.images.shape()[1..])]
    }

    fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        let image = ctx.select(&self.images, 0, index % self.images.shape()[0])?;
        Ok(ctx.copy(&image, &mut sample.get_mut("image")?)?)
    }
}

/// `args` is the number of samples and then the path of the inputs.
pub fn open_images(ctx: &Context, args: &[u8]) -> Result<Images> {
    let (count, path) = args.split_first_chunk().context("no count")?;
    let images = ctx.load_bundle(OsStr::from_bytes(path))?.get("x")?;
    Ok(Images { images, count: usize::from_ne_bytes(*count) })
}

/// A call is an epoch. The consumer reads a number from each page, as a user of the batch would.
pub fn loader(ctx: &Context, request: &Request) -> Result<()> {
    let [workers, batch_size, batches] = request.settings[..].try_into()?;
    let path = request.file("inputs");
    let args = [&(batch_size * batches).to_ne_bytes(), path.as_os_str().as_bytes()].concat();
    let mut loader =
        ctx.runtime().loader(batch_size).workers(workers).on_processes(open_images, args)?;
    let epoch = || {
        let mut read = Vec::new();
        for batch in loader.epoch(0) {
            read.extend(batch?.slice::<f32>("image")?.iter().step_by(1024));
        }
        Ok(read)
    };
    request.serve(epoch, Ok)
}

/// Sends back a copy of each message, until it is killed.
pub fn echo(ctx: &Context, _: &[u8]) -> Result<()> {
    let (there, back) = (Queue::open(ctx, "there")?, Queue::open(ctx, "back")?);
    loop {
        send(ctx, &back, there.pop(ctx, FOREVER)?.slice("x")?)?;
    }
}

pub fn send(ctx: &Context, queue: &Queue, elements: &[f32]) -> Result<()> {
    let mut reservation = queue.reserve(ctx, FOREVER)?;
    reservation.slice_mut("x")?.copy_from_slice(elements);
    Ok(reservation.commit(ctx)?)
}

/// A call copies `x` in, and its echo out, as a pipe does.
pub fn queue(ctx: &Context, request: &Request, x: &TensorRef) -> Result<()> {
    let fields = [Field::new("x", DType::F32, x.shape())];
    let there = Queue::create(ctx, "there", &fields, 2)?;
    let back = Queue::create(ctx, "back", &fields, 2)?;
    let _echo = ctx.runtime().worker(echo).threads(request.threads).spawn()?;
    let (sent, received) = (ctx.to_vec(x)?, RefCell::new(vec![0.0; x.count()]));
    let round_trip = || {
        send(ctx, &there, &sent)?;
        received.borrow_mut().copy_from_slice(back.pop(ctx, FOREVER)?.slice("x")?);
        Ok(())
    };
    request.serve(round_trip, |()| Ok(received.borrow().clone()))
}

/// Takes part in every all-reduce, until it is killed. `path` is that of the inputs.
pub fn be_second_rank(ctx: &Context, path: &[u8]) -> Result<()> {
    let group = Group::open(ctx, "ranks", 1)?;
    let mut y = ctx.contiguous(&ctx.load_bundle(OsStr::from_bytes(path))?.get("y")?)?;
    loop {
        group.all_reduce(ctx, AllReduce::Sum, &mut [&mut y], FOREVER)?;
    }
}

/// A call sums in place, with one other process.
pub fn all_reduce(ctx: &Context, request: &Request, x: &TensorRef) -> Result<()> {
    let (group, path) = (Group::create(ctx, "ranks", 0, 2)?, request.file("inputs"));
    let second = ctx.runtime().worker(be_second_rank).threads(request.threads);
    let _second = second.args(path.as_os_str().as_bytes()).spawn()?;
    let x = RefCell::new(ctx.contiguous(x)?);
    let add_up =
        || Ok(group.all_reduce(ctx, AllReduce::Sum, &mut [&mut x.borrow_mut()], FOREVER)?);
    request.serve(add_up, |()| Ok(ctx.to_vec(&x.borrow())?))
}
