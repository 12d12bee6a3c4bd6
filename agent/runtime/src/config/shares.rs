//! Settings for how this host reaches the farm's storage.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};

use super::{LogRoot, drive::Drive};

#[derive(Args, Clone, Debug)]
pub struct ShareSettings {
    /// Write the logs that a scheduler puts below FROM below TO instead
    #[arg(long, value_name = "FROM=TO")]
    pub log_root_map: Vec<LogRoot>,

    /// On Windows, a share to keep connected for frames, as in P:=\\nas\projects
    #[arg(long, value_name = "DRIVE=SHARE")]
    pub map_drives: Vec<Drive>,

    /// A file with a user and a password for each of their servers [default: the agent's account]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub drive_credentials: Option<PathBuf>,
}

impl ShareSettings {
    pub(super) fn check(&self) -> Result<()> {
        for root in &self.log_root_map {
            let to = root.to().display();
            ensure!(
                root.to().is_absolute(),
                "log-root-map leads to {to}, which is not a whole path here"
            );
        }
        ensure!(
            cfg!(windows) || self.map_drives.is_empty(),
            "map-drives is for Windows; remove it, and mount the shares"
        );
        let mut letters: Vec<_> =
            self.map_drives.iter().filter_map(|it| it.letter.as_ref()).collect();
        while let Some(letter) = letters.pop() {
            ensure!(!letters.contains(&letter), "map-drives has {letter} twice; remove one");
        }
        #[cfg(windows)]
        super::DriveCredentials::read(self.drive_credentials.as_deref())?;
        Ok(())
    }
}
