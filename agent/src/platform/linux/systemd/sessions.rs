//! Asking logind who is at this host's desktop.

/// A user with a graphical session. A host without logind has none.
pub(crate) fn desktop_user() -> Option<String> {
    let loginctl = |arguments: &[&str]| super::run("loginctl", arguments).unwrap_or_default();
    let sessions = loginctl(&["list-sessions", "--no-legend"]);
    let mut ids = sessions.lines().filter_map(|line| line.split_whitespace().next());
    ids.find_map(|id| user_if_desktop(&loginctl(&["show-session", "--", id])).map(String::from))
}

fn user_if_desktop(facts: &str) -> Option<&str> {
    let fact = |name| facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    // A login screen has a session too, and one that is closing holds only leftover processes.
    let is_in_use = matches!(fact("Type")?, "x11" | "wayland")
        && fact("Class")? == "user"
        && fact("State")? != "closing";
    fact("Name").filter(|_| is_in_use)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_a_persons_open_desktop_counts_whatever_else_is_listed(
            name in "[a-z= é]{1,8}",
            (kind, is_graphical) in select(&[("x11", true), ("wayland", true), ("tty", false)][..]),
            (class, is_a_person) in select(&[("user", true), ("greeter", false)][..]),
            (state, is_open) in select(&[("active", true), ("online", true), ("closing", false)][..]),
            mut lines in vec("(Name|Type|Class|State)?[ sé](Name|Type)?=?(tty|\\PC{0,4})", 0..8),
            places: [prop::sample::Index; 4],
        ) {
            let facts = [("Name", &*name), ("Type", kind), ("Class", class), ("State", state)];
            for ((key, value), place) in facts.into_iter().zip(places) {
                lines.insert(place.index(lines.len() + 1), format!("{key}={value}"));
            }
            let (shown, counts) = (lines.join("\n"), is_graphical && is_a_person && is_open);
            prop_assert_eq!(user_if_desktop(&shown), counts.then_some(&*name));
        }
    }
}
