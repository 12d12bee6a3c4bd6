//! Which image to run in, and what of the host it gets to see.

use std::{
    io::PipeWriter,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use crate::Account;

/// The files that a tree runs on, in place of the host's. It keeps the host's network and pids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// As the engine takes it. It is pulled if the host lacks it.
    pub name: String,
    /// What makes the container.
    #[serde(rename = "runtime")]
    pub engine: Engine,
    /// A shell within the image, which keeps the container alive.
    pub shell: PathBuf,
    /// Each as for `--mount`. The tree's temporary directory is added.
    pub mounts: Vec<String>,
    /// More flags for the engine's `run`.
    pub flags: Vec<String>,
    /// Which NVIDIA GPUs it gets.
    pub gpus: ImageGpus,
    /// It gets the host's devices, and its programs may gain privileges.
    pub is_privileged: bool,
    /// Added to the end of the image's `PATH`, where the spec sets none.
    pub extra_path: Option<String>,
    /// The launch fails if pulling the image and starting its container take longer.
    pub timeout: Duration,
}

/// The GPUs in a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageGpus {
    /// By UUID or index. It may be empty.
    Only(Vec<String>),
    /// Whatever the host has.
    All,
}

impl Image {
    /// Without privileges, GPUs or any of the host's files.
    pub fn new(name: impl Into<String>, engine: Engine) -> Self {
        Self {
            name: name.into(),
            engine,
            shell: "/bin/sh".into(),
            mounts: Vec::new(),
            flags: Vec::new(),
            gpus: ImageGpus::Only(Vec::new()),
            is_privileged: false,
            extra_path: None,
            timeout: Duration::from_secs(600),
        }
    }

    /// The mount that shows the host's `source` at `target`, whatever characters those have.
    pub fn bind_mount(source: &str, target: &str, is_read_only: bool) -> String {
        // Both engines read a mount as one line of CSV.
        let field = |key, path: &str| match path.contains([',', '"', '\n']) {
            true => format!("\"{key}={}\"", path.replace('"', "\"\"")),
            false => format!("{key}={path}"),
        };
        let mode = if is_read_only { ",readonly" } else { "" };
        format!("type=bind,{},{}{mode}", field("source", source), field("target", target))
    }

    /// Whether one of its mounts is at `target`.
    pub fn has_mount_at(&self, target: &str) -> bool {
        let fields = self.mounts.iter().flat_map(|mount| mount.split(','));
        let mut targets = fields.filter_map(|field| match field.split_once('=')? {
            ("target" | "destination" | "dst", path) => Some(PathBuf::from(path)),
            _ => None,
        });
        targets.any(|path| path == Path::new(target))
    }
}

/// All that starting one attempt's container takes.
#[cfg_attr(windows, expect(dead_code, reason = "Windows runs no images"))]
pub(crate) struct Start {
    pub(crate) image: Image,
    /// Of the container.
    pub(crate) name: String,
    pub(crate) account: Account,
    /// The `HOME` that the spec sets, if any.
    pub(crate) home: Option<PathBuf>,
    /// A folder that only the keeper can write, and that goes with the attempt.
    pub(crate) own_dir: PathBuf,
    pub(crate) temp_dir: Option<PathBuf>,
    pub(crate) shares_hosts_shm: bool,
    /// For the output of a pull, and notes on the image.
    pub(crate) log: PipeWriter,
    pub(crate) is_cancelled: Arc<AtomicBool>,
}
