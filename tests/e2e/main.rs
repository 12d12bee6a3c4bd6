//! End-to-end tests: the real binary, real processes and the real kernel.
//!
//! A behavioural case runs once for each back end and account, as `BACKEND::ACCOUNT::group::case`.
//! A case that this host cannot run says why and is skipped, unless `FRAMEWARDEN_TEST_NO_SKIP` is set.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]
#![cfg_attr(
    windows,
    allow(dead_code, unused_imports, reason = "some cases are listed on Linux alone")
)]

mod cases;
mod hog;
mod rig;
mod summary;

use std::{env, panic, process::ExitCode, sync::mpsc, thread, time::Duration};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use rig::Setup;

/// What a case takes, besides what its [`Setup`] does.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// To cap the agent and its frames together.
    Cgroups,
    Root,
    /// Only listed where there is swap, as in the guest.
    Swap,
    /// Root and `earlyoom`, so only listed where that is installed.
    #[cfg(unix)]
    Earlyoom,
    /// A released binary, so only listed where `FRAMEWARDEN_TEST_OLD_BINARY` names one.
    OldBinary,
    /// A container runtime, so only listed where `FRAMEWARDEN_TEST_RUNTIME` names one.
    #[cfg(unix)]
    Images,
    /// That, and Blender and many more, so only listed where `FRAMEWARDEN_TEST_PROGRAMS` is set.
    #[cfg(unix)]
    Programs,
    /// To install the service, so only listed where `FRAMEWARDEN_TEST_SERVICE` allows that.
    #[cfg(windows)]
    Service,
    /// That, and the packages in the folder that `FRAMEWARDEN_TEST_PACKAGES` names.
    #[cfg(windows)]
    Packages,
    /// A share, so only listed where `FRAMEWARDEN_TEST_SHARE` names one.
    #[cfg(windows)]
    Share,
    /// What Wine lacks.
    #[cfg(windows)]
    RealWindows,
    /// That, the service, and the share's user for it to run as.
    #[cfg(windows)]
    Accounts,
}

#[derive(Clone, Copy, PartialEq)]
enum Runs {
    Everywhere,
    /// For what depends on neither back end nor account.
    Once,
}

struct Case {
    name: &'static str,
    runs: Runs,
    needs: Needs,
    run: fn(Setup),
}

inventory::collect!(Case);

/// Adds a module's cases to the suite, in groups of `RUNS, NEEDS: case, #[cfg(unix)] case;`.
#[macro_export]
macro_rules! cases {
    ($($runs:ident, $needs:ident: $($(#[$only:meta])? $case:ident),+;)+) => {
        $($($(#[$only])? inventory::submit! {
            $crate::Case {
                name: concat!(module_path!(), "::", stringify!($case)),
                runs: $crate::Runs::$runs,
                needs: $crate::Needs::$needs,
                run: $case,
            }
        })+)+
    };
}

fn main() -> ExitCode {
    rig::run_if_asked();
    let mut arguments = Arguments::from_args();
    // Most of a case's time is spent waiting.
    arguments.test_threads.get_or_insert(4);
    #[cfg(unix)]
    if !arguments.list {
        rig::enter_delegated_scope();
    }

    let mut cases: Vec<_> = inventory::iter::<Case>().collect();
    cases.sort_by_key(|case| case.name);
    let mut listed = Vec::new();
    for case in cases {
        match Setup::why_unlisted(case.needs) {
            None => listed.extend(trials(case)),
            Some(lack) => {
                let wanted = trials(case).into_iter().filter(|t| !arguments.is_filtered_out(t));
                wanted.for_each(|_| summary::note_skip(lack));
            }
        }
    }
    let conclusion = libtest_mimic::run(&arguments, listed);
    rig::remove_copies();
    if !arguments.list {
        summary::print();
    }
    conclusion.exit_code()
}

fn trials(case: &'static Case) -> Vec<Trial> {
    let name = case.name.trim_start_matches("e2e::cases::");
    match case.runs {
        Runs::Once => vec![trial(format!("once::{name}"), case, Setup::best())],
        Runs::Everywhere => {
            let setups = Setup::all(case.needs).into_iter();
            setups.map(|setup| trial(format!("{setup}::{name}"), case, setup)).collect()
        }
    }
}

fn trial(name: String, case: &'static Case, setup: Setup) -> Trial {
    Trial::ignorable_test(name, move || {
        let Some(lack) = setup.lack(case.needs) else {
            return run_in_time(case, setup).map(|()| Completion::Completed);
        };
        if env::var_os("FRAMEWARDEN_TEST_NO_SKIP").is_some() {
            return Err(format!("it may not be skipped, and needs {}", lack.what).into());
        }
        summary::note_skip(lack);
        Ok(Completion::ignored_with(format!("needs {}", lack.what)))
    })
}

/// A case that hangs is left behind, so that the suite still ends and names it.
fn run_in_time(case: &'static Case, setup: Setup) -> Result<(), Failed> {
    let seconds = rig::number_from_env("FRAMEWARDEN_TEST_CASE_SECONDS", u64::MAX);
    let (running, watch) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(case.name.into()).spawn(move || {
        let _running = running;
        (case.run)(setup);
    })?;
    if watch.recv_timeout(Duration::from_secs(seconds)) == Err(mpsc::RecvTimeoutError::Timeout) {
        return Err(format!("it did not end within {seconds} s").into());
    }
    thread.join().map_err(|why| panic::resume_unwind(why))
}
