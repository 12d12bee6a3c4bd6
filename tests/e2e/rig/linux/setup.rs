//! The combinations of back end and account that behavioural cases run under.

use std::{ffi::CString, fmt, fs, os::unix::process::CommandExt, path::Path, process::Command};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    unistd::{self, Gid, Uid},
};

use super::{
    ALICE, Site,
    host::{self, is_root},
    images,
    sandbox::{self, Sandbox},
};
use crate::{Needs, summary::Lack};

const ROOT: Lack = Lack {
    what: "root, to run frames as other users and to mount test disks",
    remedy: "Run the tests as root.",
};
const CGROUP: Lack = Lack {
    what: "a memory cgroup to divide, so the main back end is untested",
    remedy: "Run the tests as root, or on cgroup v2 from a login in which `systemd-run --user --scope true` works.",
};
const EARLYOOM: Lack = Lack { what: "earlyoom", remedy: "Install it. It need not be running." };
const SWAP: Lack = Lack {
    what: "swap",
    remedy: "Turn some on, or run `tests/hosts/kernel 6.1`, whose guest has it.",
};
const IMAGES: Lack =
    Lack { what: "Podman or Docker, and an image", remedy: "Run tests/hosts/containers." };
const PROGRAMS: Lack = Lack {
    what: "Blender and other real programs",
    remedy: "Run tests/programs, which installs them.",
};
const OLD_BINARY: Lack =
    Lack { what: "the last release's binary", remedy: "Run tests/upgrade, which builds it." };

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    /// Whichever kind the host has.
    Cgroup,
    /// A hybrid host with its unified hierarchy hidden.
    CgroupV1,
    ProcessGroup,
    /// Cgroups, with frames in an image. On a hybrid host, which Podman refuses, only those of v1.
    Image,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Who {
    /// With `--run-as job`.
    Root,
    /// An ordinary user, with `--run-as agent`.
    User,
}

#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) backend: Backend,
    pub(crate) who: Who,
}

impl Backend {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let is_hybrid = Path::new(sandbox::HYBRID_MOUNT).is_dir();
        [Self::Cgroup, Self::CgroupV1, Self::ProcessGroup]
            .into_iter()
            .filter(move |b| *b != Self::CgroupV1 || is_hybrid)
            .chain(images::runtime().map(|_| Self::Image))
    }

    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::ProcessGroup => "process-group",
            // There an agent cannot divide a cgroup that it shares with a case's shell or stub.
            _ if sandbox::is_v2() => "auto",
            _ => "cgroup",
        }
    }

    /// What the agent should say that it has.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ProcessGroup => "process-group",
            Self::Cgroup | Self::Image if sandbox::is_v2() => "cgroup-v2",
            Self::Cgroup if Path::new(sandbox::HYBRID_MOUNT).is_dir() => "cgroup-hybrid",
            Self::Cgroup | Self::CgroupV1 | Self::Image => "cgroup-v1",
        }
    }
}

impl Setup {
    pub(crate) fn best() -> Self {
        Self {
            backend: if sandbox::has_cgroups() { Backend::Cgroup } else { Backend::ProcessGroup },
            who: if is_root() { Who::Root } else { Who::User },
        }
    }

    /// Those that a behavioural case runs under.
    pub(crate) fn all(needs: Needs) -> Vec<Self> {
        let all = Backend::all()
            .flat_map(|backend| [Who::Root, Who::User].map(|who| Self { backend, who }));
        let takes_root = |setup: &Self| {
            matches!(needs, Needs::Root | Needs::Earlyoom) || setup.backend == Backend::Image
        };
        let all = all.filter(|setup| !takes_root(setup) || setup.who == Who::Root);
        all.filter(|setup| needs != Needs::Images || setup.backend == Backend::Image).collect()
    }

    /// Why a case is not even listed. Unlike [`Self::lack`], this is no failure in CI.
    pub(crate) fn why_unlisted(needs: Needs) -> Option<Lack> {
        let has_swap = || fs::read_to_string("/proc/swaps").unwrap_or_default().lines().count() > 1;
        match needs {
            Needs::Earlyoom if !Path::new("/usr/bin/earlyoom").exists() => Some(EARLYOOM),
            Needs::Swap if !has_swap() => Some(SWAP),
            Needs::Images if images::runtime().is_none() => Some(IMAGES),
            Needs::Programs if std::env::var_os("FRAMEWARDEN_TEST_PROGRAMS").is_none() => {
                Some(PROGRAMS)
            }
            Needs::OldBinary if host::old_binary().is_none() => Some(OLD_BINARY),
            _ => None,
        }
    }

    /// Why this host cannot run a case.
    pub(crate) fn lack(self, needs: Needs) -> Option<Lack> {
        let needs_root = matches!(needs, Needs::Root | Needs::Earlyoom)
            || self.who == Who::Root
            || self.backend == Backend::CgroupV1;
        let needs_cgroups =
            matches!(needs, Needs::Cgroups | Needs::Swap) || self.backend != Backend::ProcessGroup;
        if needs_root && !is_root() {
            return Some(ROOT);
        }
        (needs_cgroups && !sandbox::has_cgroups()).then_some(CGROUP)
    }

    pub(crate) fn sandbox(self, cap_mib: u64) -> Option<Sandbox> {
        sandbox::has_cgroups().then(|| Sandbox::new(cap_mib, self.who == Who::User && is_root()))
    }

    /// Has `command` join the sandbox and, under root, see the test's own users in a private
    /// `/etc/passwd`, so that the host's accounts are never touched.
    pub(crate) fn confine(self, command: &mut Command, site: &Site) {
        let procs_files = site.sandbox.iter().flat_map(Sandbox::procs_files).collect::<Vec<_>>();
        let overlays =
            [("passwd", c"/etc/passwd", host::passwd()), ("group", c"/etc/group", host::group())];
        let overlays = overlays.map(|(name, target, text)| {
            if !site.path(name).exists() {
                fs::write(site.path(name), text).unwrap();
            }
            (CString::new(site.path(name).to_str().unwrap()).unwrap(), target)
        });
        let (is_root, none) = (is_root(), None::<&str>);
        let hides_unified = matches!(self.backend, Backend::CgroupV1 | Backend::Image)
            && Path::new(sandbox::HYBRID_MOUNT).is_dir();
        if self.backend == Backend::Image {
            images::configure(command);
        }
        let enter = move || {
            for procs_file in &procs_files {
                unistd::write(procs_file, b"0")?;
            }
            if is_root {
                unshare(CloneFlags::CLONE_NEWNS)?;
                mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
                for (source, target) in &overlays {
                    mount(Some(source.as_c_str()), *target, none, MsFlags::MS_BIND, none)?;
                }
            }
            if hides_unified {
                umount2(sandbox::HYBRID_MOUNT, MntFlags::MNT_DETACH)?;
            }
            if is_root && self.who == Who::User {
                unistd::setgroups(&[])?;
                unistd::setgid(Gid::from_raw(ALICE.uid))?;
                unistd::setuid(Uid::from_raw(ALICE.uid))?;
            }
            Ok(())
        };
        // SAFETY: `enter` only makes system calls, with paths short enough to stay on the stack.
        unsafe { command.pre_exec(enter) };
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}::{}",
            if self.backend == Backend::Image { "image" } else { self.backend.name() },
            if self.who == Who::Root { "root" } else { "user" }
        )
    }
}
