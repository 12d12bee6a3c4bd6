//! `framewarden doctor`'s checks of the installed service.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use framewarden_supervisor::host::{self, topology::Topology};

use super::{
    NAME,
    account::{Kind, ServiceAccount},
    firewall, machine_path,
    manager::Installed,
    own_checks, program, registry, retry_task, session,
};
use crate::{
    config::Settings,
    platform::program_dir,
    service::{Finding, Grade},
    text,
    units::Cores,
};

const REINSTALL: &str = "run `framewarden service install`";
/// The group of all virtual accounts, which has the logon right unless a policy has taken it away.
const ALL_SERVICES: &str = "S-1-5-80-0";
const SUBSYSTEMS: &str = r"SYSTEM\CurrentControlSet\Control\Session Manager\SubSystems";
/// Of desktop heap, for a keeper, a console and a program with no windows. It is an estimate.
const HEAP_KIB_PER_FRAME: usize = 8;

/// Nothing if the service is not installed.
pub(crate) fn check(
    settings: &Settings,
    listening: SocketAddr,
) -> Result<Vec<(&'static str, Finding)>> {
    let Some(service) = Installed::open_to_ask()? else { return Ok(Vec::new()) };
    let account = ServiceAccount::named(&service.account_name()?)?;
    let pid = service.pid()?;
    let grade = if pid.is_some() { Grade::Ok } else { Grade::Fail };
    let mut findings = vec![
        ("service", (grade, service.describe()?.replace('\n', " "))),
        ("privileges", privileges(&account)),
    ];
    match pid.map(own_checks::ask) {
        Some(Ok(found)) => findings.extend(found.into_iter().map(|found| ("account", found))),
        Some(Err(error)) => findings.push(("account", (Grade::Warn, format!("{error:#}")))),
        None => {}
    }
    if !account.is_built_in() {
        findings.extend([("logon right", logon_right(&account)), ("registry", profile())]);
    }
    findings.extend([
        ("firewall", firewall::check(&program::installed(), listening)),
        ("PATH", path()?),
        ("failed starts", failed_starts()),
    ]);
    let cores = settings.cores.unwrap_or_else(|| Cores::whole(Topology::read(None).capacity()));
    let heap = registry::text(SUBSYSTEMS, "Windows").and_then(|line| desktop_heap(&line, cores));
    findings.extend(heap.map(|found| ("desktop heap", found)));
    findings.extend(shutdown_time(settings).map(|found| ("shutdown", found)));
    findings.extend(host::has_modern_standby().then(|| ("sleep", modern_standby())));
    if settings.workstation.nimby && !registry::has_helper_entry() {
        let why = format!("no helper starts at a logon, so input cannot be seen; {REINSTALL}");
        findings.push(("NIMBY", (Grade::Warn, why)));
    }
    Ok(findings)
}

fn privileges(account: &ServiceAccount) -> Finding {
    let runs_as = format!("every frame runs as {account}");
    let remedy = "choose another with `framewarden service install --account`";
    match account.kind {
        Kind::Virtual | Kind::User => (Grade::Ok, runs_as),
        Kind::System => (Grade::Warn, format!("{runs_as}, and so owns this host; {remedy}")),
        Kind::Shared => (Grade::Warn, format!("{runs_as}, as Windows' own services do; {remedy}")),
    }
}

fn logon_right(account: &ServiceAccount) -> Finding {
    let has_it_as_a_service =
        account.kind == Kind::Virtual && host::has_service_logon(ALL_SERVICES).unwrap_or(false);
    match host::has_service_logon(&account.sid) {
        Ok(has_it) if has_it || has_it_as_a_service => {
            (Grade::Ok, format!("{account} may log on as a service"))
        }
        Ok(_) => (
            Grade::Warn,
            format!(
                "{account} lacks \"Log on as a service\", unless through a group; {REINSTALL}, or \
                 add it to the group policy that sets the right"
            ),
        ),
        Err(cause) => (Grade::Warn, format!("cannot ask for the rights of {account}: {cause}")),
    }
}

fn profile() -> Finding {
    if registry::are_profiles_kept_loaded() {
        return (Grade::Ok, "frames keep their registry keys across a stop of the service".into());
    }
    let why = "a stop of the service closes the registry keys of its frames; enable the policy \
               \"Do not forcefully unload the users registry at user logoff\"";
    (Grade::Warn, why.into())
}

fn failed_starts() -> Finding {
    let minutes = retry_task::INTERVAL_MINUTES;
    match retry_task::exists() {
        true => (Grade::Ok, format!("a scheduled task tries again every {minutes} minutes")),
        false => (Grade::Warn, format!("no scheduled task tries them again; {REINSTALL}")),
    }
}

fn modern_standby() -> Finding {
    let why = "this host has Modern Standby, of which Windows tells no service, so frames would \
               crawl on; keep it plugged in, and have the lid and the power button do nothing";
    (Grade::Warn, why.into())
}

fn path() -> Result<Finding> {
    let folder = program_dir();
    let shown = folder.display();
    Ok(match machine_path::has(&folder)? {
        true => (Grade::Ok, format!("{shown} is on the machine's")),
        false => (Grade::Warn, format!("{shown} is not on the machine's; {REINSTALL}")),
    })
}

/// `line` starts Windows' subsystem. The third number of its `SharedSection` is the size in KiB of
/// a service's desktop heap, and without one the second is.
fn desktop_heap(line: &str, cores: Cores) -> Option<Finding> {
    let sizes = line.split_whitespace().find_map(|word| word.strip_prefix("SharedSection="))?;
    let kib: usize = sizes.split(',').skip(1).take(2).last()?.parse().ok()?;
    let frames = kib / HEAP_KIB_PER_FRAME;
    let size = format!("{kib} KiB, for about {frames} frames with no windows");
    let remedy =
        format!(r"raise the third number of SharedSection in HKLM\{SUBSYSTEMS}, and reboot");
    Some(match cores <= Cores::whole(frames) {
        true => (Grade::Ok, format!("{size}; for more, {remedy}")),
        false => (Grade::Warn, format!("{size}, on {}; {remedy}", text::cores(cores))),
    })
}

/// Nothing while Windows waits for as long as the agent may take.
fn shutdown_time(settings: &Settings) -> Option<Finding> {
    let key = format!(r"SYSTEM\CurrentControlSet\Services\{NAME}");
    let allowed = Duration::from_millis(registry::number(&key, "PreshutdownTimeout")?.into());
    (allowed < session::stop_timeout(settings)).then(|| {
        let allowed = text::duration(allowed);
        (
            Grade::Warn,
            format!("Windows waits only {allowed}, which `kill-grace` has outgrown; {REINSTALL}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_desktop_heap_is_too_small_for_a_frame_on_each_of_128_cores() {
        let grade = |sizes: &str, cores| {
            let line = format!(r"%SystemRoot%\system32\csrss.exe SharedSection={sizes} Windows=On");
            desktop_heap(&line, Cores::whole(cores)).map(|(grade, _)| grade)
        };
        assert_eq!(grade("1024,20480,768", 64), Some(Grade::Ok));
        assert_eq!(grade("1024,20480,768", 128), Some(Grade::Warn));
        assert_eq!(grade("1024,20480,4096", 128), Some(Grade::Ok));
        assert_eq!(grade("1024,20480", 128), Some(Grade::Ok));
        assert_eq!(grade("1024", 128), None);
    }
}
