//! What an installation adds to the registry, apart from the service and the `PATH`.

use std::path::Path;

use anyhow::{Context, Result};
use windows_registry::LOCAL_MACHINE;

use super::NAME;

/// What Windows runs in each user's session at their logon.
const RUN: &str = r"SOFTWARE\Microsoft\Windows\CurrentVersion\Run";
const EVENT_SOURCES: &str = r"SYSTEM\CurrentControlSet\Services\EventLog\Application";
/// Its messages 1 to 1000 are the event's own text and no more.
const MESSAGE_FILE: &str = r"%SystemRoot%\System32\EventCreate.exe";

/// The policy "Do not forcefully unload the users registry at user logoff".
const POLICIES: &str = r"SOFTWARE\Policies\Microsoft\Windows\System";
const KEEP_PROFILES: &str = "DisableForceUnload";
/// A value of that name in here says that an installation set the policy, and not the site.
const OWN_POLICIES: &str = r"SOFTWARE\framewarden";

pub(super) fn add_entries(program: &Path) -> Result<()> {
    let helper = format!(r#""{}" service desktop-helper"#, program.display());
    let written = LOCAL_MACHINE.create(RUN).and_then(|key| key.set_string(NAME, helper));
    written.context("cannot have the desktop helper start at each logon")?;
    add_event_source()
}

pub(super) fn add_event_source() -> Result<()> {
    let source = LOCAL_MACHINE.create(format!(r"{EVENT_SOURCES}\{NAME}"));
    let written = source.and_then(|source| {
        source.set_expand_string("EventMessageFile", MESSAGE_FILE)?;
        // Errors, warnings and information.
        source.set_u32("TypesSupported", 0b111)
    });
    written.context("cannot register with the Event Log")
}

/// When a service stops, Windows unloads its account's part of the registry, and the keys that its
/// frames have open go dead. A site's own choice for this policy is left alone.
pub(super) fn keep_profiles_loaded() -> Result<()> {
    if number(POLICIES, KEEP_PROFILES).is_some() {
        return Ok(());
    }
    let set = |key| LOCAL_MACHINE.create(key)?.set_u32(KEEP_PROFILES, 1);
    set(OWN_POLICIES)
        .and_then(|()| set(POLICIES))
        .context("cannot set the policy DisableForceUnload")
}

pub(super) fn remove_entries() -> Result<()> {
    if has_helper_entry() {
        remove_value(RUN, NAME)?;
    }
    if number(OWN_POLICIES, KEEP_PROFILES).is_some() && are_profiles_kept_loaded() {
        remove_value(POLICIES, KEEP_PROFILES)?;
    }
    for key in [OWN_POLICIES, &format!(r"{EVENT_SOURCES}\{NAME}")] {
        if LOCAL_MACHINE.open(key).is_ok() {
            LOCAL_MACHINE.remove_tree(key).with_context(|| format!(r"cannot remove HKLM\{key}"))?;
        }
    }
    Ok(())
}

pub(super) fn has_helper_entry() -> bool {
    text(RUN, NAME).is_some()
}

pub(super) fn are_profiles_kept_loaded() -> bool {
    number(POLICIES, KEEP_PROFILES) == Some(1)
}

/// A value below `HKEY_LOCAL_MACHINE`.
pub(super) fn number(key: &str, name: &str) -> Option<u32> {
    LOCAL_MACHINE.open(key).ok()?.get_u32(name).ok()
}

/// Likewise.
pub(super) fn text(key: &str, name: &str) -> Option<String> {
    LOCAL_MACHINE.open(key).ok()?.get_string(name).ok()
}

fn remove_value(key: &str, name: &str) -> Result<()> {
    let removed = LOCAL_MACHINE.create(key).and_then(|key| key.remove_value(name));
    removed.with_context(|| format!(r"cannot remove {name} from HKLM\{key}"))
}
