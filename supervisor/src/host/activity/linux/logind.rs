//! People's sessions, from `loginctl`. logind's own files lack the idle hint.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

#[derive(Debug, PartialEq)]
pub(super) struct Session {
    pub(super) id: String,
    pub(super) user: String,
    pub(super) presence: Presence,
}

/// What a session shows of its user.
#[derive(Debug, PartialEq)]
pub(super) enum Presence {
    /// Locked, or switched away from.
    Away,
    /// A desktop that has not said that it is idle, and whose input may come from the network.
    Active,
    IdleSince(SystemTime),
    /// A local desktop that has never said either way, as some never do, or a console, on which
    /// one may have been started. Input devices must tell.
    AtTheSeat,
    /// A login over the network or a serial line.
    Terminal {
        tty: Option<PathBuf>,
        leader: Option<u32>,
    },
}

pub(super) fn sessions() -> Result<Vec<Session>, String> {
    let mut tries = 0;
    loop {
        let ids = session_ids()?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        match show(&ids) {
            // A session may have ended between the two calls.
            Err(_) if tries < 2 => tries += 1,
            shown => return Ok(shown?.split("\n\n").filter_map(parse).collect()),
        }
    }
}

/// A user with a desktop, locked or not. A host without logind has none.
pub fn desktop_user() -> Option<String> {
    // One at a time, so that a session which has just ended hides no other.
    let ids = session_ids().ok()?;
    ids.chunks(1).find_map(|id| user_if_desktop(&show(id).ok()?).map(String::from))
}

fn session_ids() -> Result<Vec<String>, String> {
    let list = loginctl(&["list-sessions", "--no-legend"])?;
    Ok(list.lines().filter_map(|line| line.split_whitespace().next()).map(String::from).collect())
}

fn show(ids: &[String]) -> Result<String, String> {
    let ids = ids.iter().map(String::as_str);
    loginctl(&["show-session", "--"].into_iter().chain(ids).collect::<Vec<_>>())
}

fn loginctl(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("loginctl");
    // Newer ones would report their exit there, and systemd complain of that each time.
    let output = command.args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run loginctl: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(complaint.lines().next().map_or(output.status.to_string(), String::from));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn property<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.filter(|value| !value.is_empty())
}

/// A login screen, a cron job and leftover processes have sessions too.
fn is_a_persons(properties: &str) -> bool {
    property(properties, "Class").is_some_and(|class| class.starts_with("user"))
        && property(properties, "State") != Some("closing")
}

fn is_graphical(properties: &str) -> bool {
    matches!(property(properties, "Type"), Some("x11" | "wayland" | "mir"))
}

fn user_if_desktop(properties: &str) -> Option<&str> {
    property(properties, "Name").filter(|_| is_a_persons(properties) && is_graphical(properties))
}

/// `None` for a session that is no person's.
fn parse(properties: &str) -> Option<Session> {
    if !is_a_persons(properties) {
        return None;
    }
    let property = |name| property(properties, name);
    let is = |name, value| property(name) == Some(value);
    // Zero until the desktop first sets the hint.
    let hinted = property("IdleSinceHint").and_then(|micros| micros.parse().ok());
    let hinted = hinted.filter(|micros| *micros > 0).map(Duration::from_micros);
    let hinted = hinted.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
    let is_graphical = is_graphical(properties);
    let is_local = property("Seat").is_some() && !is("Remote", "yes");

    let presence = if !is_graphical && !is_local {
        Presence::Terminal {
            tty: property("TTY").map(|name| Path::new("/dev").join(name)),
            leader: property("Leader").and_then(|pid| pid.parse().ok()),
        }
    } else if is_graphical && is("IdleHint", "yes") {
        hinted.map_or(Presence::Away, Presence::IdleSince)
    } else if is("LockedHint", "yes") || is("Active", "no") {
        Presence::Away
    } else if is_local && (hinted.is_none() || !is_graphical) {
        Presence::AtTheSeat
    } else {
        Presence::Active
    };
    Some(Session { id: property("Id")?.into(), user: property("Name")?.into(), presence })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    /// The first of two lines with one name counts, so `words` override.
    fn presence(words: &str) -> Option<Presence> {
        let usual = "Id=2 Name=ann Class=user Type=x11 State=active IdleHint=no IdleSinceHint=0";
        parse(&format!("{words} {usual}").replace(' ', "\n")).map(|session| session.presence)
    }

    #[test]
    fn a_desktop_is_taken_at_its_word_or_else_by_where_it_is() {
        let since = SystemTime::UNIX_EPOCH + Duration::from_secs(5);
        for (words, expected) in [
            ("Seat=seat0", Presence::AtTheSeat),
            ("Seat=seat0 Type=tty IdleHint=yes IdleSinceHint=5000000", Presence::AtTheSeat),
            ("Seat=", Presence::Active),
            ("Seat=seat0 Remote=yes", Presence::Active),
            ("Seat=seat0 IdleSinceHint=5000000", Presence::Active),
            ("IdleHint=yes IdleSinceHint=5000000", Presence::IdleSince(since)),
            ("LockedHint=yes Type=wayland", Presence::Away),
            ("Seat=seat0 Active=no", Presence::Away),
        ] {
            assert_eq!(presence(words), Some(expected), "{words}");
        }
    }

    #[test]
    fn only_peoples_sessions_count() {
        let others = ["Class=greeter", "Class=background", "Class=manager", "State=closing"];
        assert_eq!(others.map(presence), [None, None, None, None]);
        assert_eq!(
            presence("Class=user-early Type=tty TTY=pts/3 Leader=77"),
            Some(Presence::Terminal { tty: Some("/dev/pts/3".into()), leader: Some(77) })
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_odd_property_hides_a_session(
            words in vec("(Type|TTY|Leader|Seat|Idle(Since)?Hint|Classy|é)=?([0-9]{0,22}|yes|\\PC{0,4})", 0..8),
        ) {
            prop_assert!(presence(&words.join(" ")).is_some());
        }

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
