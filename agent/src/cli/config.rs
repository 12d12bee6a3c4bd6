//! `framewarden config`

use anyhow::Result;
use clap::Subcommand;

use super::{print, serve::Args};
use crate::config;

#[derive(Subcommand)]
pub(super) enum Config {
    /// Fail if the settings have a mistake. Reads the service's config unless another is named
    Check(Args),
    /// Print each effective setting and its origin, as a config file
    Show(Args),
}

pub(super) fn main(command: Config) -> Result<u8> {
    let _log = super::start_logging(tracing::Level::WARN);
    match command {
        Config::Check(Args { settings, .. }) => config::check(&settings).map(|()| 0),
        Config::Show(Args { settings, .. }) => {
            // Settings that are wrong are the ones that most need to be seen.
            if let Err(error) = config::check(&settings) {
                tracing::warn!("the agent would not start: {error:#}");
            }
            print(&config::show(&settings)?)
        }
    }
}
