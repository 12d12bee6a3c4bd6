//! The two RQDs' config files and variables, translated into our settings.
//!
//! A translation also gives RQD's defaults where they differ from ours, so that the host keeps its
//! name, its tags and its jobs. `docs/migration.md` lists every key.

mod docker;
mod ini;
mod python;
mod rust;
#[cfg(test)]
mod tests;
mod translation;
mod yaml;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::{
    file::File,
    layers::{Layer, Variables},
};

/// Whose config it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Python,
    Rust,
}

impl Dialect {
    const ALL: [Self; 2] = [Self::Python, Self::Rust];

    /// Tells a file's dialect by its first line, or else by its name. `None` for a file of ours.
    pub(super) fn of_file(file: &File<'_>) -> Option<Self> {
        let mut lines = file.text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with(['#', ';']));
        let first = first.unwrap_or_default().to_lowercase();
        let name = file.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let starts = |starts: &[&str]| starts.iter().any(|start| first.starts_with(start));
        if starts(&["[override]", "[usehostenvvar]", "[docker.", "[default]"]) {
            Some(Self::Python)
        } else if starts(&["---", "logging:", "grpc:", "machine:", "runner:"]) {
            Some(Self::Rust)
        } else {
            match name.rsplit_once('.')? {
                (_, "yaml" | "yml") => Some(Self::Rust),
                (stem, "conf" | "ini") if stem.starts_with("rqd") => Some(Self::Python),
                _ => None,
            }
        }
    }

    /// The dialect of an RQD that was set up by variables alone, as in a container.
    pub(super) fn of_variables(variables: &Variables) -> Option<Self> {
        // The Rust RQD's variables win, since their prefix is more specific.
        Self::ALL.into_iter().rfind(|dialect| variables.names().any(|name| dialect.reads(name)))
    }

    /// That RQD's default config file, if it exists.
    pub(super) fn usual_file(self, variables: &Variables) -> Option<PathBuf> {
        let path = match self {
            Self::Python if cfg!(windows) => {
                variables.path("LOCALAPPDATA")?.join("OpenCue/rqd.conf")
            }
            Self::Python => "/etc/opencue/rqd.conf".into(),
            Self::Rust => variables.path("HOME")?.join(".local/share/rqd.yaml"),
        };
        Some(path).filter(|path| path.exists())
    }

    pub(super) fn import(
        self,
        file: Option<&File<'_>>,
        variables: &Variables,
        is_root: bool,
    ) -> Result<Layer> {
        let host = Host::survey(is_root);
        match self {
            Self::Python => python::translate(file, variables, &host),
            Self::Rust => rust::translate(file, variables, &host),
        }
    }

    fn reads(self, variable: &str) -> bool {
        match self {
            Self::Python => variable == python::CUEBOT_VARIABLE,
            Self::Rust => variable.starts_with(rust::VARIABLE_PREFIX),
        }
    }

    fn file_variable(self) -> &'static str {
        match self {
            Self::Python => "RQD_CONFIG_FILE",
            Self::Rust => "OPENCUE_RQD_CONFIG",
        }
    }

    fn file_name(self) -> &'static str {
        match self {
            Self::Python => "rqd.conf",
            Self::Rust => "rqd.yaml",
        }
    }
}

/// The file that either RQD's variable names.
pub(super) fn named_file(variables: &Variables) -> Result<Option<(Dialect, PathBuf)>> {
    let named = |dialect: Dialect| {
        Some((dialect, variables.path(dialect.file_variable()).map(Path::to_owned)?))
    };
    match Dialect::ALL.map(named) {
        [Some((one, _)), Some((other, _))] => bail!(
            "both {} and {} are set; choose a file with --config",
            one.file_variable(),
            other.file_variable()
        ),
        [python, rust] => Ok(python.or(rust)),
    }
}

/// Complaints about the variables of an RQD whose config is not the one that was read.
pub(super) fn unread_variables(variables: &Variables, read: Option<Dialect>) -> Vec<String> {
    let others = Dialect::ALL.into_iter().filter(|dialect| Some(*dialect) != read);
    let complaints = others.flat_map(|dialect| {
        let names = variables.names().filter(move |name| dialect.reads(name));
        names.map(move |name| format!("{name} is ignored: it goes with an {}", dialect.file_name()))
    });
    complaints.collect()
}

struct Host {
    is_windows: bool,
    is_root: bool,
    kernel_release: Option<String>,
    /// RQD counts the whole machine's CPUs, whatever cpuset it is in.
    sockets: usize,
    cores: usize,
    threads: usize,
}

impl Host {
    fn survey(is_root: bool) -> Self {
        let cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let threads = System::new_with_specifics(cpus).map_or(1, |system| system.cpus().len());
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let sockets: BTreeSet<_> =
            cpuinfo.lines().filter(|line| line.starts_with("physical id")).collect();
        Self {
            is_windows: cfg!(windows),
            is_root,
            kernel_release: System::kernel_version().ok(),
            sockets: sockets.len().max(1),
            cores: System::physical_core_count().unwrap_or(threads).max(1),
            threads,
        }
    }

    fn threads_per_core(&self) -> usize {
        (self.threads / self.cores).max(1)
    }
}
