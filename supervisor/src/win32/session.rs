//! Who is logged on, and when they last touched the machine.

use std::{io, ptr, slice, time::Duration};

use windows_sys::Win32::{
    System::{RemoteDesktop::*, SystemInformation::GetTickCount},
    UI::Input::KeyboardAndMouse::{GetLastInputInfo, LASTINPUTINFO},
};

use super::{check, narrow};

pub(crate) struct Session {
    pub(crate) user: String,
    pub(crate) is_locked: bool,
    /// Since its last input. Windows keeps this only for a remote session.
    pub(crate) idle: Option<Duration>,
}

/// The ids of the sessions that somebody is logged on to and connected with.
pub(crate) fn active() -> io::Result<Vec<u32>> {
    let (mut list, mut count) = (ptr::null_mut(), 0);
    // SAFETY: on success `list` holds `count` entries, which are freed once they have been read.
    unsafe {
        check(WTSEnumerateSessionsW(
            WTS_CURRENT_SERVER_HANDLE,
            0,
            1,
            &raw mut list,
            &raw mut count,
        ))?;
        let sessions =
            if list.is_null() { &[] } else { slice::from_raw_parts(list, count as usize) };
        let ids = sessions
            .iter()
            .filter(|session| session.State == WTSActive)
            .map(|session| session.SessionId)
            .collect();
        // One that this account may not query is left out, with no error.
        let console = WTSGetActiveConsoleSessionId();
        let is_whole =
            console == u32::MAX || sessions.iter().any(|session| session.SessionId == console);
        WTSFreeMemory(list.cast());
        if is_whole { Ok(ids) } else { Err(io::ErrorKind::PermissionDenied.into()) }
    }
}

pub(crate) fn describe(id: u32) -> io::Result<Session> {
    let (mut found, mut length) = (ptr::null_mut(), 0);
    // SAFETY: for this class, success gives a `WTSINFOEXW` of level 1, which is copied and then freed.
    let (facts, console) = unsafe {
        check(WTSQuerySessionInformationW(
            WTS_CURRENT_SERVER_HANDLE,
            id,
            WTSSessionInfoEx,
            &raw mut found,
            &raw mut length,
        ))?;
        let facts = found.cast::<WTSINFOEXW>().read_unaligned().Data.WTSInfoExLevel1;
        WTSFreeMemory(found.cast());
        (facts, WTSGetActiveConsoleSessionId())
    };
    let since_input = facts.CurrentTime.saturating_sub(facts.LastInputTime).max(0).unsigned_abs();
    Ok(Session {
        user: narrow(&facts.UserName),
        is_locked: facts.SessionFlags.cast_unsigned() == WTS_SESSIONSTATE_LOCK,
        idle: (id != console && facts.LastInputTime != 0)
            .then(|| Duration::from_micros(since_input / 10)),
    })
}

/// This process's session and the time since its last input. A service's has none.
pub(crate) fn own() -> Option<(u32, Duration)> {
    let (mut id, mut input) = (0, LASTINPUTINFO::default());
    input.cbSize = super::size(&input);
    // SAFETY: both results are there to be written, and `input` gives its own length.
    let now = unsafe {
        check(ProcessIdToSessionId(std::process::id(), &raw mut id)).ok()?;
        check(GetLastInputInfo(&raw mut input)).ok()?;
        GetTickCount()
    };
    (id != 0).then(|| (id, Duration::from_millis(now.wrapping_sub(input.dwTime).into())))
}
