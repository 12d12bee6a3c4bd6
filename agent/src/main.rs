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
    cli::main()
}
