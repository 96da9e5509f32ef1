//! A repository on the Hugging Face Hub, through `hf-hub` and the cache that it shares with Python.
//!
//! `hf-hub` 1.0 leaves four things to its caller: it does not read `HF_HUB_OFFLINE`, has no timeout,
//! does not wait for `Retry-After`, and caches the body of a failed `GET` as if it were the file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context as _, Result};
use hf_hub::progress::{DownloadEvent, FileStatus, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepository, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

const CONFIG: &str = "config.json";
const ATTEMPTS: usize = 5;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The Hub counts requests over five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// One commit of a model's repository.
pub struct Repository {
    name: String,
    commit: Option<String>,
    client: HFRepository<RepoTypeModel>,
    runtime: Runtime,
    is_offline: bool,
    timeout: Duration,
}

impl Repository {
    /// Pins the commit that `config.json` comes from. The other files then need no request once
    /// they are cached, and cannot be of another version.
    pub(crate) fn open(name: &str) -> Result<Self> {
        let (owner, model) = hf_hub::split_id(name);
        let offline = env::var("HF_HUB_OFFLINE").or_else(|_| env::var("TRANSFORMERS_OFFLINE"));
        let timeout = match env::var("HF_HUB_DOWNLOAD_TIMEOUT") {
            Ok(text) => Duration::from_secs(text.parse().context("HF_HUB_DOWNLOAD_TIMEOUT")?),
            Err(_) => DEFAULT_TIMEOUT,
        };
        let mut repository = Self {
            name: name.to_owned(),
            commit: None,
            client: HFClient::new()?.model(owner, model),
            runtime: runtime::Builder::new_current_thread().enable_all().build()?,
            is_offline: offline
                .is_ok_and(|text| matches!(&*text.to_uppercase(), "1" | "ON" | "YES" | "TRUE")),
            timeout,
        };
        let config = match repository.ask_cache(CONFIG) {
            Ok(cached) if repository.is_offline || !repository.is_stale(&cached) => cached,
            _ => repository.find(CONFIG)?.with_context(|| repository.lacks(CONFIG))?,
        };
        repository.commit = commit_of(&config);
        Ok(repository)
    }

    /// Whether the Hub answers, and has another commit than that of the cached `config.json`.
    fn is_stale(&self, cached: &Path) -> bool {
        let request = self.client.get_file_metadata().filepath(CONFIG).send();
        let reply = self.runtime.block_on(async { timeout(self.timeout, request).await });
        matches!(reply, Ok(Ok(latest)) if Some(&latest.commit_hash) != commit_of(cached).as_ref())
    }

    /// The file's path in the cache, or `None` if the repository has no such file.
    pub(crate) fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let outcome = match self.ask_cache(file) {
            outcome if self.is_offline => outcome,
            outcome if is_answer(&outcome) && self.commit.is_some() => outcome,
            _ => self.ask_hub(file),
        };
        match outcome {
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            outcome => Ok(Some(outcome.with_context(|| {
                format!("cannot download {file} of {} (HF_HUB_OFFLINE=1 uses the cache)", self.name)
            })?)),
        }
    }

    pub(crate) fn lacks(&self, file: &str) -> String {
        if self.is_offline {
            format!("HF_HUB_OFFLINE is set, and the cache has no {file} of {}", self.name)
        } else {
            format!("the Hub has no {file} of {}", self.name)
        }
    }

    fn ask_cache(&self, file: &str) -> HFResult<PathBuf> {
        let request = self.client.download_file().filename(file).local_files_only(true);
        self.runtime.block_on(request.maybe_revision(self.commit.clone()).send())
    }

    /// Downloads the file, with retries. If the Hub fails, falls back on the cache.
    fn ask_hub(&self, file: &str) -> HFResult<PathBuf> {
        let mut attempts = 0;
        loop {
            let outcome = self.download(file);
            let (Err(error), false) = (&outcome, is_answer(&outcome)) else { return outcome };
            let cached = self.ask_cache(file);
            if is_answer(&cached) {
                return cached;
            }
            // A timeout on the cache's lock is not counted: another process's download may take any
            // time.
            attempts += usize::from(!matches!(error, HFError::CacheLockTimeout { .. }));
            let Some(pause) = pause_before_retry(error).filter(|_| attempts < ATTEMPTS) else {
                return outcome;
            };
            eprintln!("warning: {file}: {error}; trying again in {} s", pause.as_secs());
            thread::sleep(pause);
        }
    }

    fn download(&self, file: &str) -> HFResult<PathBuf> {
        let watch = Arc::new(Watch::new(file));
        let request = self.client.download_file().filename(file).progress(watch.clone());
        // Unless forced, `hf-hub` stays at the cached commit while this one file is unchanged.
        let request = request.force_download(self.commit.is_none());
        let mut request = Box::pin(request.maybe_revision(self.commit.clone()).send());
        let path = self.runtime.block_on(async {
            loop {
                match timeout(self.timeout, &mut request).await {
                    Ok(outcome) => return outcome,
                    Err(_) if watch.is_moving.swap(false, Relaxed) => {}
                    Err(_) => return Err(HFError::Other("the download has stalled".into())),
                }
            }
        })?;
        let (size, announced) = (path.metadata()?.len(), watch.bar.length().unwrap_or(0));
        if watch.has_body.load(Relaxed) && announced != 0 && size != announced {
            fs::remove_file(path.canonicalize()?)?;
            fs::remove_file(&path)?;
            return Err(HFError::Other(format!("the server sent {size} bytes for {announced}")));
        }
        Ok(path)
    }
}

/// The cache keeps a commit's files in a directory of its name.
fn commit_of(config: &Path) -> Option<String> {
    Some(config.parent()?.file_name()?.to_str()?.to_owned())
}

/// Whether the outcome is final: the file, or the answer that the repository lacks it.
fn is_answer(outcome: &HFResult<PathBuf>) -> bool {
    matches!(outcome, Ok(_) | Err(HFError::EntryNotFound { .. }))
}

/// `None` for a permanent error, and for one that `hf-hub` has already retried.
fn pause_before_retry(error: &HFError) -> Option<Duration> {
    let second = Duration::from_secs(1);
    match error {
        HFError::RateLimited { retry_after, .. } => {
            Some(retry_after.unwrap_or(5 * second).min(LONGEST_WAIT))
        }
        HFError::Request { source, .. } if source.is_body() || source.is_decode() => Some(second),
        HFError::Other(_) | HFError::CacheLockTimeout { .. } => Some(second),
        _ => None,
    }
}

/// Shows a download's progress, and records whether it is advancing.
struct Watch {
    bar: ProgressBar,
    is_moving: AtomicBool,
    has_body: AtomicBool,
}

impl Watch {
    fn new(file: &str) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        let bar = bar.with_message(file.to_owned()).with_finish(ProgressFinish::AndClear);
        Self { bar, is_moving: false.into(), has_body: false.into() }
    }
}

impl ProgressHandler for Watch {
    fn on_progress(&self, event: &ProgressEvent) {
        self.is_moving.store(true, Relaxed);
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => {
                self.bar.set_length(*total_bytes);
            }
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                for file in files {
                    self.has_body.fetch_or(file.status != FileStatus::Complete, Relaxed);
                    self.bar.set_position(file.bytes_completed);
                }
            }
            _ => {}
        }
    }
}
