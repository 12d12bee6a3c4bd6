//! The `framewarden` program: the agent, the scheduler stub, and the commands that talk to them.

mod api;
mod cli;
mod metrics;
mod net;
mod opencue;
mod serve;
mod service;
mod stub;

use framewarden_model::{self as model, text, units};
use framewarden_runtime::{self as runtime, config, framelog, hostname, machine, platform};

fn main() -> std::process::ExitCode {
    // In a keeper, this does not return.
    framewarden_supervisor::Keeper::<runtime::Purpose>::this_program();
    cli::main()
}

#[cfg(test)]
use model::testing::seeded;
