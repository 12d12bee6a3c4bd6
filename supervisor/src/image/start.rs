//! Having the engine pull an image and start its container.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use nix::{
    sys::{prctl, statvfs::statvfs},
    unistd::{self, Gid, Group},
};
use procfs::process::{MountOptFields, Process};

use super::{
    engine::{Config, Inspected},
    spec::{Image, ImageGpus, Start},
    started::Started,
};
use crate::{Account, LaunchFailure, LaunchFault, containment::MARKER};

/// A daemon goes on making a container when its client is killed, and that would outlast its
/// removal. So a start that is cancelled gets this long to finish.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

const NVIDIA_CAPABILITIES: &str = "NVIDIA_DRIVER_CAPABILITIES=";
const PROXIES: [&str; 5] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"];

/// Blocks. The calling process must reap no child meanwhile.
pub(crate) fn start(start: &Start) -> Result<Started, LaunchFailure> {
    // What Podman leaves running would otherwise fall to the keeper, and be taken for the tree's.
    let _ = prctl::set_child_subreaper(false);
    let started = pull_and_run(start);
    let _ = prctl::set_child_subreaper(true);
    started.map_err(|cause| LaunchFailure {
        is_hosts_fault: !start.is_cancelled.load(Relaxed) && start.image.engine.version().is_err(),
        ..LaunchFailure::new(
            LaunchFault::ImageUnusable,
            format!("cannot start the image {}: {cause}", start.image.name),
        )
    })
}

fn pull_and_run(start: &Start) -> io::Result<Started> {
    let Image { name, engine, flags, .. } = &start.image;
    let is_podman = engine.is_podman()?;
    let Inspected { id, config, .. } = engine.inspect(name).or_else(|_| pull(start))?;
    let Config { entrypoint, env } = config.unwrap_or_default();
    start.note(&format!("{name} is {id}"));
    if let Some(words) = entrypoint.filter(|words| !words.is_empty()) {
        start.note(&format!(
            "its ENTRYPOINT {words:?} is not run; put it before a command that needs it"
        ));
    }
    if let Some(warning) = Image::warn_of_flags(flags) {
        start.note(&warning);
    }
    if start.is_cancelled.load(Relaxed) {
        return Err(io::ErrorKind::Interrupted.into());
    }
    // By id, since the tag may move meanwhile.
    run(start, &id, is_podman, &env.unwrap_or_default())?;
    Started::find(start, is_rootless(is_podman))
}

fn pull(start: &Start) -> io::Result<Inspected> {
    let Image { name, engine, .. } = &start.image;
    // It may be the engine that is missing, and not the image.
    engine.version()?;
    writeln!(&start.log, "Pulling {name}")?;
    let mut pull = engine.command(["pull", "--", name]);
    pull.env(MARKER, &start.name).stdout(start.log.try_clone()?).stderr(start.log.try_clone()?);
    if !engine.run(pull, || start.is_cancelled.load(Relaxed))?.success() {
        return Err(io::Error::other(
            "it is not on this host, and the pull failed; the log has its output",
        ));
    }
    engine.inspect(name)
}

impl Start {
    /// Adds a line to the log. One that cannot be written is no reason to fail.
    pub(super) fn note(&self, text: &str) {
        let _ = writeln!(&self.log, "Image: {text}");
    }
}

fn run(start: &Start, id: &str, is_podman: bool, images_env: &[String]) -> io::Result<()> {
    let Image { engine, shell, flags, gpus, .. } = &start.image;
    let Account { uid, gid, .. } = start.account;
    let mut run = engine.command(["run", "--detach", "--interactive", "--pull=never"]);
    run.args(["--name", &start.name, "--network=host", "--workdir=/"]);
    run.args(["--stop-signal=KILL", "--no-healthcheck", "--log-driver=none"]);
    // Under a rootless Podman, root in the container is the caller.
    let user = if is_rootless(is_podman) { "0:0".into() } else { format!("{uid}:{gid}") };
    run.args(["--user", &user]).args(host_access(start, is_podman)?);
    // NVIDIA's default has CUDA, and leaves OptiX, EGL and NVENC out. A later flag overrides this.
    let is_chosen = images_env.iter().any(|variable| variable.starts_with(NVIDIA_CAPABILITIES));
    if !is_chosen && *gpus != ImageGpus::Only(Vec::new()) {
        run.arg(format!("--env={NVIDIA_CAPABILITIES}all"));
    }
    for mount in mounts(start, is_rootless(is_podman))? {
        run.args(["--mount", &mount]);
    }
    run.args(flags).arg("--entrypoint").arg(shell).args([
        "--",
        id,
        "-c",
        "read never",
        &start.name,
    ]);
    run.env(MARKER, &start.name);

    let mut cancelled = None;
    let is_overdue = || {
        start.is_cancelled.load(Relaxed)
            && cancelled.get_or_insert_with(Instant::now).elapsed() > CANCEL_TIMEOUT
    };
    engine.capture(run, is_overdue).map(drop)
}

fn is_rootless(is_podman: bool) -> bool {
    is_podman && !unistd::geteuid().is_root()
}

/// The flags for privileges, shared memory and GPUs.
fn host_access(start: &Start, is_podman: bool) -> io::Result<Vec<String>> {
    let Image { gpus, is_privileged, .. } = &start.image;
    let mut flags: Vec<String> = match is_privileged {
        true => vec!["--privileged".into()],
        false => vec!["--cap-drop=ALL".into(), "--security-opt=no-new-privileges".into()],
    };
    flags.push(if start.shares_hosts_shm {
        "--ipc=host".into()
    } else {
        // The engines' own 64 MiB is too little for a renderer.
        let shm = statvfs("/dev/shm")?;
        format!("--shm-size={}", shm.blocks().saturating_mul(shm.fragment_size()))
    });
    match (gpus, is_podman) {
        (ImageGpus::All, true) => flags.push("--device=nvidia.com/gpu=all".into()),
        (ImageGpus::All, false) => flags.push("--gpus=all".into()),
        (ImageGpus::Only(ids), true) => {
            flags.extend(ids.iter().map(|id| format!("--device=nvidia.com/gpu={id}")))
        }
        (ImageGpus::Only(ids), false) if ids.is_empty() => {}
        (ImageGpus::Only(ids), false) => flags.push(format!("--gpus=\"device={}\"", ids.join(","))),
    }
    // The supervisor's proxies may have passwords in them. Docker adds those that have no value yet.
    if is_podman {
        flags.push("--http-proxy=false".into());
    } else {
        let names = PROXIES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]);
        flags.extend(names.map(|name| format!("--env={name}=")));
    }
    Ok(flags)
}

fn mounts(start: &Start, is_rootless: bool) -> io::Result<Vec<String>> {
    let mut mounts = start.image.mounts.clone();
    if is_root_shared() {
        mounts.iter_mut().for_each(follow_host);
    }
    // The tree keeps the host's pids, and would not find itself in the container's own `/proc`.
    mounts.push(Image::bind_mount("/proc", "/proc", false));
    if let Some(dir) = start.temp_dir.as_ref().map(|dir| dir.to_string_lossy()) {
        mounts.push(Image::bind_mount(&dir, &dir, false));
    }
    // Many programs refuse to run under an id that has no name.
    for (name, text) in [("passwd", passwd(&start.account)), ("group", groups(&start.account))] {
        let target = format!("/etc/{name}");
        if !start.image.has_mount_at(&target) && !is_rootless {
            let source = start.own_dir.join(name);
            fs::write(&source, text)?;
            fs::set_permissions(&source, fs::Permissions::from_mode(0o644))?;
            mounts.push(Image::bind_mount(&source.to_string_lossy(), &target, true));
        }
    }
    Ok(mounts)
}

/// As under systemd. Docker refuses to follow a mount that is not.
fn is_root_shared() -> bool {
    let mounts = Process::myself().and_then(|own| own.mountinfo());
    let root = mounts.into_iter().flatten().rfind(|mount| mount.mount_point == Path::new("/"));
    root.is_some_and(|root| {
        root.opt_fields.iter().any(|field| matches!(field, MountOptFields::Shared(_)))
    })
}

/// Lets what the host mounts later, as autofs does, appear below a bind mount.
fn follow_host(mount: &mut String) {
    if mount.split(',').any(|field| field == "type=bind") && !mount.contains("propagation=") {
        mount.push_str(",bind-propagation=rslave");
    }
}

fn passwd(Account { name, uid, gid, home, shell, .. }: &Account) -> String {
    let root = if *uid == 0 { "" } else { "root:x:0:0::/root:/bin/sh\n" };
    format!("{root}{name}:x:{uid}:{gid}::{}:{}\n", home.display(), shell.display())
}

fn groups(account: &Account) -> String {
    let ids = [0, account.gid].into_iter().chain(account.groups.iter().copied());
    let known = ids
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(|gid| Group::from_gid(Gid::from_raw(gid)).ok()?);
    known.map(|Group { name, gid, .. }| format!("{name}:x:{gid}:\n")).collect()
}
