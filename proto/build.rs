//! Compiles the `.proto` files with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

/// The messages that the stub keeps as JSON. The names of their fields are part of its format.
const STORED: [&str; 10] = [
    "AttemptEnded",
    "FramesGivenUp",
    "Job",
    "JobEnded",
    "JobSummary",
    "Process",
    "Resources",
    "Tally",
    "UsageTotals",
    "Waits",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=opencue");
    println!("cargo::rerun-if-changed=framewarden");

    let files = ["opencue/rqd.proto", "opencue/show.proto", "framewarden/v1/stub.proto"];
    let descriptors = protox::compile(files, ["."])?;

    let mut without_comments = descriptors.clone();
    for file in &mut without_comments.file {
        file.source_code_info = None;
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), without_comments.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure().btree_map(".");
    for name in STORED {
        let derive = "#[derive(serde::Serialize, serde::Deserialize)]";
        let path = format!(".framewarden.v1.{name}");
        builder = builder
            .message_attribute(&path, format!("{derive} #[serde(default)]"))
            .enum_attribute(&path, derive);
    }
    builder.compile_fds(descriptors)?;
    Ok(())
}
