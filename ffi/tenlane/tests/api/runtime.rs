//! Runtimes, contexts and errors.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tenlane::*;

use crate::assert_fails;

#[test]
fn handles_cross_threads_as_documented() {
    fn send<T: Send>() {}
    fn share<T: Send + Sync>() {}
    send::<(Context, Loader, worker::Worker)>();
    share::<(Runtime, Error, Tensor, View, ViewMut, SharedTensor, Bundle, WritableBundle)>();
    share::<(Linear, Conv, Lstm, Gru)>();
    share::<(Mutex, Semaphore, Barrier, Guard, TensorGuard, Queue, Message, Board, Version, Batch)>(
    );
}

#[test]
fn the_crate_and_the_library_are_one_release() {
    assert_eq!(version(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_tensor_outlives_its_context_and_runtime_on_another_thread() -> Result<()> {
    let x = Context::new()?.full(DType::I32, &[3], 7)?;
    let read = std::thread::spawn(move || x.as_slice::<i32>().map(<[_]>::to_vec));
    assert_eq!(read.join().unwrap()?, [7, 7, 7]);
    Ok(())
}

#[test]
fn dropping_everything_leaves_nothing_alive() -> Result<()> {
    let runtime = Runtime::isolated()?;
    {
        let ctx = runtime.context().threads(2).build()?;
        let x = ctx.zeros(DType::F32, &[4, 4])?;
        let _views = (x.view(), ctx.chunks::<_, 2>(&x, 0)?, ctx.sort(&x, 0, false)?);
        let bundle = Bundle::from_tensors(&ctx, &[("x", &x)])?;
        let _layer = Linear::new(&ctx, &bundle.get("x")?, None)?;
        let _guard = ctx.share("x", &x)?.lock(&ctx, FOREVER)?;
        let queue = Queue::create(&ctx, "queue", &[Field::new("x", DType::U8, &[1])], 1)?;
        let _slot = queue.reserve(&ctx, FOREVER)?;
        assert!(ctx.matmul(&x, &ctx.zeros(DType::F32, &[3])?).is_err());
        assert_eq!(runtime.live_counts().contexts, 1);
        assert!(runtime.live_counts().tensors >= 5);
    }
    let counts = runtime.live_counts();
    assert_eq!([counts.contexts, counts.tensors, counts.objects, counts.bytes], [0; 4]);
    Ok(())
}

#[test]
fn the_memory_limit_refuses_and_the_context_goes_on() -> Result<()> {
    let ctx = Runtime::builder().memory_limit(1 << 20).build()?.context().build()?;
    assert_fails(ctx.zeros(DType::U8, &[2 << 20]), ErrorKind::Memory, "limit");
    assert_eq!(ctx.zeros(DType::U8, &[1000])?.count(), 1000);
    Ok(())
}

#[test]
fn an_allocator_gets_back_all_that_it_gave() -> Result<()> {
    struct Counting(AtomicUsize);
    // SAFETY: it forwards to the system's allocator.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            self.0.fetch_add(layout.size(), Relaxed);
            // SAFETY: the caller's promise.
            unsafe { System.alloc(layout) }
        }
        unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
            self.0.fetch_sub(layout.size(), Relaxed);
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(memory, layout) }
        }
    }
    static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

    let runtime = Runtime::builder().allocator(&ALLOCATOR).build()?;
    let x = runtime.context().build()?.zeros(DType::U8, &[100_000])?;
    assert!(ALLOCATOR.0.load(Relaxed) >= 100_000);
    drop((runtime, x));
    assert_eq!(ALLOCATOR.0.load(Relaxed), 0);
    Ok(())
}

#[test]
fn the_builders_settings_reach_the_runtime() -> Result<()> {
    let builder = Runtime::builder().max_isa(Isa::Portable).blis(false);
    let runtime = builder.namespace("mine").shared_directory("/tmp").build()?;
    assert_eq!((runtime.isa(), runtime.namespace()), (Isa::Portable, "mine"));
    assert_eq!(runtime.shared_directory().to_str(), Some("/tmp"));
    assert!(!runtime.uses_blis());
    assert_ne!(Runtime::isolated()?.namespace(), Runtime::isolated()?.namespace());
    assert_fails(Runtime::builder().namespace("a\0b").build(), ErrorKind::Argument, "NUL");
    Ok(())
}

#[test]
fn blis_is_linked_when_required_and_not_when_off() -> Result<()> {
    let runtime = Runtime::new()?;
    let linked = runtime.uses_blis();
    match option_env!("TENLANE_BLIS") {
        Some("require") => assert_eq!(linked, runtime.isa() != Isa::Portable),
        Some("off") => assert!(!linked),
        _ => assert!(!runtime.kernels().is_empty()),
    }
    Ok(())
}

#[test]
fn counts_too_large_for_c_are_refused_and_not_truncated() -> Result<()> {
    let runtime = Runtime::new()?;
    assert_fails(runtime.context().threads((1 << 32) + 2).build(), ErrorKind::Limit, "1024");
    assert!(runtime.context().cpus(&[1 << 32]).build().is_err());
    assert!(runtime.context().threads(AUTO_THREADS).build()?.threads() >= 1);
    Ok(())
}

#[test]
fn the_cache_can_be_emptied_or_turned_off() -> Result<()> {
    let runtime = Runtime::new()?;
    let cached_after_use = |ctx: &Context| {
        drop(ctx.zeros(DType::U8, &[100_000]));
        runtime.live_counts().cached_bytes
    };
    assert_eq!(cached_after_use(&runtime.context().cache_limit(0).build()?), 0);
    let ctx = runtime.context().build()?;
    assert!(cached_after_use(&ctx) >= 100_000);
    ctx.empty_cache()?;
    assert_eq!(runtime.live_counts().cached_bytes, 0);
    Ok(())
}

#[test]
fn a_profile_has_a_row_for_each_operation_until_it_is_stopped() -> Result<()> {
    let ctx = Context::new()?;
    let a = ctx.zeros(DType::F32, &[8, 8])?;
    ctx.start_profile()?;
    ctx.softmax(&ctx.matmul(&ctx.matmul(&a, &a)?, &a)?, 0)?;
    let table = ctx.profile().to_string();
    let mut rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    rows.sort();
    let summary: Vec<_> = rows.iter().map(|row| (row[0], row[1], row.len())).collect();
    assert_eq!(summary, [("matmul", "2", 10), ("operation", "calls", 6), ("softmax", "1", 4)]);
    assert_eq!(rows[0][5..].join(" "), "GEMM on B in place");

    ctx.matmul(&ctx.zeros(DType::F32, &[1, 64])?, &ctx.zeros(DType::F32, &[64, 64])?)?;
    let profile = ctx.profile();
    let mut kernels: Vec<_> = profile.by_kernel().iter().map(|e| (e.kernel, e.calls)).collect();
    kernels.sort();
    assert_eq!(kernels, [(Some("GEMM on B in place"), 2), (Some("GEMV"), 1)]);
    let table = profile.to_string();
    assert!(table.lines().any(|row| row.starts_with(' ') && row.ends_with("  GEMV")), "{table}");
    ctx.stop_profile()?;
    assert_eq!(ctx.profile().entries(), []);
    Ok(())
}

#[test]
fn raw_handles_go_to_c_and_come_back() -> Result<()> {
    let ctx = Context::new()?;
    let (x, ctx) = (ctx.zeros(DType::I64, &[2])?.into_raw(), ctx.into_raw());
    // SAFETY: both handles were just given up, and each is taken over once.
    let (status, ctx, x) =
        unsafe { (sys::tl_fill_int(ctx, 5, x), Context::from_raw(ctx), Tensor::from_raw(x)) };
    ctx.check(status)?;
    // SAFETY: `x` lives and is not written while the view is used.
    assert_eq!(unsafe { View::from_raw(x.as_raw()) }.as_slice::<i64>()?, [5, 5]);
    assert_eq!(sys::tl_context_options::default().size, size_of::<sys::tl_context_options>());
    Ok(())
}
