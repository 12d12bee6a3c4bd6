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
        let list = loginctl(&["list-sessions", "--no-legend"])?;
        let ids: Vec<_> = list.lines().filter_map(|line| line.split_whitespace().next()).collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        match loginctl(&[&["show-session", "--"], &ids[..]].concat()) {
            // A session may have ended between the two calls.
            Err(_) if tries < 2 => tries += 1,
            shown => return Ok(shown?.split("\n\n").filter_map(parse).collect()),
        }
    }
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

/// `None` for a session that is no person's: a login screen, a cron job, or leftover processes.
fn parse(properties: &str) -> Option<Session> {
    let property = |name| {
        let value = properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty())
    };
    let is = |name, value| property(name) == Some(value);
    if !property("Class")?.starts_with("user") || is("State", "closing") {
        return None;
    }
    // Zero until the desktop first sets the hint.
    let hinted = property("IdleSinceHint").and_then(|micros| micros.parse().ok());
    let hinted = hinted.filter(|micros| *micros > 0).map(Duration::from_micros);
    let hinted = hinted.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
    let is_graphical = matches!(property("Type"), Some("x11" | "wayland" | "mir"));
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
    use proptest::{collection::vec, prelude::*};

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
    }
}
