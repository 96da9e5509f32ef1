//! One file for each command, and what they share.

pub mod cartpole;
#[cfg(feature = "classify")]
pub mod classify;
pub mod demo;
#[cfg(feature = "text")]
pub mod embed;
#[cfg(feature = "text")]
pub mod finetune;
#[cfg(feature = "text")]
pub mod generate;
pub mod graph;
pub mod hogwild;
mod pole;
mod progress;
mod supervise;
mod team;
pub mod train;
#[cfg(feature = "vad")]
pub mod vad;
#[cfg(feature = "hub")]
mod watch;
#[cfg(feature = "text")]
mod weights;

/// If a command's Cargo feature is off, declares a module that says how to enable it.
macro_rules! needs_feature {
    ($command:ident, $feature:literal) => {
        #[cfg(not(feature = $feature))]
        pub mod $command {
            #[derive(clap::Args)]
            #[command(disable_help_flag = true)]
            pub struct Arguments {
                #[arg(allow_hyphen_values = true)]
                _ignored: Vec<std::ffi::OsString>,
            }

            pub fn run(_: &Arguments) -> anyhow::Result<()> {
                anyhow::bail!(
                    "this build lacks `{}`. Run `make example` and use build/rust-example, or \
                     give cargo `--features {}`",
                    stringify!($command),
                    $feature
                )
            }
        }
    };
}
needs_feature!(classify, "classify");
needs_feature!(embed, "text");
needs_feature!(finetune, "text");
needs_feature!(generate, "text");
needs_feature!(vad, "vad");

/// Does `work`. If `wanted`, then prints where its time went to standard error, under `title`.
fn profiled<T>(
    ctx: &tenlane::Context,
    wanted: bool,
    title: &str,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if !wanted {
        return work();
    }
    ctx.start_profile()?;
    let outcome = work()?;
    // One write, since several workers may print at once.
    let report = format!("\nprofile of {title}\n{}\n", ctx.profile());
    eprint!("{report}");
    Ok(outcome)
}

/// `text` with terminal control characters escaped, except tabs and line ends.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\t' | '\n') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The lines of a text file that are not blank, with their numbers. `-` is standard input.
#[cfg(feature = "text")]
fn read_lines(file: &std::path::Path) -> anyhow::Result<Vec<(usize, String)>> {
    let text = rust_example::input::read_file_or_input(file)?;
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let lines: Vec<_> = lines.map(|(number, line)| (number, line.into())).collect();
    anyhow::ensure!(!lines.is_empty(), "{file:?} has no text");
    Ok(lines)
}

/// The options of the commands that run in one process.
#[derive(clap::Args)]
struct Compute {
    /// Threads that compute [default: one for each CPU]
    #[arg(long)]
    threads: Option<std::num::NonZero<usize>>,
    /// Print the time in each operation to standard error
    #[arg(long)]
    profile: bool,
}

impl Compute {
    #[cfg(any(feature = "text", feature = "vad"))]
    fn context(&self) -> tenlane::Result<tenlane::Context> {
        self.context_of(&tenlane::Runtime::new()?)
    }

    fn context_of(&self, runtime: &tenlane::Runtime) -> tenlane::Result<tenlane::Context> {
        let threads = self.threads.map_or(tenlane::AUTO_THREADS, usize::from);
        runtime.context().threads(threads).build()
    }
}
