//! Awaiting a queue or a board.

use std::sync::mpsc::{self, Sender};
use std::sync::{self, Arc};
use std::task::{Poll, Wake};
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use tenlane::*;

use super::{Task, block_on};
use crate::{PATIENCE, assert_fails, die, isolated};

test_workers!(publish_and_die, produce_and_die, wait_with_one_thread, fork_while_waiting);

/// Longer than several of a waiter's liveness checks.
const A_WHILE: Duration = Duration::from_millis(250);

fn numbers(ctx: &Context, slots: usize) -> Result<Queue> {
    Queue::create(ctx, "numbers", &[Field::new("n", DType::I64, &[1])], slots)
}

fn commit(ctx: &Context, mut slot: Reservation, number: i64) -> Result<()> {
    slot.slice_mut("n")?[0] = number;
    slot.commit(ctx)
}

fn send(ctx: &Context, queue: &Queue, number: i64) -> Result<()> {
    commit(ctx, queue.reserve(ctx, PATIENCE)?, number)
}

fn number_in(message: Result<Message>) -> i64 {
    message.unwrap().slice::<i64>("n").unwrap()[0]
}

#[test]
fn a_queue_wakes_its_futures_only_when_they_can_go_on() -> Result<()> {
    let ctx = isolated();
    let queue = numbers(&ctx, 1)?;
    let pop = Task::pending(queue.pop_async(&ctx));
    assert!(pop.wakes.recv_timeout(A_WHILE).is_err());
    send(&ctx, &queue, 1)?;
    let reserve = Task::pending(queue.reserve_async(&ctx));
    assert_eq!(number_in(pop.finish()), 1);
    commit(&ctx, reserve.finish()?, 2)?;
    assert_eq!(number_in(block_on(queue.pop_async(&ctx))), 2);

    let pops = [(); 3].map(|()| Task::pending(queue.pop_async(&ctx)));
    queue.close(&ctx)?;
    pops.into_iter().for_each(|pop| assert_fails(pop.finish(), ErrorKind::Closed, "closed"));
    Ok(())
}

#[test]
fn a_future_does_not_wait_for_a_message_that_its_thread_popped_through_another_handle() -> Result<()>
{
    let ctx = isolated();
    let (queue, other) = (numbers(&ctx, 1)?, Queue::open(&ctx, "numbers")?);
    send(&ctx, &queue, 1)?;
    let _held = queue.pop(&ctx, PATIENCE)?;
    let pop = Task::pending(other.pop_async(&ctx));
    queue.close(&ctx)?;
    assert_fails(pop.finish(), ErrorKind::Closed, "closed");
    Ok(())
}

#[test]
fn tasks_that_share_a_handle_can_wait_for_each_others_messages_at_the_end() -> Result<()> {
    let ctx = isolated();
    let producer = numbers(&ctx, 1)?;
    let queue = Queue::open(&ctx, SharedName::new("numbers").wait_for_held())?.explicit_finish();
    send(&ctx, &producer, 1)?;
    producer.close(&ctx)?;
    let failed = block_on(queue.pop_async(&ctx))?;
    let [second, third] = [(); 2].map(|()| Task::pending(queue.pop_async(&ctx)));
    drop(failed);
    let message = second.finish()?;
    assert_eq!(message.attempts(), 2);
    message.finish();
    assert_fails(third.finish(), ErrorKind::Closed, "closed");
    Ok(())
}

#[test]
fn a_future_that_is_dropped_or_ignored_after_its_wake_leaves_the_message_to_the_next() -> Result<()>
{
    let ctx = isolated();
    let queue = numbers(&ctx, 1)?;
    let [dropped, _ignored, last] = [(); 3].map(|()| Task::pending(queue.pop_async(&ctx)));
    send(&ctx, &queue, 1)?;
    dropped.await_wake();
    assert_eq!(queue.counts(&ctx)?.ready, 1);
    drop(dropped);
    let message = last.finish()?;
    assert_eq!(message.attempts(), 1);
    assert_eq!(number_in(Ok(message)), 1);
    Ok(())
}

#[test]
fn every_message_arrives_once_among_futures_that_are_dropped_at_random() -> Result<()> {
    const COUNT: i64 = 2000;
    let ctx = isolated();
    let (queue, runtime) = (numbers(&ctx, 2)?, ctx.runtime());
    let consume = |mut random: u64, own: Option<Queue>| {
        let (ctx, mut seen) = (runtime.context().build().unwrap(), Vec::new());
        let queue = own.as_ref().unwrap_or(&queue);
        loop {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1);
            let mut task = Task::new(queue.pop_async(&ctx));
            let message = match (task.poll(), random >> 62) {
                (Poll::Ready(message), _) => message,
                (_, 0) => continue,
                (_, 1) => {
                    task.await_wake();
                    continue;
                }
                _ => task.finish(),
            };
            match message {
                Err(error) if error.kind() == ErrorKind::Closed => return seen,
                message => seen.push(number_in(message)),
            }
        }
    };
    let mut seen = thread::scope(|scope| {
        let consumers = [0, 1, 2, 3].map(|seed| {
            let own = (seed % 2 == 0).then(|| Queue::open(&ctx, "numbers").unwrap());
            scope.spawn(move || consume(seed, own))
        });
        for number in 0..COUNT {
            commit(&ctx, block_on(queue.reserve_async(&ctx)).unwrap(), number).unwrap();
        }
        queue.close(&ctx).unwrap();
        Vec::from_iter(consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()))
    });
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..COUNT));
    Ok(())
}

fn produce_and_die(ctx: &Context, _: &[u8]) -> Result<()> {
    let queue = Queue::open(ctx, "numbers")?;
    queue.join(ctx, QueueRole::Producer)?;
    die()
}

#[test]
fn a_queues_future_learns_of_a_death() -> Result<()> {
    let ctx = isolated();
    let queue = numbers(&ctx, 1)?;
    let pop = Task::pending(queue.pop_async(&ctx));
    let _producer = ctx.runtime().worker(produce_and_die).spawn()?;
    assert_fails(pop.finish(), ErrorKind::PeerDied, "producers");
    Ok(())
}

fn thread_count() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

fn wait_with_one_thread(ctx: &Context, _: &[u8]) -> Result<()> {
    let (threads, live) = (thread_count(), ctx.runtime().live_counts());
    let queue = numbers(ctx, 1)?;
    let pops = Vec::from_iter((0..1000).map(|_| Task::pending(queue.pop_async(ctx))));
    assert_eq!(thread_count(), threads + 1);
    for (number, pop) in (0..).zip(pops) {
        send(ctx, &queue, number)?;
        assert_eq!(number_in(pop.finish()), number);
    }
    drop(Task::pending(queue.pop_async(ctx)));
    drop(queue);
    let left = ctx.runtime().live_counts();
    assert_eq!((left.contexts, left.objects), (live.contexts, live.objects));
    let start = Instant::now();
    while thread_count() > threads {
        assert!(start.elapsed() < PATIENCE);
        thread::yield_now();
    }
    Ok(())
}

#[test]
fn a_thousand_futures_share_one_thread_that_ends_with_the_handle() -> Result<()> {
    isolated().runtime().worker(wait_with_one_thread).spawn()?.join().map(drop)
}

/// A waker that owns the queue, as one of an abandoned task does.
struct Owner(sync::Mutex<Option<Queue>>, Sender<()>);

impl Wake for Owner {
    fn wake(self: Arc<Self>) {
        drop(self.0.lock().unwrap().take());
        self.1.send(()).unwrap();
    }
}

#[test]
fn a_leaked_futures_waker_may_drop_the_queue() -> Result<()> {
    let (ctx, (sender, dropped)) = (isolated(), mpsc::channel());
    let owner = Arc::new(Owner(Some(numbers(&ctx, 1)?).into(), sender));
    {
        let queue = owner.0.lock().unwrap();
        let mut pop = Task::new(queue.as_ref().unwrap().pop_async(&ctx));
        pop.waker = owner.clone().into();
        assert!(pop.poll().is_pending());
        mem::forget(pop);
    }
    send(&ctx, &Queue::open(&ctx, "numbers")?, 1)?;
    dropped.recv_timeout(PATIENCE).unwrap();
    assert_fails(Queue::open(&ctx, "numbers"), ErrorKind::NotFound, "");
    Ok(())
}

fn fork_while_waiting(ctx: &Context, _: &[u8]) -> Result<()> {
    let queue = numbers(ctx, 1)?;
    let mut pop = Task::pending(queue.pop_async(ctx));
    let mut status = 0;
    // SAFETY: the child uses only the library, channels of its own and the C allocator, and leaves
    // by `_exit`. The alarm ends a child that hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let waited = pop.poll().is_pending() && send(ctx, &queue, 5).is_ok();
            let received = number_in(pop.finish()) == 5 && waited;
            drop(queue);
            libc::_exit((!received).into());
        }
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
    }
    assert_eq!(status, 0, "the child failed or hung");
    send(ctx, &queue, 6)?;
    assert_eq!(number_in(pop.finish()), 6);
    Ok(())
}

#[test]
fn a_forked_child_awaits_with_a_thread_of_its_own() -> Result<()> {
    isolated().runtime().worker(fork_while_waiting).spawn()?.join().map(drop)
}

fn weights(ctx: &Context) -> Result<Bundle> {
    Bundle::from_tensors(ctx, &[("bias", &ctx.zeros(DType::F32, &[1])?)])
}

fn publish_and_die(ctx: &Context, _: &[u8]) -> Result<()> {
    let board = Board::open(ctx, "board")?;
    board.publish(ctx, &weights(ctx)?)?;
    die()
}

#[test]
fn a_board_wakes_each_future_at_its_own_version_or_when_the_writers_have_died() -> Result<()> {
    let ctx = isolated();
    let board = Board::create(&ctx, "board", &weights(&ctx)?, 1, 1)?;
    let far = Task::pending(board.newer_than_async(&ctx, 5));
    assert!(far.wakes.recv_timeout(A_WHILE).is_err());
    let near = [(); 3].map(|()| Task::pending(board.newer_than_async(&ctx, 1)));
    let _writer = ctx.runtime().worker(publish_and_die).spawn()?;
    // The board has one pin, so none of the others holds one while it waits.
    for task in near {
        assert_eq!(task.finish()?.number(), 2);
    }
    assert_fails(far.finish(), ErrorKind::PeerDied, "\"board\"");
    Ok(())
}
