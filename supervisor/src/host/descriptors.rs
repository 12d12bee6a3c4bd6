//! The limit on open files. A supervisor needs descriptors for each attempt, but commands must
//! keep the limit that it was started with, since `select` breaks above 1,024.

use std::{env, sync::OnceLock};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

const VARIABLE: &str = "FRAMEWARDEN_KEEPER_OPEN_FILES";

static ORIGINAL: OnceLock<u64> = OnceLock::new();

/// Raises this process's limit as far as it may, and returns it. Keepers get the original.
pub fn raise_limit() -> Option<u64> {
    let (soft, hard) = getrlimit(RLIMIT_NOFILE).ok()?;
    ORIGINAL.get_or_init(|| soft);
    Some(setrlimit(RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

/// Call this before an `exec`, or the new program takes the raised limit for the original.
pub fn restore_limit() {
    ORIGINAL.get().copied().into_iter().for_each(lower_to);
}

/// Carries the original limit to [`restore_limit_in_keeper`].
pub(crate) fn variable_for_keeper() -> Option<(&'static str, String)> {
    Some((VARIABLE, ORIGINAL.get()?.to_string()))
}

pub(crate) fn restore_limit_in_keeper() {
    env::var(VARIABLE).ok().and_then(|soft| soft.parse().ok()).into_iter().for_each(lower_to);
}

fn lower_to(soft: u64) {
    // Lowering takes no privilege, so it cannot fail.
    let _ = getrlimit(RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, soft.min(hard), hard));
}
