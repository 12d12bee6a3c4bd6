//! The scheduled task that tries a failed start again. The service manager does so only for a
//! process that has run, and not after a refused logon or a timeout at boot.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::host;

use super::NAME;
use crate::{
    platform::{data_dir, service_log_dir, windows_dir},
    text::printable,
};

/// As for a share, more tries with a wrong password would keep the account locked.
pub(super) const INTERVAL_MINUTES: u32 = 15;

pub(super) fn exists() -> bool {
    windows_dir().join(r"System32\Tasks").join(NAME).exists()
}

/// Replaces one that is there.
pub(super) fn add(program: &Path) -> Result<()> {
    // Only administrators can write here.
    let file = data_dir().join("task.xml");
    let text = format!("\u{feff}{}", definition(program));
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(&file, bytes).with_context(|| format!("cannot write {}", file.display()))?;
    let added = schtasks(&["/create", "/xml", &file.to_string_lossy()]);
    let _ = fs::remove_file(file);
    added.context("cannot schedule the task that tries a failed start again")
}

pub(super) fn remove() -> Result<()> {
    schtasks(&["/delete"]).with_context(|| format!("cannot remove the scheduled task {NAME}"))
}

/// Tells the task whether the service is meant to be stopped. Its exit code cannot, since Windows
/// may leave that at 0 where the process never ran.
pub(super) fn note_stop(is_on_purpose: bool) {
    let _ = if is_on_purpose {
        fs::write(stop_file(), "stopped")
    } else {
        fs::remove_file(stop_file())
    };
}

/// A boot ends that, as the service then starts in any case.
pub(super) fn is_stopped_on_purpose() -> bool {
    let noted = fs::metadata(stop_file()).and_then(|file| file.modified());
    noted.is_ok_and(|at| at.elapsed().unwrap_or_default() < host::uptime())
}

fn stop_file() -> PathBuf {
    service_log_dir().join("stopped.txt")
}

/// Flags could not have it run on a battery.
fn definition(program: &Path) -> String {
    let program = program.to_string_lossy().replace('&', "&amp;");
    format!(
        r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo>
    <Description>Starts the {NAME} service if its last start has failed.</Description>
  </RegistrationInfo>
  <Triggers>
    <TimeTrigger>
      <Repetition><Interval>PT{INTERVAL_MINUTES}M</Interval></Repetition>
      <StartBoundary>2020-01-01T00:00:00</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="System"><UserId>S-1-5-18</UserId></Principal>
  </Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
  </Settings>
  <Actions Context="System">
    <Exec>
      <Command>"{program}"</Command>
      <Arguments>service start --if-failed</Arguments>
    </Exec>
  </Actions>
</Task>
"#
    )
}

fn schtasks(words: &[&str]) -> Result<()> {
    let mut schtasks = Command::new(windows_dir().join(r"System32\schtasks.exe"));
    let said = schtasks.args(words).args(["/tn", NAME, "/f"]).output();
    let said = said.context("cannot run schtasks")?;
    let why = String::from_utf8_lossy(&said.stderr);
    ensure!(said.status.success(), "schtasks failed: {}", printable(why.trim()));
    Ok(())
}
