//! The four problems that Tenlane exists to solve. No test here takes a lock or runs serially.

mod counter;
mod fork;
mod parallel;
mod settings;

fn isolated() -> tenlane::Result<tenlane::Context> {
    tenlane::Runtime::isolated()?.context().build()
}
