//! Real models on Tenlane, and the reading of their inputs. The `rust-example` program runs them.
#![warn(missing_docs)]
#![forbid(unsafe_code)]

pub mod graph;
pub mod models;
pub mod trainable;

#[cfg(feature = "vad")]
pub mod audio;
#[cfg(feature = "hub")]
pub mod config;
#[cfg(feature = "hub")]
pub mod download;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "hub")]
pub mod input;
#[cfg(feature = "text")]
pub mod labelled;
#[cfg(feature = "classify")]
pub mod labels;
#[cfg(any(feature = "classify", feature = "text"))]
pub mod onnx;
#[cfg(feature = "classify")]
pub mod photo;
#[cfg(feature = "classify")]
pub mod processor;
#[cfg(feature = "text")]
pub mod text;
#[cfg(feature = "classify")]
pub mod timm;

#[cfg(doctest)]
#[doc = include_str!("../../docs/examples.md")]
struct Manual;

#[cfg(all(doctest, feature = "recipes"))]
#[doc = include_str!("../../docs/recipes.md")]
struct Recipes;
