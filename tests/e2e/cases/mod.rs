mod access;
mod causes;
mod commands;
mod config;
mod confirmed_kills;
mod environment;
mod housekeeping;
mod kills;
mod launches;
mod logs;
mod lost_messages;
mod measurement;
mod pressure;
mod protocol;
mod reconcile;
mod recovery;
mod releases;
mod restarts;
mod run;
mod schedulers;
mod stuck;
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
        environment::CASES,
        housekeeping::CASES,
        kills::CASES,
        launches::CASES,
        logs::CASES,
        lost_messages::CASES,
        measurement::CASES,
        pressure::CASES,
        protocol::CASES,
        reconcile::CASES,
        recovery::CASES,
        releases::CASES,
        restarts::CASES,
        run::CASES,
        schedulers::CASES,
        stuck::CASES,
        users::CASES,
    ];
    groups.into_iter().flatten()
}
