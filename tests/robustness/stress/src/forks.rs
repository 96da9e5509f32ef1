//! Forks while other threads do workloads. Each child multiplies matrices on two threads, and then
//! does a workload of its own.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io, mem, ptr, slice, thread};

use tenlane::*;

use crate::count_entries;
use crate::processes::hold;
use crate::workloads::{Numbers, PATIENCE, WORKLOADS, World, drain, pick};

const BUSY_THREADS: u64 = 3;
const CHILDREN_AT_ONCE: usize = 8;
const SIDE: usize = 256;
const INNER: usize = 32;
const PAUSE_AFTER_US: i64 = 80;

pub fn run(world: &World, forks: u64) -> Result<()> {
    let (mut ctx, stop) = (world.context(0)?, AtomicBool::new(false));
    let mut product = Product::new(&ctx)?;
    let alone = world.runtime.context().build()?;
    for _ in 0..5 {
        assert!(!product.is_helped(&alone)?, "page faults cannot tell one thread from two here");
    }
    product.compute_until_helped(&ctx)?;
    let finished = ctx.create_shared("finished", DType::I64, &[])?;

    drop_an_inherited_loader(world, &ctx)?;
    drop_an_inherited_worker(world, &ctx)?;
    load_while_threads_come_and_go(world, &ctx, forks / 5);

    let keep_busy = |stream| -> Result<u64> {
        let (ctx, mut workloads) = (world.context(stream)?, 0);
        while !stop.load(Relaxed) {
            do_any_workload(world, &ctx)?;
            workloads += 1;
        }
        Ok(workloads)
    };
    let workloads: u64 = thread::scope(|scope| {
        let spawn = |stream| scope.spawn(move || keep_busy(stream).unwrap());
        let threads = Vec::from_iter((1..=BUSY_THREADS).map(spawn));
        let mut children = VecDeque::new();
        for number in 0..forks {
            children.push_back(Child::fork(number, || {
                assert_eq!(count_entries("/proc/self/task"), 1);
                if number % 2 == 1 {
                    ctx = world.context(0)?;
                }
                product.pause_after_us = PAUSE_AFTER_US;
                product.compute_until_helped(&ctx)?;
                assert_eq!(count_entries("/proc/self/task"), 2);
                ctx.seed(world.seed, BUSY_THREADS + 1 + number)?;
                do_any_workload(world, &ctx)?;
                ctx.atomic::<i64>(&finished, 0).fetch_add(1).map(drop)
            }));
            if children.len() == CHILDREN_AT_ONCE {
                children.drain(..1).for_each(Child::await_success);
            }
            if number % 1000 == 999 {
                println!("{} of {forks}", number + 1);
            }
        }
        children.into_iter().for_each(Child::await_success);
        stop.store(true, Relaxed);
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(ctx.item::<i64>(&finished)? as u64, forks);
    product.compute_until_helped(&ctx)?;
    println!(
        "{forks} children each computed on two threads, while the parent did {workloads} workloads."
    );
    Ok(())
}

/// The child's own worker takes over the stack, and so the handle, of the one that it inherited.
fn drop_an_inherited_loader(world: &World, ctx: &Context) -> Result<()> {
    let builder = world.runtime.loader(1).workers(1).timeout(PATIENCE);
    let mut inherited = Some(builder.on_threads(Numbers)?);
    Child::fork(0, || {
        let private = builder.on_threads(Numbers)?;
        inherited = None;
        drain(ctx, private)
    })
    .await_success();
    drain(ctx, inherited.expect("the child dropped only its copy"))
}

fn drop_an_inherited_worker(world: &World, ctx: &Context) -> Result<()> {
    let name = world.fresh_name();
    let mut worker = Some(world.runtime.worker(hold).args(&name).spawn()?);
    let held = ctx.open_shared(SharedName::new(&name).wait(PATIENCE))?;
    Child::fork(0, || {
        let mut copy = worker.take().expect("the child has a copy");
        assert!(copy.wait(FOREVER));
        assert_eq!(copy.kill().unwrap_err().kind(), ErrorKind::Forked);
        assert_eq!(copy.join().unwrap_err().kind(), ErrorKind::Forked);
        Ok(())
    })
    .await_success();
    ctx.atomic::<i32>(&held, 0).store(1)?;
    worker.expect("the child dropped only its copy").join().map(drop)
}

/// Each of the standard library's threads takes a process-wide lock as it starts and ends, so now
/// and then a child inherits that held.
fn load_while_threads_come_and_go(world: &World, ctx: &Context, forks: u64) {
    let (builder, stop) =
        (world.runtime.loader(1).workers(2).timeout(PATIENCE), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..BUSY_THREADS {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    thread::spawn(|| {}).join().unwrap();
                }
            });
        }
        for number in 0..forks {
            Child::fork(number, || drain(ctx, builder.on_threads(Numbers)?)).await_success();
        }
        stop.store(true, Relaxed);
    });
}

fn do_any_workload(world: &World, ctx: &Context) -> Result<()> {
    WORKLOADS[pick(ctx, WORKLOADS.len())? - 1](world, ctx)
}

/// A forked child, which is killed if its parent ends first.
struct Child {
    number: u64,
    id: libc::pid_t,
}

impl Child {
    fn fork(number: u64, work: impl FnOnce() -> Result<()>) -> Self {
        // SAFETY: the child uses the library, the C allocator and new threads, which are all safe
        // after a fork, and leaves by `_exit`.
        unsafe {
            let id = libc::fork();
            if id == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                work().unwrap();
                libc::_exit(0);
            }
            assert!(id > 0, "{}", io::Error::last_os_error());
            Self { number, id }
        }
    }

    /// The deadline is the parent's, because a child may hang with its signals blocked. It is later
    /// than the child's own, so that a wait which times out can say what it was for.
    fn await_success(self) {
        let (Self { number, id }, mut status) = (self, 0);
        // SAFETY: the pointers are to locals, and the descriptor is opened and closed here.
        unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, id, 0) as i32;
            assert!(fd >= 0, "cannot watch a child: {}", io::Error::last_os_error());
            let mut end = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            let ended = libc::poll(&mut end, 1, 2 * PATIENCE.as_millis() as i32) == 1;
            assert!(
                ended,
                "child {number} hung, or its second thread never worked: {}",
                threads_of(id)
            );
            assert_eq!([libc::close(fd), libc::waitpid(id, &mut status, 0)], [0, id]);
        }
        assert_eq!(status, 0, "child {number} failed");
    }
}

/// The name of each thread of a process, and the system call that it sleeps in.
fn threads_of(id: libc::pid_t) -> String {
    let tasks = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let describe = |task: fs::DirEntry| {
        ["comm", "wchan", "syscall"]
            .map(|file| fs::read_to_string(task.path().join(file)).unwrap_or_default())
    };
    format!("{:?}", Vec::from_iter(tasks.map(describe)))
}

/// A GEMM that shows which threads computed it. Its destination is untouched pages, each of which
/// faults in the first thread to write it. Fewer faults than pages in the caller show that another
/// thread wrote some.
struct Product {
    a: Tensor,
    b: Tensor,
    expected: Vec<u8>,
    pages: &'static mut [f32],
    pause_after_us: i64,
}

impl Product {
    fn new(ctx: &Context) -> Result<Self> {
        let a = ctx.random_integer(DType::F32, &[SIDE, INNER], 1, 10)?;
        let b = ctx.random_integer(DType::F32, &[INNER, SIDE], 1, 10)?;
        let (left, right) = (a.as_slice::<f32>()?, b.as_slice::<f32>()?);
        let element = |at: usize| -> f32 {
            (0..INNER).map(|k| left[at / SIDE * INNER + k] * right[k * SIDE + at % SIDE]).sum()
        };
        let expected = Vec::from_iter((0..SIDE * SIDE).map(element).flat_map(f32::to_ne_bytes));
        // SAFETY: the mapping is new, has the slice's size, and is never unmapped.
        let pages = unsafe {
            let (access, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let start = libc::mmap(ptr::null_mut(), expected.len(), access, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::madvise(start, expected.len(), libc::MADV_NOHUGEPAGE);
            slice::from_raw_parts_mut(start.cast(), SIDE * SIDE)
        };
        Ok(Self { a, b, expected, pages, pause_after_us: 0 })
    }

    fn is_helped(&mut self, ctx: &Context) -> Result<bool> {
        let bytes = self.expected.len();
        // SAFETY: the first call only zeroes what `pages` borrows, and the second has no conditions.
        let page_size = unsafe {
            assert_eq!(
                libc::madvise(self.pages.as_mut_ptr().cast(), bytes, libc::MADV_DONTNEED),
                0
            );
            libc::sysconf(libc::_SC_PAGESIZE)
        };
        let mut result = ctx.borrow_mut(&[SIDE, SIDE], self.pages)?;
        let before = own_page_faults();
        pause_after(self.pause_after_us);
        ctx.matmul_into(&self.a, &self.b, &mut result)?;
        pause_after(0);
        let faults = own_page_faults() - before;
        assert!(ctx.to_bytes(&result)? == self.expected, "the product is wrong");
        Ok(faults < bytes as i64 / page_size)
    }

    /// Tasks go to whichever thread is free, so on a busy machine the caller may do a whole product.
    fn compute_until_helped(&mut self, ctx: &Context) -> Result<()> {
        while !self.is_helped(ctx)? {}
        Ok(())
    }
}

/// With more threads than cores, a child would compute dozens of products before its second thread
/// had a turn. So a signal makes it sleep in the middle of one. Zero stops that.
fn pause_after(microseconds: i64) {
    extern "C" fn pause(_: libc::c_int) {
        thread::sleep(Duration::from_millis(1));
    }
    let time = |tv_usec| libc::timeval { tv_sec: 0, tv_usec };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(microseconds) };
    // SAFETY: the handler only makes a system call, and the pointer is to a local.
    unsafe {
        libc::signal(libc::SIGALRM, pause as *const () as libc::sighandler_t);
        assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()), 0);
    }
}

fn own_page_faults() -> i64 {
    // SAFETY: the struct is all numbers, and the call fills it in.
    unsafe {
        let mut usage = mem::zeroed::<libc::rusage>();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &mut usage), 0);
        usage.ru_minflt + usage.ru_majflt
    }
}
