//! Asking logind who is at this host's desktop.

/// A user with a graphical session. A host without logind has none.
pub(crate) fn desktop_user() -> Option<String> {
    let loginctl = |arguments: &[&str]| super::run("loginctl", arguments).unwrap_or_default();
    let sessions = loginctl(&["list-sessions", "--no-legend"]);
    sessions.lines().filter_map(|line| line.split_whitespace().next()).find_map(|id| {
        let facts = loginctl(&["show-session", "--", id]);
        let fact = |name| facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        // A login screen has a session too, and one that is closing holds only leftover processes.
        let is_in_use = matches!(fact("Type")?, "x11" | "wayland")
            && fact("Class")? == "user"
            && fact("State")? != "closing";
        Some(fact("Name")?.to_owned()).filter(|_| is_in_use)
    })
}
