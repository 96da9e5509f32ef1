//! Workloads: small uses of each part of the library, of random sizes, that check their results and
//! leave nothing behind. Any thread or forked child may do any of them at any time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, process};

use tenlane::*;

pub type Workload = fn(&World, &Context) -> Result<()>;

pub const WORKLOADS: [Workload; 9] =
    [kernels, allocations, runtimes, layers, files, segments, queues, boards, loaders];

/// Long enough for any wait on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// More than the threads and children that do workloads at once.
const PLACES: usize = 16;

/// What all workloads share, for the whole run.
pub struct World<'r> {
    pub runtime: &'r Runtime,
    pub seed: u64,
    names: AtomicU64,
    layer: Linear,
    /// Its elements are equal whenever it is not locked.
    totals: SharedTensor,
    queue: Queue,
    board: Board,
}

impl<'r> World<'r> {
    pub fn new(runtime: &'r Runtime, seed: u64) -> Result<Self> {
        let ctx = runtime.context().build()?;
        Ok(Self {
            runtime,
            seed,
            names: AtomicU64::new(0),
            layer: Linear::new(&ctx, &ctx.full(DType::F32, &[48, 64], 1)?, None)?,
            totals: ctx.create_shared("totals", DType::I64, &[1000])?,
            queue: Queue::create(&ctx, "queue", &Numbers.fields(), PLACES)?,
            board: Board::create(&ctx, "board", &bundle(&ctx, 0)?, PLACES, PLACES)?,
        })
    }

    /// A context of two threads, with a random stream of its own.
    pub fn context(&self, stream: u64) -> Result<Context> {
        self.runtime.context().threads(2).seed(self.seed).stream(stream).build()
    }

    pub fn fresh_name(&self) -> String {
        format!("{}-{}", process::id(), self.names.fetch_add(1, Relaxed))
    }
}

/// A number from 1 to `most`.
pub fn pick(ctx: &Context, most: usize) -> Result<usize> {
    Ok(ctx.item::<i64>(&ctx.random_integer(DType::I64, &[], 0, most as i64)?)? as usize + 1)
}

/// The one value that all elements have.
#[track_caller]
pub fn uniform(ctx: &Context, x: &TensorRef) -> Result<usize> {
    let x = ctx.cast(x, DType::F64)?;
    let (least, most) = (ctx.item::<f64>(&ctx.min_all(&x)?)?, ctx.item(&ctx.max_all(&x)?)?);
    assert!(least == most && least.fract() == 0.0, "the elements go from {least} to {most}");
    Ok(least as usize)
}

fn bundle(ctx: &Context, value: usize) -> Result<Bundle> {
    let x = ctx.full(DType::F32, &[3000], value)?;
    Bundle::from_tensors(ctx, &[("a", &x), ("b", &x)])
}

fn bundle_value(ctx: &Context, bundle: &Bundle) -> Result<usize> {
    uniform(ctx, &ctx.concatenate(&[&bundle.get("a")?, &bundle.get("b")?], 0)?)
}

fn kernels(_: &World, ctx: &Context) -> Result<()> {
    let [m, k, n] = [pick(ctx, 200)?, pick(ctx, 200)?, pick(ctx, 200)?];
    let (a, b) = (ctx.full(DType::F32, &[m, k], 2)?, ctx.full(DType::F32, &[k, n], 3)?);
    assert_eq!(uniform(ctx, &ctx.matmul(&a, &b)?)?, 6 * k);
    let (sorted, _) = ctx.sort(&ctx.random_permutation(10 * m)?, 0, false)?;
    assert_eq!(uniform(ctx, &ctx.equal(&sorted, &ctx.arange(DType::I64, 0, 10 * m, 1)?)?)?, 1);
    assert!(ctx.matmul(&a, &ctx.zeros(DType::F32, &[k + 1])?).is_err());
    Ok(())
}

fn allocations(_: &World, ctx: &Context) -> Result<()> {
    let make = |value| ctx.full(DType::U8, &[pick(ctx, 1 << pick(ctx, 16)?)?], value);
    let mut tensors = (0..12).map(make).collect::<Result<Vec<_>>>()?;
    tensors.push(ctx.tensor_from_vec(&[100], vec![12u8; 100])?);
    for (value, x) in tensors.into_iter().enumerate() {
        // SAFETY: the struct is imported once, and the elements went with it.
        let back = unsafe { ctx.import_dlpack(ctx.export_dlpack(x)?) }?;
        assert_eq!(uniform(ctx, &back)?, value);
    }
    if pick(ctx, 4)? == 1 { ctx.empty_cache() } else { Ok(()) }
}

fn runtimes(world: &World, ctx: &Context) -> Result<()> {
    let runtime = Runtime::builder().memory_limit(1 << 20).build()?;
    for runtime in [&runtime, world.runtime] {
        let other = runtime.context().threads(pick(ctx, 3)?).build()?;
        other.start_profile().and(other.set_threads(pick(ctx, 3)?))?;
        let outlasting = other.full(DType::I32, &[50_000], 7)?;
        drop(other);
        assert_eq!(uniform(ctx, &outlasting)?, 7);
    }
    let refused = runtime.context().build()?.zeros(DType::U8, &[2 << 20]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Memory);
    Ok(())
}

fn layers(world: &World, ctx: &Context) -> Result<()> {
    let (ones, n) = (|shape: &[usize]| ctx.full(DType::F32, shape, 1), pick(ctx, 32)?);
    let linear = Linear::from_packed(ctx, &Linear::new(ctx, &ones(&[n, 48])?, None)?.packed(ctx)?)?;
    let hidden = world.layer.forward(ctx, &ones(&[n, 64])?)?;
    assert_eq!(uniform(ctx, &linear.forward(ctx, &hidden)?)?, 64 * 48);

    let y = Conv::new(ctx, &ones(&[16, n, 3, 3])?, None)?.forward(ctx, &ones(&[n, 12, 12])?)?;
    assert_eq!(uniform(ctx, &ctx.round(&y)?)?, 9 * n);

    // With every gate saturated at 1, the cell counts the steps.
    let gates = ctx.full(DType::F32, &[4 * n, n], 100)?;
    let weights = Bundle::from_tensors(ctx, &[("weight_ih_l0", &gates), ("weight_hh_l0", &gates)])?;
    let (lstm, mut state) =
        (Lstm::from_bundle(ctx, &weights, "", &RnnOptions::new())?, RnnState::default());
    lstm.forward_with(ctx, &ones(&[5, 2, n])?, None, &mut state)?;
    assert_eq!(uniform(ctx, &ctx.round(state.cell.as_ref().expect("an LSTM has a cell"))?)?, 5);
    Ok(())
}

fn files(world: &World, ctx: &Context) -> Result<()> {
    let (path, value) = (world.runtime.shared_directory().join(world.fresh_name()), pick(ctx, 99)?);
    ctx.save_bundle(&bundle(ctx, value)?, &path)?;
    // SAFETY: the file is this workload's, and is only replaced or removed.
    let mapped = unsafe { ctx.map_bundle(&path) }?;
    ctx.save_npy(&ctx.load_bundle(&path)?.get("a")?, &path)?;
    assert_eq!([uniform(ctx, &ctx.load_npy(&path)?)?, bundle_value(ctx, &mapped)?], [value; 2]);
    assert_eq!(ctx.load_bundle(&path).unwrap_err().kind(), ErrorKind::Format);
    Ok(fs::remove_file(path)?)
}

fn segments(world: &World, ctx: &Context) -> Result<()> {
    let ([name, other], value) = ([world.fresh_name(), world.fresh_name()], pick(ctx, 5000)?);
    // A segment of 2 MiB or more is mapped in another way, for huge pages.
    let count = value + if pick(ctx, 16)? == 1 { 1 << 18 } else { 0 };
    let x = ctx.full(DType::F64, &[count], value)?;
    drop(ctx.share(SharedName::new(&name).persistent(), &x)?);
    assert_eq!(uniform(ctx, &ctx.open_shared(&name)?.lock(ctx, PATIENCE)?)?, value);
    assert_eq!(Mutex::open(ctx, &name).unwrap_err().kind(), ErrorKind::Format);
    ctx.unlink_shared(&name)?;

    let _held = ctx.share_bundle(&name, &bundle(ctx, value)?)?;
    assert_eq!(bundle_value(ctx, &ctx.open_bundle(&name)?)?, value);
    assert!(ctx.list_shared(Namespaces::Own)?.iter().any(|segment| segment.name == name));
    // Each of these can take the name only because the last has given it up.
    drop(Mutex::create(ctx, &other)?.lock(ctx, PATIENCE)?);
    drop(Semaphore::create(ctx, &other, 1, 1)?.acquire(ctx, PATIENCE)?);
    assert!(Barrier::create(ctx, &other, 1)?.wait(ctx, PATIENCE)?);

    let mut totals = world.totals.lock(ctx, PATIENCE)?;
    let before = uniform(ctx, &totals)?;
    ctx.add_assign(&mut totals, 1)?;
    assert_eq!((uniform(ctx, &totals)?, totals.holder_died()), (before + 1, false));
    Ok(())
}

fn queues(world: &World, ctx: &Context) -> Result<()> {
    let private = Queue::create(ctx, &world.fresh_name(), &Numbers.fields(), pick(ctx, 4)?)?;
    for queue in [&private, &world.queue, &Queue::open(ctx, "queue")?] {
        drop(queue.reserve(ctx, PATIENCE)?);
        let mut slot = queue.reserve(ctx, PATIENCE)?;
        ctx.fill(pick(ctx, 99)?, &mut slot.get_mut("x")?)?;
        slot.commit(ctx)?;
        assert_ne!(uniform(ctx, &queue.pop(ctx, PATIENCE)?.get("x")?)?, 0);
    }
    Ok(())
}

fn boards(world: &World, ctx: &Context) -> Result<()> {
    let private = Board::create(ctx, &world.fresh_name(), &bundle(ctx, 0)?, 1, 1)?;
    for board in [&private, &world.board] {
        let number = board.publish(ctx, &bundle(ctx, pick(ctx, 99)?)?)?;
        assert_ne!(bundle_value(ctx, &*board.newer_than(ctx, number - 1, PATIENCE)?)?, 0);
    }
    Ok(())
}

/// Sample `i` holds `i` everywhere, but for the last, which fails.
pub struct Numbers;

impl Dataset for Numbers {
    fn count(&self) -> usize {
        9
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("x", DType::I32, &[2000])]
    }

    fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
        if index == 8 {
            Err("damaged".into())
        } else {
            Ok(ctx.fill(index, &mut sample.get_mut("x")?)?)
        }
    }
}

/// Runs one epoch of [`Numbers`] in batches of one, and drops the loader in the middle of the next.
pub fn drain(ctx: &Context, mut loader: Loader) -> Result<()> {
    let read = |batch: Result<Batch>| {
        // An epoch goes on after a timeout, so one that has stalled would never end.
        assert_ne!(batch.as_ref().err().map(Error::kind), Some(ErrorKind::Timeout));
        uniform(ctx, &batch?.get("x")?)
    };
    let mut values = Vec::from_iter(loader.epoch(0).map(read));
    assert_eq!(values.pop().map(|last| last.unwrap_err().kind()), Some(ErrorKind::WorkerFailed));
    assert_eq!(values, Vec::from_iter((0..8).map(Ok)));
    assert_eq!(loader.epoch(1).next().map(read), Some(Ok(0)));
    Ok(())
}

fn loaders(world: &World, ctx: &Context) -> Result<()> {
    let builder = world.runtime.loader(1).workers(pick(ctx, 3)? - 1).timeout(PATIENCE);
    drain(ctx, builder.on_threads(Numbers)?)
}
