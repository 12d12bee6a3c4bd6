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

mod cases;
mod hog;
mod rig;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};
use rig::{Backend, Setup, Who};

/// What a case takes, besides what its [`Setup`] does.
#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// To cap the agent and its frames together.
    Cgroups,
    Root,
    /// Only listed where there is swap, as in the guest.
    Swap,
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

/// Lists a module's cases, in groups of `RUNS, NEEDS: case, case;`.
#[macro_export]
macro_rules! cases {
    ($($runs:ident, $needs:ident: $($case:ident),+;)+) => {
        pub(super) const CASES: &[$crate::Case] = &[$($($crate::Case {
            name: concat!(module_path!(), "::", stringify!($case)),
            runs: $crate::Runs::$runs,
            needs: $crate::Needs::$needs,
            run: $case,
        },)+)+];
    };
}

fn main() -> ExitCode {
    hog::run_if_asked();
    let has_swap = std::fs::read_to_string("/proc/swaps").unwrap_or_default().lines().count() > 1;
    let mut trials = Vec::new();
    for case in cases::all().filter(|case| case.needs != Needs::Swap || has_swap) {
        let name = case.name.trim_start_matches("e2e::cases::");
        if case.runs == Runs::Once {
            trials.push(trial(format!("once::{name}"), case, Setup::best()));
            continue;
        }
        for backend in Backend::all() {
            for who in [Who::Root, Who::User]
                .into_iter()
                .filter(|who| case.needs != Needs::Root || *who == Who::Root)
            {
                trials.push(trial(
                    format!("{}::{name}", Setup { backend, who }),
                    case,
                    Setup { backend, who },
                ));
            }
        }
    }
    let mut arguments = Arguments::from_args();
    // Most of a case's time is spent waiting.
    arguments.test_threads.get_or_insert(4);
    let conclusion = libtest_mimic::run(&arguments, trials);
    rig::remove_copies();
    conclusion.exit_code()
}

fn trial(name: String, case: &'static Case, setup: Setup) -> Trial {
    Trial::ignorable_test(name, move || {
        let needs_root = case.needs == Needs::Root
            || setup.who == Who::Root
            || setup.backend == Backend::CgroupV1;
        let needs_cgroups = matches!(case.needs, Needs::Cgroups | Needs::Swap)
            || setup.backend != Backend::ProcessGroup;
        let lack = match () {
            () if needs_root && !rig::is_root() => "needs root",
            () if needs_cgroups && !rig::has_cgroups() => {
                "needs a memory cgroup that it may divide"
            }
            () => {
                (case.run)(setup);
                return Ok(Completion::Completed);
            }
        };
        match std::env::var_os("FRAMEWARDEN_TEST_NO_SKIP") {
            Some(_) => Err(format!("{lack}, and may not be skipped").into()),
            None => Ok(Completion::ignored_with(lack)),
        }
    })
}
