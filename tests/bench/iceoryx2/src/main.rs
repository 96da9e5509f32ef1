//! iceoryx2 in the `queue` row. `server.py` describes the protocol.
//!
//! The variant `polling` spins on the subscriber, and `blocking` sleeps on an event, as iceoryx2's
//! manual advises. Each service is as small as it can be, which is fastest.

use std::cell::RefCell;
use std::process::{self, Command};
use std::{env, fs, hint, thread};

use anyhow::Result;
use bench_protocol::Request;
use iceoryx2::port::{listener::Listener, listener::ListenerWaitError, notifier::Notifier};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::sample::Sample;

/// Set in the process that echoes, to the id of the one that started it.
const PARENT: &str = "BENCH_ICEORYX2_PARENT";

fn prefix(run: &str) -> String {
    format!("tenlane_bench_{run}_")
}

/// One process's ports.
struct End {
    publisher: Publisher<ipc::Service, [f32], ()>,
    subscriber: Subscriber<ipc::Service, [f32], ()>,
    notifier: Notifier<ipc::Service>,
    listener: Listener<ipc::Service>,
    blocks: bool,
}

impl End {
    fn new(request: &Request, run: &str, [to, from]: [&str; 2], count: usize) -> Result<Self> {
        let mut config = Config::default();
        let root = request.output.with_extension("iceoryx2");
        config.global.set_root_path(&Path::new(root.as_os_str().as_encoded_bytes())?);
        config.global.prefix = FileName::new(prefix(run).as_bytes())?;
        let node = NodeBuilder::new()
            .config(&config)
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create::<ipc::Service>()?;
        let service = |name: &str| anyhow::Ok(node.service_builder(&name.try_into()?));
        let messages = |name| {
            let builder = service(name)?.publish_subscribe::<[f32]>();
            let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
            let builder = builder.subscriber_max_buffer_size(1).enable_safe_overflow(true);
            anyhow::Ok(builder.payload_alignment(Alignment::ALIGN_64).open_or_create()?)
        };
        let events = |name| {
            let builder = service(name)?.event().max_notifiers(1).max_listeners(1);
            anyhow::Ok(builder.event_id_max_value(1).open_or_create()?)
        };
        Ok(Self {
            subscriber: messages(from)?.subscriber_builder().create()?,
            listener: events(from)?.listener_builder().create()?,
            publisher: messages(to)?.publisher_builder().initial_max_slice_len(count).create()?,
            notifier: events(to)?.notifier_builder().create()?,
            blocks: request.variant == "blocking",
        })
    }

    fn send(&self, elements: &[f32]) -> Result<()> {
        self.publisher.loan_slice_uninit(elements.len())?.write_from_slice(elements).send()?;
        if self.blocks {
            self.notifier.notify()?;
        }
        Ok(())
    }

    fn receive(&self) -> Result<Sample<ipc::Service, [f32], ()>> {
        loop {
            match self.subscriber.receive()? {
                Some(sample) => return Ok(sample),
                None if self.blocks => match self.listener.blocking_wait(|_| {}) {
                    // The benchmark stops and continues this process between its turns.
                    Ok(_) | Err(ListenerWaitError::InterruptSignal) => {}
                    Err(error) => return Err(error.into()),
                },
                None => hint::spin_loop(),
            }
        }
    }
}

/// An empty message says that it is ready, and ends it.
fn echo(end: &End) -> Result<()> {
    end.send(&[])?;
    loop {
        match end.receive()?.payload() {
            [] => return Ok(()),
            elements => end.send(elements)?,
        }
    }
}

/// The elements of a safetensors file that has one f32 tensor.
fn only_tensor(file: &[u8]) -> Result<Vec<f32>> {
    let header = u64::from_le_bytes(file[..8].try_into()?) as usize;
    Ok(file[8 + header..].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let request = Request::from_arguments()?;
    let sent = only_tensor(&fs::read(request.file("inputs"))?)?;
    if let Ok(run) = env::var(PARENT) {
        return echo(&End::new(&request, &run, ["back", "there"], sent.len())?);
    }
    let run = process::id().to_string();
    let end = End::new(&request, &run, ["there", "back"], sent.len())?;
    let mut other =
        Command::new(env::current_exe()?).args(env::args().skip(1)).env(PARENT, &run).spawn()?;
    let watcher = thread::spawn(move || {
        if !other.wait().is_ok_and(|status| status.success()) {
            process::exit(1); // or this one would wait for ever
        }
    });
    end.receive()?;
    let received = RefCell::new(vec![0.0; sent.len()]);
    let round_trip = || {
        end.send(&sent)?;
        received.borrow_mut().copy_from_slice(end.receive()?.payload());
        Ok(())
    };
    let served = request.serve(round_trip, |()| Ok(received.borrow().clone()));
    end.send(&[])?;
    watcher.join().expect("it does not panic");
    drop(end);
    // iceoryx2 keeps one segment for each prefix.
    for entry in fs::read_dir("/dev/shm")?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix(&run)) {
            fs::remove_file(entry.path())?;
        }
    }
    served
}
