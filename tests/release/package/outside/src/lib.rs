//! A dependent of Tenlane's.

pub mod models;
