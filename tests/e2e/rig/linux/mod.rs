//! Cgroups, users, mounts and signals.

mod dead_share;
mod diagnostics;
mod disk;
mod hog;
mod host;
pub(crate) mod images;
mod logind;
mod memory;
mod network;
mod pipe;
mod sandbox;
mod scope;
mod setup;
mod terminal;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

pub(crate) use dead_share::DeadShare;
pub(crate) use diagnostics::describe_processes;
pub(crate) use disk::Disk;
pub(crate) use hog::run_if_asked;
pub(crate) use host::{
    ALICE, BOB, LIGHTING, Process, User, as_user, framewarden, is_root, limit_descriptors,
    old_binary, own_executable, remove_copies,
};
pub(crate) use logind::{Logind, LogindFault, SYSTEM_BUS_VARIABLE};
pub(crate) use network::Network;
pub(crate) use nix::sys::signal::Signal;
pub(crate) use pipe::Pipe;
pub(crate) use sandbox::Sandbox;
pub(crate) use scope::enter_delegated_scope;
pub(crate) use setup::{Backend, Setup, Who};
use tempfile::TempDir;
pub(crate) use terminal::Terminal;

use super::*;

/// How the first process of a killed frame ended.
pub(crate) const KILLED: &str = "signal 9 (SIGKILL)";

/// Shell text that waits until the test calls [`Site::touch`] with `name`.
pub(crate) fn await_file(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.05; done")
}

/// Cases are written for this shell.
pub(crate) fn shell(text: &str) -> String {
    text.into()
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub(super) fn folder() -> TempDir {
    // Not /tmp, which may be tmpfs: some cases need page cache that can be dropped.
    let folder =
        tempfile::Builder::new().prefix("framewarden-test-").tempdir_in("/var/tmp").unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    folder
}
