//! Finding a model's files: on this machine, in Python's Hugging Face cache, or on the Hub.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context as _, Result, ensure};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::input::read_json;

/// Where a model's files are.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A directory, or one file in it.
    Local(PathBuf),
    /// A repository on the Hugging Face Hub, such as `timm/resnet18.a1_in1k`.
    Hub(String),
}

impl Source {
    /// A path that exists comes before a repository of the same name.
    pub fn new(name: &Path) -> Result<Self> {
        match name.to_str().filter(|text| !name.exists() && is_repository(text)) {
            Some(repository) => Ok(Self::Hub(repository.to_owned())),
            None => {
                ensure!(name.exists(), "{name:?} is no file, directory or `owner/model` name");
                Ok(Self::Local(name.to_owned()))
            }
        }
    }

    /// What to give to `load_bundle`.
    pub fn weights(&self) -> Result<PathBuf> {
        match self {
            Self::Local(path) => Ok(path.clone()),
            Self::Hub(_) => self.file("model.safetensors"),
        }
    }

    /// The path of one of the model's files, which is downloaded if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Local(path) if path.is_dir() => Ok(path.join(name)),
            Self::Local(path) => Ok(path.with_file_name(name)),
            Self::Hub(repository) => fetch(repository, name),
        }
    }

    /// The model's `config.json`, or null for local weights that have none beside them.
    pub fn config(&self) -> Result<Value> {
        let path = self.file("config.json")?;
        if !path.exists() {
            return Ok(Value::Null);
        }
        let config = read_json(&path)?;
        ensure!(config.is_object(), "{path:?} is not a JSON object");
        Ok(config)
    }
}

fn is_repository(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file = [".safetensors", ".json", ".txt"].iter().any(|end| name.ends_with(end));
    !is_file && name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model))
}

fn fetch(repository: &str, name: &str) -> Result<PathBuf> {
    let cache = Cache::from_env();
    if let Some(path) = cache.model(repository.to_owned()).get(name) {
        return Ok(path);
    }
    let directory = cache.path().with_file_name("tenlane").join(repository);
    let path = directory.join(name);
    if path.exists() {
        return Ok(path);
    }
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {directory:?}"))?;

    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/{repository}/resolve/main/{name}", endpoint.trim_end_matches('/'));
    let partial = path.with_extension(format!("{}.partial", process::id()));
    let outcome = download(&url, name, &partial).and_then(|()| Ok(fs::rename(&partial, &path)?));
    if outcome.is_err() {
        // There may be none to remove.
        let _ = fs::remove_file(&partial);
    }
    outcome.with_context(|| format!("cannot download {url}")).map(|()| path)
}

#[allow(deprecated, reason = "the provider that replaces ring takes minutes to build")]
fn download(url: &str, name: &str, to: &Path) -> Result<()> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .http_status_as_error(false)
        .build()
        .new_agent();
    let response = agent.get(url).call()?;
    let status = response.status();
    ensure!(
        !matches!(status.as_u16(), 401 | 403 | 404),
        "no public model has this file ({status})"
    );
    ensure!(status.is_success(), "the server said {status}");
    let body = response.into_body();
    ensure!(body.mime_type() != Some("text/html"), "the server sent a web page in its place");

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(name.to_owned());
    let mut file = File::create(to)?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
    bar.finish_and_clear();
    Ok(file.sync_all()?)
}
