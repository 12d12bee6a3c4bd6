mod access;
mod causes;
mod commands;
mod config;
mod confirmed_kills;
mod doctor;
mod environment;
mod host_control;
mod housekeeping;
mod kills;
mod launches;
mod logs;
mod lost_messages;
mod measurement;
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
        doctor::CASES,
        environment::CASES,
        host_control::CASES,
        housekeeping::CASES,
        kills::CASES,
        launches::CASES,
        logs::CASES,
        lost_messages::CASES,
        measurement::CASES,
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
        users::CASES,
    ];
    groups.into_iter().flatten()
}
