//! The config and the folders of an installation.

use std::fs;

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::host::{self, Access, Label, reserve_directory, retry_while_in_use};

use super::{Undo, account::ServiceAccount};
use crate::{
    config::{self, Settings},
    net::Address,
    platform::{data_dir, installed_config, service_log_dir},
};

/// The settings that the service will have. It changes nothing.
pub(super) fn check_config(schedulers: &[Address], is_installed: bool) -> Result<Settings> {
    let path = installed_config();
    if !path.exists() {
        return Ok(Settings::defaults()?);
    }
    // Until an installation has closed the folder, any user could have put a config there.
    if !is_installed {
        host::check_owner(&path).context("the config is not an administrator's; remove it")?;
    }
    let settings = Settings::of_file(&path)?;
    config::check(&settings).with_context(|| format!("in {}", path.display()))?;
    ensure!(
        schedulers.is_empty() || schedulers == settings.scheduler,
        "{} has another scheduler, and is never overwritten; set `scheduler` there",
        path.display()
    );
    Ok(settings)
}

pub(super) fn write_config(schedulers: &[Address], undo: &mut Undo) -> Result<()> {
    let path = installed_config();
    let unwritable = || format!("cannot write {}", installed_config().display());
    if !path.exists() {
        let text = config::sample(schedulers, None).replace('\n', "\r\n");
        undo.push(move || fs::remove_file(installed_config()).with_context(unwritable));
        fs::write(&path, text).with_context(unwritable)?;
    }
    host::give_to_administrators(&path).with_context(unwritable)
}

/// Makes the data folders, or mends their rights. `old` is the account of the service that is there.
pub(super) fn prepare_data(
    account: &ServiceAccount,
    old: Option<&ServiceAccount>,
    undo: &mut Undo,
) -> Result<()> {
    if old.is_none_or(|old| old.sid != account.sid) {
        if let Some(old) = old.cloned() {
            undo.push(move || reserve_folders(&old));
        }
        move_foreign_state_aside(account, undo)?;
    }
    reserve_folders(account)
}

/// Frames run as `account` too, and the labels are what keeps them out. They read their scripts
/// from the state.
fn reserve_folders(account: &ServiceAccount) -> Result<()> {
    let folders = [
        (data_dir(), Access::Read, Label::Closed),
        (data_dir().join("state"), Access::Full, Label::ReadOnly),
        (service_log_dir(), Access::Full, Label::Closed),
    ];
    folders.into_iter().try_for_each(|(path, access, label)| {
        reserve_directory(&path, Some((&account.sid, access)))
            .and_then(|()| label.apply_to(&path))
            .with_context(|| format!("cannot reserve {} for {account}", path.display()))
    })
}

/// For the files that the settings name, which may be elsewhere or have been moved in. Frames need
/// the authorities' certificates to call the agent.
pub(super) fn label_named_files(settings: &Settings) {
    let authorities = settings.tls.towards_self().tls_ca.filter(|it| it.starts_with(data_dir()));
    let passwords = settings.shares.drive_credentials.clone();
    for (path, label) in [(authorities, Label::ReadOnly), (passwords, Label::Closed)] {
        if let Some(path) = path
            && let Err(cause) = label.apply_to(&path)
        {
            tracing::warn!("cannot set what frames may do with {}: {cause}", path.display());
        }
    }
}

/// An agent trusts no record that another account wrote.
fn move_foreign_state_aside(account: &ServiceAccount, undo: &mut Undo) -> Result<()> {
    let state = data_dir().join("state");
    if host::is_owned_by(&state.join("attempts"), &account.sid).unwrap_or(true) {
        return Ok(());
    }
    let shown = state.display().to_string();
    ensure!(!has_attempts(), "frames of another account remain in {shown}; let them end first");
    let aside = state.with_extension(format!("{:08x}.old", fastrand::u32(..)));
    retry_while_in_use(|| fs::rename(&state, &aside))
        .with_context(|| format!("cannot move {shown} aside; stop the agent that uses it"))?;
    undo.push(move || {
        // What the new account made, if it came that far.
        let _ = retry_while_in_use(|| fs::remove_dir_all(&state));
        fs::rename(&aside, &state).with_context(|| format!("cannot move {shown} back"))
    });
    Ok(())
}

pub(super) fn has_attempts() -> bool {
    fs::read_dir(data_dir().join(r"state\attempts")).is_ok_and(|mut found| found.next().is_some())
}
