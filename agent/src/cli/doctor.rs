//! `framewarden doctor`: what this host can do, and how to mend what it cannot.

use std::{fs, net::SocketAddr, os::unix::fs::MetadataExt, time::Duration};

use anyhow::{Context, Result};
use framewarden_proto::v1::{self, agent_client::AgentClient};
use framewarden_supervisor::{Account, Bytes, Supervisor};
use nix::unistd::{AccessFlags, access};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{print, serve::Args, show};
use crate::{
    config::{AGENT_PORT, RunAs, Settings},
    net::{self, Address, Dialer},
    systemd::{FRAMES_UNIT, anchor},
};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Ok,
    /// The agent works, with less than it could have.
    Warn,
    Fail,
}

/// A grade, and the finding with its remedy.
type Finding = (Grade, String);

pub(super) async fn main(Args { settings, .. }: Args) -> Result<u8> {
    let mut findings = Vec::new();
    let dialer = settings.tls.acceptor().and_then(|_| settings.tls.client.dialer());
    let dialer = dialer.map_err(|error| findings.push(("TLS", failed(&error)))).unwrap_or_default();
    let listening = listen_address(&settings).await?;
    let agent =
        ask_agent(&settings.tls.towards_self().dialer().unwrap_or_default(), listening).await;

    findings.push((
        "agent",
        match &agent {
            Ok(host) => (Grade::Ok, format!("version {} answers on {listening}", host.version)),
            Err(why) => (
                Grade::Warn,
                format!("none answers on {listening} ({why}); see `systemctl status framewarden`"),
            ),
        },
    ));
    let agent = agent.ok();
    findings.extend([
        (
            "containment",
            containment(&settings, agent.as_ref()).unwrap_or_else(|error| failed(&error)),
        ),
        ("controllers", controllers()),
        ("PSI", stall_counters()),
        ("privileges", privileges(&settings)),
        ("state", state(&settings).unwrap_or_else(|error| failed(&error))),
        (
            "name",
            name(&settings, listening, agent.as_ref()).await.unwrap_or_else(|error| failed(&error)),
        ),
    ]);
    let mut schedulers = Vec::new();
    for address in &settings.scheduler {
        schedulers.push(scheduler(&dialer, address).await);
    }
    // With failover, one that answers is enough to work.
    let worst = if schedulers.iter().any(|(grade, _)| *grade == Grade::Ok) {
        Grade::Warn
    } else {
        Grade::Fail
    };
    findings.extend(schedulers.into_iter().map(|(grade, text)| {
        ("scheduler", (if grade == Grade::Ok { grade } else { worst }, text))
    }));
    if let Some(host) = agent {
        findings.extend(host.holds.into_iter().map(|hold| ("on hold", (Grade::Warn, hold.reason))));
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

async fn listen_address(settings: &Settings) -> Result<SocketAddr> {
    let Some(address) = &settings.listen else {
        return Ok(net::default_listen(&settings.scheduler, AGENT_PORT).await);
    };
    let found = address.resolve().await.ok().and_then(|found| found.first().copied());
    found.with_context(|| format!("`listen` is {address}, which does not resolve"))
}

async fn ask_agent(dialer: &Dialer, listening: SocketAddr) -> Result<v1::Host, String> {
    let call = async {
        AgentClient::new(dialer.channel(&net::from_this_host(listening).into())?)
            .get_host(v1::GetHostRequest {})
            .await
    };
    let answer = net::within(PATIENCE, call).await.map_err(|status| net::describe(&status))?;
    Ok(answer.into_inner().host.unwrap_or_default())
}

/// The running agent's, or else what a new one would get.
fn containment(settings: &Settings, agent: Option<&v1::Host>) -> Result<Finding> {
    let (kind, caveat) = match agent {
        Some(host) => (
            host.containment.clone(),
            Some(host.containment_caveat.clone()).filter(|text| !text.is_empty()),
        ),
        None => {
            let (scratch, preference) = (tempfile::tempdir()?, settings.containment.into());
            let trial = match anchor::pid(settings.frames_unit.as_deref().unwrap_or(FRAMES_UNIT)) {
                Ok(pid) if Account::current().uid == 0 => {
                    Supervisor::open_beside(scratch.path(), preference, pid)?
                }
                _ => crate::serve::open_here(scratch.path(), preference)?,
            };
            (trial.containment().to_string(), trial.caveat())
        }
    };
    Ok(caveat
        .map_or((Grade::Ok, kind.clone()), |caveat| (Grade::Warn, format!("{kind}. {caveat}"))))
}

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
    let Account { name, uid, .. } = Account::current();
    match (settings.run_as, uid) {
        (RunAs::Job, 0) => (Grade::Ok, "root, so frames run as their jobs' users".into()),
        (RunAs::Job, _) => (
            Grade::Warn,
            format!("only jobs of {name} could run; be root, or set `run-as = \"agent\"`"),
        ),
        (RunAs::Agent, 0) => {
            (Grade::Warn, "every frame runs as root; set `run-as = \"job\"`".into())
        }
        (RunAs::Agent, _) => (Grade::Ok, format!("every frame runs as {name}")),
    }
}

fn state(settings: &Settings) -> Result<Finding> {
    let dir = std::path::absolute(settings.state_dir())?;
    let (shown, nearest) =
        (dir.display(), dir.ancestors().find(|part| part.exists()).unwrap_or(&dir));
    let usable = access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)
        .and_then(|()| nix::sys::statvfs::statvfs(nearest));
    let space = usable.with_context(|| {
        format!("{shown} cannot be written (be its owner, or set another `state-dir`)")
    })?;
    let free = Bytes(space.fragment_size()) * space.blocks_available();
    let damaged = fs::read_dir(dir.join("damaged")).map_or(0, Iterator::count);
    Ok(match dir.join("attempts").metadata() {
        _ if free < Bytes::from_mib(16) => (
            Grade::Fail,
            format!("{shown} has only {free} free; make room, or launches are refused"),
        ),
        Ok(records) if records.uid() != Account::current().uid => (
            Grade::Fail,
            format!(
                "{shown} belongs to uid {}; run the agent as that user, or set another `state-dir`",
                records.uid()
            ),
        ),
        _ if damaged > 0 => (
            Grade::Warn,
            format!("{shown}/damaged holds {damaged} unreadable records; look, and remove them"),
        ),
        _ => (Grade::Ok, format!("{shown}, with {free} free")),
    })
}

async fn name(
    settings: &Settings,
    listening: SocketAddr,
    agent: Option<&v1::Host>,
) -> Result<Finding> {
    let planned = net::reported_name(&settings.identity, listening, &settings.scheduler).await?;
    let name = agent.map_or(planned, |host| host.name.clone());
    Ok(match listening.port() {
        AGENT_PORT => (Grade::Ok, format!("the scheduler will dial {name}, port {AGENT_PORT}")),
        port => (
            Grade::Warn,
            format!(
                "the scheduler will dial {name}; Cuebot uses one port for the farm, which must then be {port}"
            ),
        ),
    })
}

/// A health check changes nothing, and even a scheduler that lacks the service answers it.
async fn scheduler(dialer: &Dialer, address: &Address) -> Finding {
    let call = async {
        HealthClient::new(dialer.channel(address)?).check(HealthCheckRequest::default()).await
    };
    match net::within(PATIENCE, call).await {
        Err(status) if net::is_unanswered(&status) => (
            Grade::Fail,
            format!(
                "{address} does not answer ({}); check `scheduler`, `tls-ca` and the firewall",
                net::describe(&status)
            ),
        ),
        Err(status) if status.code() == Code::PermissionDenied => {
            (Grade::Fail, format!("{address} refuses us: {}", status.message()))
        }
        _ => (Grade::Ok, format!("{address} answers")),
    }
}
