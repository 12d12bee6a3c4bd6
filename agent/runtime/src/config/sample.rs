//! The config file that an installation starts with.

use crate::net::Address;

/// Every key is explained, and only what an installed agent needs is set.
pub fn sample(schedulers: &[Address], reboot_command: Option<&str>) -> String {
    let schedulers: Vec<_> = schedulers.iter().map(Address::to_string).collect();
    let lines =
        include_str!("../../../../packaging/framewarden.toml").lines().map(|line| match line {
            _ if line.starts_with("#reboot-command =")
                && let Some(reboot_command) = reboot_command =>
            {
                format!("reboot-command = {reboot_command:?}")
            }
            _ if line.starts_with("#scheduler =") && !schedulers.is_empty() => {
                format!("scheduler = {schedulers:?}")
            }
            _ => line.to_owned(),
        });
    lines.map(|line| line + "\n").collect()
}
