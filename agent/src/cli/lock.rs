//! `framewarden lock`

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) async fn lock(_: Args) -> Result<u8> {
    bail!("this command is not available yet")
}

pub(super) async fn unlock(_: Args) -> Result<u8> {
    bail!("this command is not available yet")
}
