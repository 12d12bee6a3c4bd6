#[cfg(unix)]
mod access;
mod causes;
mod commands;
mod config;
mod confirmed_kills;
#[cfg(unix)]
mod cores;
#[cfg(unix)]
mod doctor;
#[cfg(unix)]
mod environment;
#[cfg(unix)]
mod faults;
#[cfg(unix)]
mod fixtures;
#[cfg(unix)]
mod footprint;
#[cfg(unix)]
mod gpus;
#[cfg(unix)]
mod host_control;
mod housekeeping;
#[cfg(unix)]
mod identity;
#[cfg(unix)]
mod imports;
mod kills;
mod launches;
#[cfg(unix)]
mod limits;
#[cfg(unix)]
mod log_reading;
mod log_rules;
mod logs;
mod loki;
#[cfg(unix)]
mod lost_messages;
#[cfg(unix)]
mod measurement;
mod metrics;
#[cfg(unix)]
mod nimby;
#[cfg(unix)]
mod notify;
mod pressure;
mod protocol;
mod reconcile;
mod recovery;
mod releases;
#[cfg(unix)]
mod reloads;
mod restarts;
mod run;
mod schedulers;
#[cfg(unix)]
mod stuck;
mod tls;
#[cfg(unix)]
mod top;
#[cfg(unix)]
mod users;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
mod windows_service;

const OVERBOARD: &str = "This frame is using more memory than it had reserved.";
const TIMED_OUT: &str = "Frame timed out";
const ENFORCE: &[&str] = &["--hard-limit", "enforce"];
/// For cases about what the kernel does when the agent does nothing.
const UNGUARDED: &[&str] = &["--hard-limit", "enforce", "--pressure", "off"];

pub(crate) fn all() -> impl Iterator<Item = &'static crate::Case> {
    let groups = [
        #[cfg(unix)]
        access::CASES,
        causes::CASES,
        commands::CASES,
        config::CASES,
        confirmed_kills::CASES,
        #[cfg(unix)]
        cores::CASES,
        #[cfg(unix)]
        doctor::CASES,
        #[cfg(unix)]
        environment::CASES,
        #[cfg(unix)]
        faults::CASES,
        #[cfg(unix)]
        fixtures::CASES,
        #[cfg(unix)]
        footprint::CASES,
        #[cfg(unix)]
        gpus::CASES,
        #[cfg(unix)]
        host_control::CASES,
        housekeeping::CASES,
        #[cfg(unix)]
        identity::CASES,
        #[cfg(unix)]
        imports::CASES,
        kills::CASES,
        launches::CASES,
        #[cfg(unix)]
        limits::CASES,
        #[cfg(unix)]
        log_reading::CASES,
        log_rules::CASES,
        logs::CASES,
        loki::CASES,
        #[cfg(unix)]
        lost_messages::CASES,
        #[cfg(unix)]
        measurement::CASES,
        metrics::CASES,
        #[cfg(unix)]
        nimby::CASES,
        #[cfg(unix)]
        notify::CASES,
        pressure::CASES,
        protocol::CASES,
        reconcile::CASES,
        recovery::CASES,
        releases::CASES,
        #[cfg(unix)]
        reloads::CASES,
        restarts::CASES,
        run::CASES,
        schedulers::CASES,
        #[cfg(unix)]
        stuck::CASES,
        tls::CASES,
        #[cfg(unix)]
        top::CASES,
        #[cfg(unix)]
        users::CASES,
        #[cfg(windows)]
        windows::CASES,
        #[cfg(windows)]
        windows_service::CASES,
    ];
    groups.into_iter().flatten()
}
