//! `framewarden config`

use anyhow::{Result, ensure};
use clap::Subcommand;

use super::{SettingsArgs, print};
use crate::config;

#[derive(Subcommand)]
pub(super) enum Config {
    /// Say what was read, and fail if it cannot work. Reads the service's config unless another is named
    Check(SettingsArgs),
    /// Print each effective setting and its origin, as a config file
    Show(SettingsArgs),
}

pub(super) fn main(command: Config) -> Result<u8> {
    let _log = super::start_logging(tracing::Level::WARN);
    match command {
        Config::Check(SettingsArgs { settings, .. }) => {
            print(&settings.provenance.describe())?;
            config::check(&settings)?;
            let faults = config::faults_on_this_host(&settings);
            ensure!(faults.is_empty(), "{}", faults.join("; "));
            print("The settings have no mistake.")
        }
        Config::Show(SettingsArgs { settings, .. }) => {
            // Settings that are wrong are the ones that most need to be seen.
            if let Err(error) = config::check(&settings) {
                tracing::warn!("the agent would not start: {error:#}");
            }
            print(&config::show(&settings)?)
        }
    }
}
