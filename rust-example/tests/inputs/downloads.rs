//! Downloads, from a hub on the loopback interface that serves a tiny model.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rust_example::hub::Source;

use crate::settings::{PROMPT, answer};
use crate::tiny::gpt2;
use crate::{empty_folder, message, output, program};

const WEIGHTS: &str = "GET model.safetensors";
/// A client that waits this long for a stalled reply would have waited for ever.
const PATIENCE: Duration = Duration::from_secs(120);

/// What the server does in place of its reply.
#[derive(Clone, Copy)]
enum Fault {
    Status(u16),
    Silence,
    StallHalfway,
    CloseHalfway,
}

#[derive(Default)]
struct State {
    /// Each is a method and a file, as [`WEIGHTS`] is.
    requests: Vec<String>,
    /// Each strikes the next request of its name, once.
    faults: Vec<(&'static str, Fault)>,
    was_waited_out: bool,
    commit: u8,
}

struct Hub {
    endpoint: String,
    files: PathBuf,
    home: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Hub {
    fn start(name: &str, shards: usize) -> Result<Self> {
        let files = gpt2().save_in_shards(&format!("hub/{name}"), shards)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr()?),
            files: files.clone(),
            home: empty_folder(&format!("hub/{name}-home")),
            state: Arc::default(),
        };
        let state = hub.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (files, state) = (files.clone(), state.clone());
                thread::spawn(move || reply(stream, &files, &state));
            }
        });
        Ok(hub)
    }

    fn fail(&self, request: &'static str, fault: Fault, times: usize) {
        self.state.lock().unwrap().faults.extend(vec![(request, fault); times]);
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    fn client(&self) -> Command {
        let mut command = program();
        command.args(["generate", PROMPT, "--model=owner/model"]);
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", &self.home);
        command
    }

    fn impatient_client(&self) -> Command {
        let mut command = self.client();
        command.env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
        command
    }

    /// Asserts that `client` writes transformers' text, having met every fault.
    fn assert_works(&self, client: &mut Command) -> Result<()> {
        assert_eq!(output(client)?.strip_suffix('\n'), answer("generate", "plain").as_str());
        let state = self.state.lock().unwrap();
        assert!(state.faults.is_empty() && !state.was_waited_out, "{:?}", state.requests);
        Ok(())
    }
}

fn reply(mut stream: TcpStream, files: &Path, state: &Mutex<State>) -> Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = head.first().context("no request")?.split(' ').collect();
    let path = words[1].strip_prefix("/owner/model/resolve/").context("another repository")?;
    let file = path.split_once('/').context("no revision")?.1;
    let request = format!("{} {file}", words[0]);
    let (fault, commit) = {
        let mut state = state.lock().unwrap();
        let index = state.faults.iter().position(|(name, _)| *name == request);
        state.requests.push(request);
        (index.map(|index| state.faults.remove(index).1), state.commit)
    };

    let (status, body) = match (fault, fs::read(files.join(file))) {
        (Some(Fault::Status(status)), _) => (status, b"try later".to_vec()),
        (_, Ok(body)) => (200, body),
        (_, Err(_)) => (404, Vec::new()),
    };
    let etag = format!("\"{:x}\"", BuildHasherDefault::<DefaultHasher>::new().hash_one(&body));
    let is_cached = head.iter().any(|line| line.to_lowercase() == format!("if-none-match: {etag}"));
    let status = if is_cached { 304 } else { status };
    let head = format!(
        "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\nETag: {etag}\r\n\
         X-Repo-Commit: {commit:040}\r\nRetry-After: 1\r\n\r\n",
        body.len()
    );
    let whole = [head.as_bytes(), if words[0] == "HEAD" { &[] } else { &body }].concat();
    stream.write_all(match fault {
        Some(Fault::Silence) => &[],
        Some(Fault::StallHalfway | Fault::CloseHalfway) => &whole[..whole.len() / 2],
        _ => &whole,
    })?;
    if let Some(Fault::Silence | Fault::StallHalfway) = fault {
        stream.set_read_timeout(Some(PATIENCE))?;
        let end = io::copy(&mut stream, &mut io::sink());
        let timed_out = end.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        state.lock().unwrap().was_waited_out |= timed_out;
    }
    Ok(())
}

#[test]
fn a_missing_path_is_not_taken_for_a_hub_name() {
    for name in ["models/mine.safetensors", "../up", "./a", "/a", "a/b/c", "a/b?c", "resnet18"] {
        assert!(message(Source::new(name)).contains("is no file"), "{name}");
    }
}

#[test]
fn files_go_to_hf_hub_cache_as_python_lays_them_out() -> Result<()> {
    let hub = Hub::start("cache", 1)?;
    let cache = empty_folder("hub/elsewhere");
    hub.assert_works(hub.client().env("HF_HUB_CACHE", &cache))?;
    assert_eq!(fs::read_dir(&hub.home)?.count(), 0);
    let repository = cache.join("models--owner--model");
    let commit = "0".repeat(40);
    assert_eq!(fs::read_to_string(repository.join("refs/main"))?, commit);
    let cached = repository.join("snapshots").join(commit).join("model.safetensors");
    assert!(fs::read(cached)? == fs::read(hub.files.join("model.safetensors"))?);

    hub.take_requests();
    hub.assert_works(hub.client().env("HF_HUB_CACHE", &cache))?;
    assert_eq!(hub.take_requests(), ["HEAD config.json"]);
    Ok(())
}

#[test]
fn a_new_commit_is_taken_even_if_its_config_is_the_same() -> Result<()> {
    let hub = Hub::start("updated", 1)?;
    fs::write(hub.files.join("generation_config.json"), r#"{"max_new_tokens": 0}"#)?;
    assert_eq!(output(&mut hub.client())?.trim_end(), PROMPT);
    fs::remove_file(hub.files.join("generation_config.json"))?;
    hub.state.lock().unwrap().commit += 1;
    hub.assert_works(&mut hub.client())
}

#[test]
fn hf_hub_offline_makes_no_request() -> Result<()> {
    let hub = Hub::start("offline", 1)?;
    let error = message(output(hub.client().env("HF_HUB_OFFLINE", "1")));
    assert!(error.contains("HF_HUB_OFFLINE is set, and the cache has no config.json"), "{error}");
    assert!(hub.take_requests().is_empty());

    hub.assert_works(hub.client().env("HF_HUB_OFFLINE", "0"))?;
    hub.take_requests();
    hub.assert_works(hub.client().env("HF_HUB_OFFLINE", "true"))?;
    assert!(hub.take_requests().is_empty());
    Ok(())
}

#[test]
fn a_429_is_waited_out() -> Result<()> {
    let hub = Hub::start("limited", 1)?;
    hub.fail(WEIGHTS, Fault::Status(429), 2);
    // One more than `hf-hub` tries.
    hub.fail("HEAD tokenizer.json", Fault::Status(429), 7);
    hub.assert_works(&mut hub.client())
}

#[test]
fn a_stalled_or_broken_download_starts_again() -> Result<()> {
    let hub = Hub::start("stalled", 1)?;
    hub.fail("HEAD config.json", Fault::Silence, 1);
    hub.fail(WEIGHTS, Fault::StallHalfway, 1);
    hub.fail(WEIGHTS, Fault::CloseHalfway, 1);
    hub.assert_works(&mut hub.impatient_client())
}

#[test]
fn the_cache_stands_in_for_a_silent_hub() -> Result<()> {
    let hub = Hub::start("silent", 1)?;
    hub.assert_works(&mut hub.client())?;
    hub.take_requests();
    hub.fail("HEAD config.json", Fault::Silence, 1);
    hub.assert_works(&mut hub.impatient_client())?;
    assert_eq!(hub.take_requests(), ["HEAD config.json"]);
    Ok(())
}

#[test]
fn an_error_page_is_never_kept_as_the_file() -> Result<()> {
    let hub = Hub::start("forbidden", 1)?;
    hub.fail(WEIGHTS, Fault::Status(403), 5);
    let error = message(output(&mut hub.client()));
    assert!(error.contains("cannot download model.safetensors of owner/model"), "{error}");
    let offline = message(output(hub.client().env("HF_HUB_OFFLINE", "1")));
    assert!(offline.contains("the cache has no model.safetensors"), "{offline}");
    hub.assert_works(&mut hub.client())
}

#[test]
fn a_sharded_repository_is_downloaded_whole() -> Result<()> {
    let hub = Hub::start("sharded", 3)?;
    hub.assert_works(&mut hub.client())?;
    hub.assert_works(hub.client().env("HF_HUB_OFFLINE", "1"))
}

#[test]
fn a_shard_outside_the_repository_is_refused() -> Result<()> {
    let hub = Hub::start("outside", 2)?;
    let index = r#"{"weight_map": {"wte.weight": "../shard.safetensors"}}"#;
    fs::write(hub.files.join("model.safetensors.index.json"), index)?;
    assert!(message(output(&mut hub.client())).contains("outside the model's directory"));
    Ok(())
}
