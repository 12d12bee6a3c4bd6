//! `framewarden logs`

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) async fn main(_: Args) -> Result<u8> {
    bail!("this command is not available yet")
}
