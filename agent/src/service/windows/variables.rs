//! The service's environment. Windows adds its account's variables, which any frame can set with
//! `setx`: at the next start they would be settings, and folders to load libraries from.

use std::{collections::BTreeMap, env};

use anyhow::{Context, Result};
use framewarden_supervisor::host;
use windows_registry::LOCAL_MACHINE;

use super::NAME;
use crate::platform::SYSTEM_VARIABLES;

/// These are only handed on to frames, and the machine has other values or none.
const OF_THE_ACCOUNT: [&str; 10] = [
    "APPDATA",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "TEMP",
    "TMP",
    "USERDNSDOMAIN",
    "USERDOMAIN",
    "USERNAME",
    "USERPROFILE",
];

/// Leaves the machine's variables, and those that an administrator has set for the service.
pub(super) fn drop_the_accounts() -> Result<()> {
    let of_machine = host::machine_variables().context("cannot read the machine's variables")?;
    let key = LOCAL_MACHINE.open(format!(r"SYSTEM\CurrentControlSet\Services\{NAME}"));
    let of_service = key.and_then(|key| key.get_multi_string("Environment")).unwrap_or_default();
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let given: Vec<_> = env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    // SAFETY: on Windows any thread may change the environment at any time.
    unsafe {
        given
            .iter()
            .filter(|(name, _)| !name.contains('='))
            .for_each(|(name, _)| env::remove_var(name));
        for (name, value) in trusted(&given, &of_machine, &of_service) {
            env::set_var(name, value);
        }
    }
    Ok(())
}

fn trusted<'a>(
    given: &'a [(String, String)],
    of_machine: &'a [String],
    of_service: &'a [String],
) -> Vec<(&'a str, &'a str)> {
    let is_among =
        |names: &[&str], name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name));
    let split = |entry: &'a String| entry.split_once('=').filter(|(name, _)| !name.is_empty());
    let given = given.iter().map(|(name, value)| (&**name, &**value));
    let needed = given.filter(|(name, _)| is_among(&SYSTEM_VARIABLES, name));
    let of_machine =
        of_machine.iter().filter_map(split).filter(|(name, _)| !is_among(&OF_THE_ACCOUNT, name));
    // The last of a name counts.
    let all = needed.chain(of_machine).chain(of_service.iter().filter_map(split));
    let by_name: BTreeMap<_, _> = all.map(|entry| (entry.0.to_uppercase(), entry)).collect();
    by_name.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_account_chooses_no_setting_and_no_folder_of_the_agents() {
        let given = [
            ("FRAMEWARDEN_ALLOW_USERS", "frame"),
            ("PATH", "machine;frame"),
            ("PROGRAMDATA", "frame"),
            ("Temp", "account"),
            ("windir", "given"),
        ];
        let given = given.map(|(name, value)| (name.into(), value.into()));
        let of_machine =
            ["=C:=x", "A=1", "B=1=1", "Path=machine", "ProgramData=machine", "TEMP=machine"];
        assert_eq!(
            trusted(&given, &of_machine.map(String::from), &["a=2".into(), String::new()]),
            [
                ("a", "2"),
                ("B", "1=1"),
                ("Path", "machine"),
                ("ProgramData", "machine"),
                ("Temp", "account"),
                ("windir", "given"),
            ]
        );
    }
}
