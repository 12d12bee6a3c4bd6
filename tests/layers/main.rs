//! Holds the direction of imports, which the compiler does not do within a crate.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests fail by panicking")]

mod imports;

use std::path::{Path, PathBuf};

use imports::{Imports, Platform};
use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};

/// The agent's modules, innermost first. Each may import only those before it.
const LAYERS: &[&str] = &[
    "units",
    "text",
    "model",
    "platform",
    "net",
    "config",
    "hostname",
    "machine",
    "framelog",
    "usage_log",
    "runtime",
    "api",
    "opencue",
    "metrics",
    "serve",
    "stub",
    "service",
    "cli",
    "main",
];

/// The modules that must work under any scheduler and any protocol.
const CORE: &[&str] =
    &["units", "text", "model", "platform", "machine", "framelog", "usage_log", "runtime"];

/// Crates and names that belong to a protocol.
const PROTOCOL_WORDS: &[&str] = &["framewarden_proto", "tonic", "prost", "CUE_", "CUE3"];

/// These wait for whoever reads the stream.
const STREAM_WORDS: &[&str] = &["stdout()", "stderr()", "print!", "println!", "dbg!"];

/// All that may use them: the two ways to print, and commands that have no frames in their care.
const PRINTERS: &[&str] =
    &["cli/output.rs", "cli/logging.rs", "cli/logs.rs", "cli/top/", "service/"];

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

fn layer_of(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

fn outward_imports(imports: &Imports) -> Vec<String> {
    let rank = |file: &str| {
        let rank = LAYERS.iter().position(|layer| *layer == layer_of(file));
        rank.unwrap_or_else(|| panic!("{file} is in no layer; add its module to LAYERS"))
    };
    let outward = imports.edges().filter(|(from, to)| rank(from) < rank(to));
    outward.map(|(from, to)| format!("{from} imports {to}")).collect()
}

/// Each set of files that import one another, as the imports among them.
fn rings(imports: &Imports) -> Vec<String> {
    let graph: DiGraphMap<&str, ()> = imports.edges().collect();
    let describe = |ring: Vec<&str>| {
        let within = imports.edges().filter(|(from, to)| ring.contains(from) && ring.contains(to));
        within.map(|(from, to)| format!("{from} -> {to}")).collect::<Vec<_>>().join(", ")
    };
    tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1).map(describe).collect()
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn the_agents_imports_point_inwards() {
    for platform in Platform::ALL {
        assert_none(&outward_imports(&Imports::read(&source("agent/src/main.rs"), platform)));
    }
}

#[test]
fn no_files_of_the_agent_import_each_other() {
    for platform in Platform::ALL {
        assert_none(&rings(&Imports::read(&source("agent/src/main.rs"), platform)));
    }
}

#[test]
fn no_files_of_the_supervisor_import_each_other() {
    for platform in Platform::ALL {
        assert_none(&rings(&Imports::read(&source("supervisor/src/lib.rs"), platform)));
    }
}

#[test]
fn the_core_knows_no_protocol() {
    for platform in Platform::ALL {
        let imports = Imports::read(&source("agent/src/main.rs"), platform);
        let mut faults = Vec::new();
        for file in imports.files().filter(|file| CORE.contains(&layer_of(file))) {
            let text = std::fs::read_to_string(source("agent/src").join(file)).unwrap();
            let named = PROTOCOL_WORDS.iter().filter(|word| text.contains(**word));
            faults.extend(named.map(|word| format!("{file} names {word}")));
        }
        assert_none(&faults);
    }
}

#[test]
fn nothing_that_guards_frames_prints() {
    for platform in Platform::ALL {
        let imports = Imports::read(&source("agent/src/main.rs"), platform);
        let mut faults = Vec::new();
        for file in imports.files().filter(|file| !PRINTERS.iter().any(|it| file.starts_with(it))) {
            let text = std::fs::read_to_string(source("agent/src").join(file)).unwrap();
            let used = STREAM_WORDS.iter().filter(|word| text.contains(**word));
            faults.extend(used.map(|word| format!("{file} uses {word}; log it, or use a spool")));
        }
        assert_none(&faults);
    }
}

#[test]
fn the_checks_see_through_re_exports_macros_and_platforms() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("model")).unwrap();
    for (file, text) in [
        ("main.rs", "mod model; mod runtime; #[cfg(test)] mod cli;"),
        ("runtime.rs", "use crate::model::Frame as Renamed; pub fn start(_: Renamed) {}"),
        ("model/mod.rs", r#"#[cfg_attr(windows, path = "win.rs")] mod os; pub use os::*;"#),
        ("model/os.rs", "pub struct Frame;"),
        ("model/win.rs", "pub struct Frame; fn f() { dbg!(crate::runtime::start); }"),
    ] {
        std::fs::write(dir.path().join(file), text).unwrap();
    }
    let [unix, windows] = Platform::ALL.map(|on| Imports::read(&dir.path().join("main.rs"), on));
    assert_none(&outward_imports(&unix));
    assert_none(&rings(&unix));
    assert_eq!(outward_imports(&windows), ["model/win.rs imports runtime.rs"]);
    assert_eq!(rings(&windows), ["model/win.rs -> runtime.rs, runtime.rs -> model/win.rs"]);
}
