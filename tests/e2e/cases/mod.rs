mod access;
mod causes;
mod commands;
mod config;
mod confirmed_kills;
mod cores;
mod doctor;
mod environment;
mod faults;
mod fixtures;
mod gpus;
mod host_control;
mod housekeeping;
mod identity;
mod imports;
mod kills;
mod launches;
mod log_reading;
mod log_rules;
mod logs;
mod loki;
mod lost_messages;
mod measurement;
mod metrics;
mod nimby;
mod notify;
mod pressure;
mod protocol;
mod reconcile;
mod recovery;
mod releases;
mod reloads;
mod restarts;
mod run;
mod schedulers;
mod stuck;
mod tls;
mod top;
mod users;

const OVERBOARD: &str = "This frame is using more memory than it had reserved.";
const TIMED_OUT: &str = "Frame timed out";
const ENFORCE: &[&str] = &["--hard-limit", "enforce"];
/// For cases about what the kernel does when the agent does nothing.
const UNGUARDED: &[&str] = &["--hard-limit", "enforce", "--pressure", "off"];

pub(crate) fn all() -> impl Iterator<Item = &'static crate::Case> {
    let groups = [
        access::CASES,
        causes::CASES,
        commands::CASES,
        config::CASES,
        confirmed_kills::CASES,
        cores::CASES,
        doctor::CASES,
        environment::CASES,
        faults::CASES,
        fixtures::CASES,
        gpus::CASES,
        host_control::CASES,
        housekeeping::CASES,
        identity::CASES,
        imports::CASES,
        kills::CASES,
        launches::CASES,
        log_reading::CASES,
        log_rules::CASES,
        logs::CASES,
        loki::CASES,
        lost_messages::CASES,
        measurement::CASES,
        metrics::CASES,
        nimby::CASES,
        notify::CASES,
        pressure::CASES,
        protocol::CASES,
        reconcile::CASES,
        recovery::CASES,
        releases::CASES,
        reloads::CASES,
        restarts::CASES,
        run::CASES,
        schedulers::CASES,
        stuck::CASES,
        tls::CASES,
        top::CASES,
        users::CASES,
    ];
    groups.into_iter().flatten()
}
