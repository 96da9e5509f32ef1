//! `graph`: the command as a user runs it, its reader, and what its model may and may not see.

mod command;
mod model;
mod reader;
