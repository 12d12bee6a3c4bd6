//! Who is logged on, and when they last touched the machine, as far as any account can find out.

pub(super) mod helper;

use std::{io, time::Duration};

use helper::{Helper, Report};

use super::Activity;
use crate::{
    Account, Lane,
    win32::{
        desktop,
        session::{self, Program, Session},
    },
};

static SESSIONS: Lane = Lane::new(2);
/// Windows starts these in a session only once somebody has logged on.
const USER_PROGRAMS: [&str; 4] = ["explorer.exe", "rdpclip.exe", "sihost.exe", "taskhostw.exe"];
/// This shows the lock screen.
const LOCK_PROGRAM: &str = "LogonUI.exe";
const REMEDY: &str = "log on again, or run `framewarden service desktop-helper` there";

#[derive(Default)]
pub(super) struct Sensor;

impl Sensor {
    pub(super) async fn look(&mut self) -> Activity {
        SESSIONS.run(look).await
    }
}

/// What is known of one session.
struct Evidence {
    id: u32,
    helper: Helper,
    /// `None` if this account may not ask.
    session: Option<Session>,
    has_user_program: bool,
    has_lock_program: bool,
}

fn look() -> Activity {
    let mut activity = Activity::default();
    match gather() {
        Ok(sessions) => sessions.iter().for_each(|session| session.judge(&mut activity)),
        Err(cause) => activity.blind = Some(format!("cannot list the sessions: {cause}")),
    }
    activity
}

/// A user with a desktop, be it locked or disconnected. In doubt, there is one.
pub async fn desktop_user() -> Option<String> {
    match SESSIONS.run(gather).await {
        Ok(sessions) => sessions.iter().find_map(Evidence::user),
        _ => Some("somebody, for all that this account can see,".into()),
    }
}

fn gather() -> io::Result<Vec<Evidence>> {
    let programs = session::programs()?;
    let own = session::own()?;
    let evidence = |id| {
        let programs: Vec<&Program> = programs.iter().filter(|found| found.session == id).collect();
        let runs = |name: &str| programs.iter().any(|found| found.name.eq_ignore_ascii_case(name));
        let own_idle_time = (id == own).then(desktop::idle_time).flatten();
        Evidence {
            id,
            helper: match own_idle_time {
                Some(idle) => Helper::Said(Report { user: Account::current().name, idle }),
                None => helper::ask(id, &programs),
            },
            session: session::describe(id).ok(),
            has_user_program: USER_PROGRAMS.into_iter().any(runs),
            has_lock_program: runs(LOCK_PROGRAM),
        }
    };
    Ok(helper::sessions(&programs).into_iter().map(evidence).collect())
}

impl Evidence {
    /// `None` at the logon screen.
    fn user(&self) -> Option<String> {
        match (&self.helper, &self.session) {
            (Helper::Said(Report { user, .. }), _) => Some(user.clone()),
            (_, Some(Session { user, .. })) => Some(user.clone()).filter(|user| !user.is_empty()),
            (_, None) => self.has_user_program.then(|| format!("the user of session {}", self.id)),
        }
    }

    fn judge(&self, activity: &mut Activity) {
        let Some(user) = self.user() else { return };
        let is_open = self.session.as_ref().map_or(!self.has_lock_program, |it| it.is_open);
        match (&self.helper, &self.session) {
            (Helper::Said(Report { idle, .. }), _) => {
                activity.note_use(*idle, format!("{user} used the keyboard or the mouse"));
            }
            _ if !is_open => {}
            (_, Some(Session { idle: Some(idle), .. })) => {
                activity.note_use(*idle, format!("{user} used a remote desktop"));
            }
            (Helper::Absent, Some(_)) => {
                let how =
                    format!("{user} has a desktop that is not locked, and no helper; {REMEDY}");
                activity.note_use(Duration::ZERO, how);
            }
            // Nothing is killed for a guess, or for a helper that is slow.
            _ => {
                let why = format!("no helper tells of the input of {user}; {REMEDY}");
                activity.blind = Some(why);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[derive(Debug, PartialEq)]
    enum Verdict {
        Free,
        Blind,
        UsedAgo(Duration),
    }

    fn verdict(evidence: &Evidence) -> Verdict {
        let mut activity = Activity::default();
        evidence.judge(&mut activity);
        match activity {
            Activity { last_use: Some((ago, _)), .. } => Verdict::UsedAgo(ago),
            Activity { blind: Some(_), .. } => Verdict::Blind,
            _ => Verdict::Free,
        }
    }

    /// As an ordinary account sees a session that somebody has logged on to.
    fn guessed(helper: Helper) -> Evidence {
        Evidence { id: 1, helper, session: None, has_user_program: true, has_lock_program: false }
    }

    fn described(helper: Helper, is_open: bool, idle: Option<Duration>) -> Evidence {
        Evidence { session: Some(Session { user: "ana".into(), is_open, idle }), ..guessed(helper) }
    }

    #[test]
    fn a_helpers_word_decides_and_an_unlocked_console_can_be_idle() {
        let said = || Helper::Said(Report { user: "ana".into(), idle: HOUR });
        for evidence in [guessed(said()), described(said(), true, None)] {
            assert_eq!(verdict(&evidence), Verdict::UsedAgo(HOUR));
            assert_eq!(evidence.user().unwrap(), "ana");
        }
    }

    #[test]
    fn without_a_helper_frames_die_only_for_a_desktop_that_is_known_to_be_open() {
        for (evidence, expected) in [
            (described(Helper::Absent, true, None), Verdict::UsedAgo(Duration::ZERO)),
            (described(Helper::Absent, true, Some(HOUR)), Verdict::UsedAgo(HOUR)),
            (described(Helper::Silent, true, None), Verdict::Blind),
            (guessed(Helper::Absent), Verdict::Blind),
            (guessed(Helper::Silent), Verdict::Blind),
        ] {
            assert_eq!(verdict(&evidence), expected);
        }
    }

    #[test]
    fn a_locked_or_disconnected_user_lets_frames_run_and_stops_a_reboot() {
        let locked = Evidence { has_lock_program: true, ..guessed(Helper::Absent) };
        for evidence in [locked, described(Helper::Absent, false, None)] {
            assert_eq!(verdict(&evidence), Verdict::Free);
            assert!(evidence.user().is_some());
        }
    }

    #[test]
    fn the_logon_screen_is_nobody_to_any_account() {
        let unasked = Evidence { has_user_program: false, ..guessed(Helper::Absent) };
        let empty = Session { user: String::new(), is_open: true, idle: None };
        for evidence in [unasked, Evidence { session: Some(empty), ..guessed(Helper::Absent) }] {
            assert_eq!((verdict(&evidence), evidence.user()), (Verdict::Free, None));
        }
    }
}
