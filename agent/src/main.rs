//! The `framewarden` program: the agent, the scheduler stub, and the commands that talk to them.

mod agent;
mod api;
mod cause;
mod cli;
mod config;
mod explain;
mod frames;
mod machine;
mod metrics;
mod names;
mod net;
mod opencue;
mod patience;
mod platform;
mod serve;
mod stub;
mod text;
mod units;

fn main() -> std::process::ExitCode {
    framewarden_supervisor::keeper::run_if_asked::<frames::Purpose>();
    #[cfg(unix)]
    if std::env::args_os().nth(1).is_some_and(|command| command == "serve" || command == "stub") {
        // SAFETY: no thread has been started.
        unsafe { framewarden_supervisor::pressure::restart_with_one_heap() };
    }
    cli::main()
}

/// Every run of a property test tries the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
