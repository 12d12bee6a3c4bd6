//! `framewarden doctor`: what this host can do, and how to mend what it cannot.

mod schedulers;

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Context, Result};
use framewarden_proto::v1::{self, agent_client::AgentClient};
use framewarden_supervisor::{Account, Bytes, Options, Supervisor, host::DiskSpace};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tonic::Status;

use super::{SettingsArgs, print, show};
use crate::{
    config::{self, AGENT_PORT, Containers, RunAs, Settings},
    hostname::Hostname,
    net::{self, Dialer},
    platform,
    runtime::{Purpose, neighbour_warnings},
    service::{self, Finding, Grade},
    units::Cores,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const SERVICE_STATUS: &str =
    if cfg!(windows) { "framewarden service status" } else { "systemctl status framewarden" };

pub(super) async fn main(SettingsArgs { settings, config, .. }: SettingsArgs) -> Result<u8> {
    let mut findings = Vec::new();
    let dialer = settings.tls.acceptor().and_then(|_| Dialer::new(&settings.tls.client));
    let dialer = match dialer {
        Ok(dialer) => dialer,
        Err(error) => {
            findings.push(("TLS", failed(&error)));
            Dialer::default()
        }
    };
    let listening = listen_address(&settings).await?;
    let agent =
        ask_agent(&Dialer::new(&settings.tls.towards_self()).unwrap_or_default(), listening).await;

    findings.push((
        "agent",
        match &agent {
            Ok(host) => (Grade::Ok, format!("version {} answers on {listening}", host.version)),
            Err(status) => {
                let why = net::describe(status);
                (
                    Grade::Warn,
                    format!("none answers on {listening} ({why}); see `{SERVICE_STATUS}`"),
                )
            }
        },
    ));
    let agent = agent.ok();
    let contained = containment(&settings, agent.as_ref()).await;
    findings.push(("containment", contained.unwrap_or_else(|error| failed(&error))));
    #[cfg(unix)]
    findings.extend([("controllers", controllers()), ("PSI", stall_counters())]);
    let of_service = service_findings(config.as_deref(), &settings, listening);
    let privileges = privileges(&settings);
    // Whose privileges count is the service's account, and not the caller's.
    if privileges.0 == Grade::Fail || of_service.is_empty() {
        findings.push(("privileges", privileges));
    }
    findings.extend(of_service);
    findings.extend([
        ("state", state(&settings).unwrap_or_else(|error| failed(&error))),
        (
            "name",
            name(&settings, listening, agent.as_ref()).await.unwrap_or_else(|error| failed(&error)),
        ),
        ("tags", tags(&settings).unwrap_or_else(|error| failed(&error))),
    ]);
    findings.extend(images(&settings));
    let neighbours = neighbour_warnings(settings.state_dir()).await;
    findings.extend(neighbours.into_iter().map(|warning| ("cores", (Grade::Warn, warning))));
    let ignored = settings.provenance.warnings.iter();
    findings.extend(ignored.map(|warning| ("config", (Grade::Warn, warning.clone()))));
    let faults = config::faults_on_this_host(&settings).into_iter();
    findings.extend(faults.map(|fault| ("config", (Grade::Fail, fault))));
    findings.extend(overstated(&settings).into_iter().map(|text| ("config", (Grade::Warn, text))));
    let of_schedulers = schedulers::check(&dialer, &settings, agent.is_some()).await;
    findings.extend(of_schedulers.into_iter().map(|finding| ("scheduler", finding)));
    if let Some(host) = agent {
        findings.extend(host.holds.into_iter().map(|hold| {
            ("on hold", (if hold.is_fault { Grade::Fail } else { Grade::Warn }, hold.reason))
        }));
        findings.extend(host.gpus.iter().filter(|gpu| !gpu.fault.is_empty()).map(|gpu| {
            ("GPU", (Grade::Warn, format!("{} is withdrawn: {}", gpu.index, gpu.fault)))
        }));
        findings.extend(
            host.refusals.is_empty().then(|| ("callers", (Grade::Ok, "none was refused".into()))),
        );
        findings
            .extend(host.refusals.into_iter().map(|refusal| ("callers", (Grade::Warn, refusal))));
    }

    let has_failed = findings.iter().any(|(_, (grade, _))| *grade == Grade::Fail);
    print(&show::columns(findings.into_iter().map(|(subject, (grade, text))| {
        let grade = match grade {
            Grade::Ok => "ok",
            Grade::Warn => "warn",
            Grade::Fail => "FAIL",
        };
        [grade.into(), subject.into(), text]
    })))?;
    Ok(has_failed.into())
}

fn failed(error: &anyhow::Error) -> Finding {
    (Grade::Fail, format!("{error:#}"))
}

/// Nothing, unless the service is installed and `config` is its own.
#[cfg(windows)]
fn service_findings(
    config: Option<&Path>,
    settings: &Settings,
    listening: SocketAddr,
) -> Vec<(&'static str, Finding)> {
    if config.is_some_and(|named| named != platform::installed_config()) {
        return Vec::new();
    }
    service::check(settings, listening).unwrap_or_else(|error| vec![("service", failed(&error))])
}

/// Its unit runs as root, and needs nothing of the host that is not checked here.
#[cfg(unix)]
fn service_findings(_: Option<&Path>, _: &Settings, _: SocketAddr) -> Vec<(&'static str, Finding)> {
    Vec::new()
}

async fn listen_address(settings: &Settings) -> Result<SocketAddr> {
    let Some(address) = &settings.listen else {
        return Ok(net::default_listen(settings.schedulers(), AGENT_PORT).await);
    };
    let found = address.resolve().await.ok().and_then(|found| found.first().copied());
    found.with_context(|| format!("`listen` is {address}, which does not resolve"))
}

async fn ask_agent(dialer: &Dialer, listening: SocketAddr) -> Result<v1::Host, Status> {
    let call = async {
        AgentClient::new(dialer.channel(&net::from_this_host(listening).into())?)
            .get_host(v1::GetHostRequest {})
            .await
    };
    let answer = net::within(CALL_TIMEOUT, call).await?;
    Ok(answer.into_inner().host.unwrap_or_default())
}

/// The running agent's, or else what a new one would get.
async fn containment(settings: &Settings, agent: Option<&v1::Host>) -> Result<Finding> {
    let (kind, caveat) = match agent {
        Some(host) => (
            host.containment.clone(),
            Some(host.containment_caveat.clone()).filter(|text| !text.is_empty()),
        ),
        None => {
            let scratch = tempfile::tempdir()?;
            let trial = trial_supervisor(settings, scratch.path()).await?;
            (trial.containment().to_string(), trial.caveat())
        }
    };
    Ok(caveat
        .map_or((Grade::Ok, kind.clone()), |caveat| (Grade::Warn, format!("{kind}. {caveat}"))))
}

async fn trial_supervisor(settings: &Settings, state_dir: &Path) -> Result<Supervisor<Purpose>> {
    let unit = settings.frames_unit.as_deref().unwrap_or(service::FRAMES_UNIT);
    let anchor =
        if Account::current().is_root() { platform::anchor_of(unit).await.ok() } else { None };
    let options = Options {
        containment: settings.containment.into(),
        anchor,
        temp_dir: None,
        ..<_>::default()
    };
    let (supervisor, _nothing) = platform::open_supervisor(state_dir, options).await?;
    Ok(supervisor)
}

#[cfg(unix)]
fn controllers() -> Finding {
    let enabled = framewarden_supervisor::host::cgroup_controllers();
    if enabled.iter().any(|name| name == "memory") {
        return (Grade::Ok, enabled.join(" "));
    }
    (
        Grade::Warn,
        "the kernel offers no memory controller; boot it with `cgroup_enable=memory`".into(),
    )
}

#[cfg(unix)]
fn stall_counters() -> Finding {
    match fs::read("/proc/pressure/memory") {
        Ok(_) => (Grade::Ok, "the kernel counts memory stalls".into()),
        Err(_) => (
            Grade::Warn,
            "the kernel counts no stalls, so thrashing goes unseen; boot it with `psi=1`".into(),
        ),
    }
}

fn privileges(settings: &Settings) -> Finding {
    if let Some(why) = &settings.provenance.undecided {
        return (Grade::Fail, why.clone());
    }
    let own = Account::current();
    let name = &own.name;
    match (settings.run_as, own.is_root()) {
        (RunAs::Job, _) if cfg!(windows) => {
            (Grade::Fail, "Windows cannot switch users; remove `run-as`".into())
        }
        (RunAs::Job, true) => (Grade::Ok, "root, so frames run as their jobs' users".into()),
        (RunAs::Job, _) => (
            Grade::Warn,
            format!("only jobs of {name} could run; be root, or set `run-as = \"agent\"`"),
        ),
        (RunAs::Agent, true) if !cfg!(windows) => {
            (Grade::Warn, "every frame runs as root; set `run-as = \"job\"`".into())
        }
        (RunAs::Agent, _) => (Grade::Ok, format!("every frame runs as {name}")),
    }
}

fn state(settings: &Settings) -> Result<Finding> {
    let dir = std::path::absolute(settings.state_dir())?;
    let shown = dir.display();
    let nearest = dir.ancestors().find(|part| part.exists()).unwrap_or(&dir);
    let usable = tempfile::tempfile_in(nearest).and_then(|_| DiskSpace::at(nearest));
    let space = usable.with_context(|| {
        format!("{shown} cannot be written (be its owner, or set another `state-dir`)")
    })?;
    let free = space.free;
    let damaged = fs::read_dir(dir.join("damaged")).map_or(0, Iterator::count);
    Ok(match owner(&dir.join("attempts")) {
        _ if free < Bytes::from_mib(16) => (
            Grade::Fail,
            format!("{shown} has only {free} free; make room, or launches are refused"),
        ),
        Some(uid) if uid != Account::current().uid => (
            Grade::Fail,
            format!(
                "{shown} belongs to uid {uid}; run the agent as that user, or set another `state-dir`"
            ),
        ),
        _ if damaged > 0 => (
            Grade::Warn,
            format!("{shown}/damaged holds {damaged} unreadable records; look, and remove them"),
        ),
        _ => (Grade::Ok, format!("{shown}, with {free} free")),
    })
}

#[cfg(unix)]
fn owner(path: &Path) -> Option<u32> {
    path.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::uid)
}

/// There, the directory's access list decides.
#[cfg(windows)]
fn owner(_: &Path) -> Option<u32> {
    None
}

/// A site may mean to offer more than there is, but more often a digit has slipped.
fn overstated(settings: &Settings) -> Vec<String> {
    let threads = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
    let is_too_many = |cores: &Cores| cores.hundredths().unsigned_abs() as usize / 100 > threads;
    let cores = settings.cores.filter(is_too_many).map(|cores| {
        format!("{} are offered, and this host has {threads} threads", crate::text::cores(cores))
    });
    let refresh = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let total = Bytes(System::new_with_specifics(refresh).map_or(u64::MAX, |it| it.total_memory()));
    let memory = settings.memory.filter(|memory| *memory > total);
    let memory = memory.map(|memory| format!("memory is {memory}, and this host has {total}"));
    cores.into_iter().chain(memory).collect()
}

async fn name(
    settings: &Settings,
    listening: SocketAddr,
    agent: Option<&v1::Host>,
) -> Result<Finding> {
    let name = Hostname::choose(&settings.identity, listening, settings.schedulers()).await?;
    let text = &name.text;
    let port = listening.port();
    let has_scheduler = !settings.schedulers().is_empty();
    let doubts = [
        name.warning.clone(),
        (has_scheduler && name.in_cuebot() != text).then(|| {
            format!("Cuebot drops the domain, so it must be able to resolve {}", name.in_cuebot())
        }),
        (has_scheduler && port != AGENT_PORT)
            .then(|| format!("Cuebot uses one port for the farm, which must then be {port}")),
        agent.filter(|host| host.name != *text).map(|host| {
            format!("the running agent is {}, so a restart would make a new host", host.name)
        }),
    ];
    let doubts: String =
        doubts.into_iter().flatten().map(|warning| format!("; {warning}")).collect();
    let grade = if doubts.is_empty() { Grade::Ok } else { Grade::Warn };
    Ok((grade, format!("the scheduler will dial {text}, port {port} ({}){doubts}", name.source)))
}

/// Nothing on a host that runs no images.
fn images(settings: &Settings) -> Vec<(&'static str, Finding)> {
    let Some(runtime) = settings.containers.engine() else { return Vec::new() };
    let program = runtime.program().display();
    let version = match runtime.version() {
        Ok(version) => version,
        Err(why) => {
            return vec![(
                "runtime",
                (Grade::Fail, format!("{why}; start it, or set `container-runtime`")),
            )];
        }
    };
    let mut findings = vec![("runtime", (Grade::Ok, format!("{program} {version}")))];
    let Containers { container_shell, container_flags, container_mounts, .. } =
        &settings.containers;
    findings.extend(settings.containers.warning().map(|why| ("runtime", (Grade::Warn, why))));
    let mut flags: Vec<_> =
        container_mounts.iter().map(|mount| format!("--mount={mount}")).collect();
    flags.extend_from_slice(container_flags);
    // A runtime can answer, and yet start nothing.
    let start = |name: &String| match runtime.try_image(name, container_shell, &flags) {
        Ok(()) => (Grade::Ok, format!("{name} starts")),
        Err(why) => {
            let advice = match why.to_string().contains("hybrid mode") {
                true => "boot with cgroup v2, or have Podman use runc in place of crun",
                false => {
                    "check the runtime, `container-mounts`, `container-flags` and `container-shell`"
                }
            };
            (Grade::Fail, format!("{name} does not start: {why}; {advice}"))
        }
    };
    for name in settings.containers.own_images() {
        let missing = format!(
            "{name} is not on this host, so its first frame waits for `{program} pull {name}`"
        );
        let found = runtime.has_image(name).then(|| start(name));
        findings.push(("image", found.unwrap_or((Grade::Warn, missing))));
    }
    findings
}

fn tags(settings: &Settings) -> Result<Finding> {
    let facility = &settings.identity.facility;
    let os = settings.os();
    let facts = format!("{}; facility {facility}; os {os}", settings.reported_tags().join(" "));
    Ok(match settings.check_identity()? {
        Some(warning) => (Grade::Warn, format!("{facts}; {warning}")),
        None => (Grade::Ok, facts),
    })
}
