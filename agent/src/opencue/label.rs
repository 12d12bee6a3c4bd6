//! What a keeper asks of the agent's code. Housekeeping has a plain log, and no rules.

use std::io;

use framewarden_supervisor::{Account, Label, LogSink, Outcome, Spec};

use super::{ExitRule, loki::Loki};
use crate::frames::Purpose;

impl Label for Purpose {
    fn log_header(&self, spec: &Spec, account: &Account) -> String {
        if let Self::Frame(launch) = self {
            launch.log_header(spec, account)
        } else {
            String::new()
        }
    }

    fn log_footer(&self, outcome: &Outcome) -> String {
        if let Self::Frame(launch) = self { launch.log_footer(outcome) } else { String::new() }
    }

    fn log_sink(&self) -> Option<io::Result<Box<dyn LogSink>>> {
        let Self::Frame(launch) = self else { return None };
        Some(Loki::open(launch.loki_url.as_ref()?, launch).map(|loki| Box::new(loki) as _))
    }

    fn diagnose(&self, tail: &[u8]) -> Option<String> {
        if let Self::Frame(launch) = self {
            ExitRule::diagnose(&launch.exit_rules, tail)
        } else {
            None
        }
    }
}
