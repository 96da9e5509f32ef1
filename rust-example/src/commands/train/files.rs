//! What `train` checks of its files before it starts, so that no training is lost to a mistake.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// The file that `path` leads to, which need not exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
}

/// Fails if a save to `path` would. It changes nothing, even if it is killed.
pub fn check_writable(path: &Path) -> Result<()> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => {
            ensure!(found?.is_file(), "it is not a regular file");
            File::options().write(true).open(path)?;
        }
    }
    match File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder_of(path)) {
        // Some file systems have no unnamed files.
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(()),
        unnamed => Ok(unnamed?.write_all(&[0])?),
    }
}

/// Unlike `Path::parent`, this gives `.` for `file`, and `new/.` for `new/`.
fn folder_of(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    let name = bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    Path::new(OsStr::from_bytes(&bytes[..name])).join(".")
}
