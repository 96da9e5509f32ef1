//! A board's metadata and its end, and what a forked child sees of a version or a message.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlane::*;

use crate::{PATIENCE, assert_fails, die, isolated};

test_workers!(publish_and_end);

fn weights(ctx: &Context, step: i64) -> Result<Bundle> {
    let mut bundle = Bundle::from_tensors(ctx, &[("w", &ctx.full(DType::I64, &[4], step)?)])?;
    bundle.set_metadata(ctx, "step", &step.to_string())?;
    Ok(bundle)
}

#[test]
fn versions_have_their_own_metadata_until_the_board_is_closed() -> Result<()> {
    let ctx = isolated();
    let name = SharedName::new("board").metadata_bytes(28);
    let board = Board::create(&ctx, name, &weights(&ctx, 0)?, 1, 1)?;
    assert_fails(board.publish(&ctx, &weights(&ctx, 50000)?), ErrorKind::Limit, "29 bytes");
    board.publish(&ctx, &weights(&ctx, 5000)?)?;
    board.close(&ctx)?;
    assert_eq!(board.newer_than(&ctx, 1, PATIENCE)?.metadata("step"), Some("5000"));
    assert_fails(board.newer_than(&ctx, 2, PATIENCE), ErrorKind::Closed, "version 2");
    Ok(())
}

fn publish_and_end(ctx: &Context, how: &[u8]) -> Result<()> {
    let board = Board::open(ctx, "board")?;
    board.publish(ctx, &weights(ctx, 1)?)?;
    match how {
        b"killed" => die(),
        _ => ctx.open_shared("missing").map(drop),
    }
}

#[test]
fn readers_learn_that_the_publisher_was_killed_or_failed() -> Result<()> {
    let ctx = isolated();
    let board = Board::create(&ctx, "board", &weights(&ctx, 0)?, 1, 1)?;
    for (how, last) in [("killed", 2), ("failed", 3)] {
        assert!(ctx.runtime().worker(publish_and_end).args(how).spawn()?.join().is_err());
        assert_eq!(board.newer_than(&ctx, last - 1, PATIENCE)?.number(), last);
        assert_fails(board.newer_than(&ctx, last, PATIENCE), ErrorKind::PeerDied, "publisher");
    }
    Ok(())
}

/// Forks a child that reads the four sevens in `holder`, before and after the parent lets it go.
fn read_in_child<T>(ctx: &Context, holder: T, view: fn(&T) -> View<'_>, reuse: impl FnOnce()) {
    let (mut parent, mut child) = UnixStream::pair().unwrap();
    let w = view(&holder);
    // SAFETY: the child uses only the library and the socket, and then exits at once.
    let id = unsafe { libc::fork() };
    if id == 0 {
        drop(parent);
        let checks = catch_unwind(AssertUnwindSafe(|| {
            assert_eq!(w.as_slice::<i64>().unwrap(), [7; 4]);
            child.write_all(b"r").and_then(|()| child.read_exact(&mut [0])).unwrap();
            assert_fails(w.as_slice::<i64>(), ErrorKind::Forked, "inherited");
            assert_fails(ctx.to_vec::<i64>(&w), ErrorKind::Forked, "inherited");
        }));
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(checks.is_err().into()) }
    }
    drop((child, w));
    parent.read_exact(&mut [0]).unwrap();
    drop(holder);
    reuse();
    parent.write_all(b"g").unwrap();
    let mut status = -1;
    // SAFETY: `status` is writable.
    assert_eq!((unsafe { libc::waitpid(id, &mut status, 0) }, status), (id, 0));
}

#[test]
fn a_forked_child_gets_its_own_values_or_an_error() -> Result<()> {
    let ctx = isolated();
    let board = Board::create(&ctx, "board", &weights(&ctx, 7)?, 1, 1)?;
    let version = board.latest(&ctx)?;
    let publish = |step| assert!(board.publish(&ctx, &weights(&ctx, step).unwrap()).is_ok());
    read_in_child(&ctx, version, |held| held.get("w").unwrap(), || (0..3).for_each(publish));

    let queue = Queue::create(&ctx, "queue", &[Field::new("w", DType::I64, &[4])], 1)?;
    let mut reserved = queue.reserve(&ctx, PATIENCE)?;
    reserved.slice_mut::<i64>("w")?.fill(7);
    reserved.commit(&ctx)?;
    read_in_child(&ctx, queue.pop(&ctx, PATIENCE)?, |held| held.get("w").unwrap(), || ());
    Ok(())
}
