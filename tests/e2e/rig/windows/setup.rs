//! The back ends that behavioural cases run under.

use std::{env, fmt, path::PathBuf, process::Command};

use crate::{Needs, rig::Site};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Job,
    Taskkill,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Who {
    Root,
    User,
}

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) backend: Backend,
    pub(crate) who: Who,
}

/// There is none.
pub(crate) enum Sandbox {}

impl Sandbox {
    pub(crate) fn frame_cgroups(&self) -> Vec<PathBuf> {
        match *self {}
    }
}

impl Backend {
    pub(crate) fn flag(self) -> &'static str {
        if self == Self::Job { "job" } else { "taskkill" }
    }

    /// What the agent should say that it has.
    pub(crate) fn name(self) -> &'static str {
        if self == Self::Job { "job-object" } else { "taskkill" }
    }
}

impl Setup {
    pub(crate) fn best() -> Self {
        Self { backend: Backend::Job, who: Who::User }
    }

    /// Those that a behavioural case runs under. `None` if this host cannot list the case.
    pub(crate) fn all(needs: Needs) -> Option<Vec<Self>> {
        let may_install =
            needs == Needs::Service && env::var_os("FRAMEWARDEN_TEST_SERVICE").is_some();
        let all = [Backend::Job, Backend::Taskkill].map(|backend| Self { backend, ..Self::best() });
        (needs == Needs::Nothing || may_install).then(|| all.into())
    }

    pub(crate) fn lack(self, _needs: Needs) -> Option<&'static str> {
        None
    }

    pub(crate) fn sandbox(self, _cap_mib: u64) -> Option<Sandbox> {
        None
    }

    pub(crate) fn confine(self, command: &mut Command, site: &Site) {
        command.env("TMP", site.dir());
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.backend.name())
    }
}
