//! What the compiler cannot hold by the crates' dependencies alone.

#![allow(clippy::unwrap_used, reason = "tests fail by panicking")]

use std::{fs, path::Path};

use walkdir::WalkDir;

/// These wait for whoever reads the stream.
const STREAM_WORDS: &[&str] = &["stdout()", "stderr()", "print!", "println!", "dbg!"];

/// All that may use them: the two ways to print, and commands that have no frames in their care.
const PRINTERS: &[&str] =
    &["cli/output.rs", "cli/logging.rs", "cli/logs.rs", "cli/top/", "service/"];

/// Each use of one of `words` in the source below `folder`, with its file's path from there.
fn uses(folder: &str, words: &[&str]) -> Vec<String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let files = WalkDir::new(&folder).into_iter().map(|entry| entry.unwrap().into_path());
    let mut found = Vec::new();
    for file in files.filter(|path| path.is_file()) {
        let text = fs::read_to_string(&file).unwrap();
        let name = file.strip_prefix(&folder).unwrap().to_str().unwrap().replace('\\', "/");
        let used = words.iter().filter(|word| text.contains(**word));
        found.extend(used.map(|word| format!("{name} uses {word}")));
    }
    found
}

#[test]
fn nothing_that_guards_frames_prints() {
    let mut found = ["src", "runtime/src", "model/src"].map(|it| uses(it, STREAM_WORDS)).concat();
    assert!(found.iter().any(|it| it.starts_with("cli/output.rs")), "the search finds nothing");
    found.retain(|it| !PRINTERS.iter().any(|printer| it.starts_with(printer)));
    assert_eq!(found, [""; 0], "log it, or use a spool");
}

#[test]
fn the_model_uses_none_of_the_standard_librarys_io() {
    assert_eq!(uses("model/src", &["fs::", "env::", "thread::", "process::", "Socket::"]), [""; 0]);
}
