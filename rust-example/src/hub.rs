//! Finding a model's files: on this machine, or on the Hugging Face Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tenlane::{Bundle, Context};

use crate::download::Repository;
use crate::input::read_json;

/// Where a model's files are.
pub enum Source {
    /// A directory, or one file in it.
    Local(PathBuf),
    /// A repository on the Hugging Face Hub, such as `timm/resnet18.a1_in1k`.
    Hub(Repository),
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

impl Source {
    /// A path that exists comes before a repository of the same name.
    pub fn new(name: impl AsRef<Path>) -> Result<Self> {
        let name = name.as_ref();
        match name.to_str().filter(|text| !name.exists() && is_repository(text)) {
            Some(repository) => Ok(Self::Hub(Repository::open(repository)?)),
            None => {
                ensure!(name.exists(), "{name:?} is no file, directory or `owner/model` name");
                Ok(Self::Local(name.to_owned()))
            }
        }
    }

    /// The weights, each of which is read only while it is in use.
    pub fn checkpoint(&self, ctx: &Context) -> Result<Bundle> {
        Ok(ctx.load_bundle_lazily(self.weights()?)?)
    }

    /// The [`checkpoint`](Self::checkpoint), if the model is a GGUF file.
    pub fn gguf(&self, ctx: &Context) -> Result<Option<Bundle>> {
        let is_file = matches!(self, Self::Local(path) if !path.is_dir());
        let file = is_file.then(|| self.checkpoint(ctx)).transpose()?;
        Ok(file.filter(is_gguf))
    }

    /// The model's path, if it is an ONNX file.
    pub fn onnx(&self) -> Option<&Path> {
        let Self::Local(path) = self else { return None };
        let is_named = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("onnx"));
        (is_named && !path.is_dir()).then_some(path)
    }

    /// What to give to `load_bundle`.
    pub fn weights(&self) -> Result<PathBuf> {
        if let Self::Local(path) = self {
            return Ok(path.clone());
        }
        if let Some(path) = self.find("model.safetensors")? {
            return Ok(path);
        }
        let index = self.find("model.safetensors.index.json")?;
        let index = index.with_context(|| self.lacks("model.safetensors"))?;
        let shards = read_json::<ShardIndex>(&index)?.weight_map.into_values();
        for shard in BTreeSet::from_iter(shards) {
            self.file(&shard)?;
        }
        Ok(index)
    }

    /// The path of one of the model's files, which is downloaded if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.with_context(|| self.lacks(name))
    }

    /// One of the model's JSON files, or the defaults if it has no such file.
    pub fn config<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        self.find(name)?.map_or_else(|| Ok(T::default()), |path| read_json(&path))
    }

    /// Like [`Self::file`], for one that the model need not have.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        // Guards against path traversal: some names come from the model's own files.
        let is_inside = Path::new(name).components().all(|c| matches!(c, Component::Normal(_)));
        ensure!(is_inside, "{name:?} is outside the model's directory");
        let path = match self {
            Self::Local(path) if path.is_dir() => path.join(name),
            Self::Local(path) => path.with_file_name(name),
            Self::Hub(repository) => return repository.find(name),
        };
        if let Some(path) = existing(path)? {
            return Ok(Some(path));
        }
        // Hugging Face keeps ONNX files in the folder `onnx`, below the model's other files.
        let file = self.onnx().map(std::path::absolute).transpose()?;
        match file.as_deref().and_then(Path::parent) {
            Some(folder) if folder.ends_with("onnx") => existing(folder.with_file_name(name)),
            _ => Ok(None),
        }
    }

    fn lacks(&self, name: &str) -> String {
        match self {
            Self::Local(path) => format!("the model {path:?} has no {name}"),
            Self::Hub(repository) => repository.lacks(name),
        }
    }
}

/// A dangling link is a file that cannot be read, and no reason to take the defaults.
fn existing(path: PathBuf) -> Result<Option<PathBuf>> {
    Ok((path.try_exists()? || path.is_symlink()).then_some(path))
}

pub(crate) fn is_gguf(checkpoint: &Bundle) -> bool {
    checkpoint.metadata("general.architecture").is_some()
}

fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file =
        [".safetensors", ".gguf", ".onnx", ".json", ".txt"].iter().any(|end| name.ends_with(end));
    !is_file && name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
}
