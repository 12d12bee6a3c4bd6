//! `framewarden config`

use anyhow::Result;
use clap::Subcommand;

use super::serve::Args;
use crate::config;

#[derive(Subcommand)]
pub(super) enum Config {
    /// Fail if the settings have a mistake. Reads the service's config unless another is named
    Check(Args),
}

pub(super) fn main(Config::Check(Args { settings, .. }): Config) -> Result<u8> {
    let _log = super::start_logging(tracing::Level::WARN);
    config::check(&settings).map(|()| 0)
}
