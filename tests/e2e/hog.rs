//! Commands that use memory.

/// Shell text that takes `mib` MiB in the way that `how` names, prints `holding`, keeps them for
/// `seconds`, and exits 0.
pub(crate) fn command(how: &str, mib: usize, seconds: f64) -> String {
    format!("{} --hog {how} {mib} {seconds}", crate::rig::own_executable().display())
}

pub(crate) fn hold(mib: usize, seconds: f64) -> String {
    command("private", mib, seconds)
}
