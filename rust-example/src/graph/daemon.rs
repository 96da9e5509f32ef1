//! The daemon, which alone reads and writes the node memory, and a trainer's link to it.
//!
//! In each step it serves every trainer's read and then every trainer's write, in the order of their
//! ranks. So no lock is needed, and a run does not depend on timing.

use tenlane::{Context, DType, ErrorKind, FOREVER, Field, Message, Queue, Reservation, Result};
use tenlane::{SharedName, Slot, TensorRef, View};

use super::model::MEMORY;

/// The queues between one trainer and the daemon.
pub struct Link {
    reads: Queue,
    rows: Queue,
    writes: Queue,
}

impl Link {
    /// For reads and writes of up to so many rows.
    pub fn create(ctx: &Context, rank: usize, read: usize, written: usize) -> Result<Self> {
        let (count, forget) =
            (Field::new("count", DType::I64, &[]), Field::new("forget", DType::Bool, &[]));
        let nodes = |most| Field::new("nodes", DType::I64, &[most]);
        let rows = |most| Field::new("rows", DType::F32, &[most, MEMORY]);
        let create =
            |name, fields: &[Field]| Queue::create(ctx, &format!("{name}-{rank}"), fields, 1);
        Ok(Self {
            reads: create("reads", &[count.clone(), nodes(read), forget])?,
            rows: create("rows", &[count.clone(), rows(read)])?,
            writes: create("writes", &[count, nodes(written), rows(written)])?,
        })
    }

    pub fn open(ctx: &Context, rank: usize) -> Result<Self> {
        let open = |name| Queue::open(ctx, SharedName::new(&format!("{name}-{rank}")).no_zeroing());
        Ok(Self { reads: open("reads")?, rows: open("rows")?, writes: open("writes")? })
    }

    /// A message whose [`used`] `rows` are the memory of `nodes`. With `forget`, the whole memory is
    /// cleared first.
    pub fn read(&self, ctx: &Context, nodes: &TensorRef, forget: bool) -> Result<Message> {
        let mut request = reserve(ctx, &self.reads, nodes.count())?;
        ctx.copy(nodes, &mut ctx.slice(request.get_mut("nodes")?, 0, ..nodes.count())?)?;
        ctx.fill(forget, &mut request.get_mut("forget")?)?;
        request.commit(ctx)?;
        self.rows.pop(ctx, FOREVER)
    }

    /// Does not wait for the daemon.
    pub fn write(&self, ctx: &Context, nodes: &TensorRef, rows: &TensorRef) -> Result<()> {
        let mut request = reserve(ctx, &self.writes, nodes.count())?;
        for (name, x) in [("nodes", nodes), ("rows", rows)] {
            ctx.copy(x, &mut ctx.slice(request.get_mut(name)?, 0, ..nodes.count())?)?;
        }
        request.commit(ctx)
    }

    /// Ends the daemon.
    pub fn close(&self, ctx: &Context) -> Result<()> {
        self.reads.close(ctx)
    }
}

fn reserve(ctx: &Context, queue: &Queue, count: usize) -> Result<Reservation> {
    let mut slot = queue.reserve(ctx, FOREVER)?;
    ctx.fill(count, &mut slot.get_mut("count")?)?;
    Ok(slot)
}

/// The first `count` rows of a field.
pub fn used<'a>(ctx: &Context, slot: &'a Slot, name: &str) -> Result<View<'a>> {
    ctx.slice(slot.get(name)?, 0, ..slot.slice::<i64>("count")?[0])
}

/// The daemon's process. Its argument is the number of trainers.
pub fn serve_memory(ctx: &Context, args: &[u8]) -> Result<()> {
    let mut memory = ctx.open_shared("memory")?;
    let links =
        (0..args[0].into()).map(|rank| Link::open(ctx, rank)).collect::<Result<Vec<_>>>()?;
    loop {
        for link in &links {
            let request = match link.reads.pop(ctx, FOREVER) {
                Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
                request => request?,
            };
            if ctx.item(&request.get("forget")?)? {
                ctx.fill(0, &mut memory)?;
            }
            let nodes = used(ctx, &request, "nodes")?;
            let mut reply = reserve(ctx, &link.rows, nodes.count())?;
            let mut rows = ctx.slice(reply.get_mut("rows")?, 0, ..nodes.count())?;
            ctx.index_select_into(&memory, 0, &nodes, &mut rows)?;
            reply.commit(ctx)?;
        }
        for link in &links {
            let request = link.writes.pop(ctx, FOREVER)?;
            let (nodes, rows) = (used(ctx, &request, "nodes")?, used(ctx, &request, "rows")?);
            ctx.index_copy_assign(&mut memory, 0, &nodes, &rows)?;
        }
    }
}
