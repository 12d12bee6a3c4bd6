//! One module for each group. Its `cases!` adds it to the suite.

#[cfg(unix)]
mod access;
#[cfg(unix)]
mod advice;
#[cfg(unix)]
mod afterwards;
mod causes;
#[cfg(unix)]
mod clock;
mod commands;
mod config;
mod confirmed_kills;
#[cfg(unix)]
mod cores;
mod cuebot;
#[cfg(unix)]
mod daemons;
#[cfg(unix)]
mod doctor;
#[cfg(unix)]
mod earlyoom;
#[cfg(unix)]
mod environment;
#[cfg(unix)]
mod faults;
#[cfg(unix)]
mod fixtures;
#[cfg(unix)]
mod footprint;
#[cfg(unix)]
mod forecasts;
#[cfg(unix)]
mod fuzzing;
#[cfg(unix)]
mod gpus;
#[cfg(unix)]
mod health;
#[cfg(unix)]
mod hogs;
#[cfg(unix)]
mod host_control;
mod housekeeping;
#[cfg(unix)]
mod hung_servers;
#[cfg(unix)]
mod identity;
#[cfg(unix)]
mod idle_keepers;
#[cfg(unix)]
mod images;
#[cfg(unix)]
mod imports;
#[cfg(unix)]
mod keeper;
mod kills;
mod launches;
#[cfg(unix)]
mod leftovers;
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
mod pauses;
mod pressure;
#[cfg(unix)]
mod private_files;
#[cfg(unix)]
mod programs;
#[cfg(unix)]
mod programs_on_a_farm;
mod protocol;
mod reconcile;
mod recovery;
mod releases;
#[cfg(unix)]
mod reloads;
mod restarts;
mod run;
#[cfg(unix)]
mod run_failures;
#[cfg(unix)]
mod run_ranges;
#[cfg(unix)]
mod run_surroundings;
mod schedulers;
#[cfg(unix)]
mod shared_memory;
#[cfg(unix)]
mod shares;
#[cfg(unix)]
mod stalls;
#[cfg(unix)]
mod stub_restarts;
#[cfg(unix)]
mod stuck;
#[cfg(unix)]
mod surroundings;
mod tls;
#[cfg(unix)]
mod top;
mod typed_launches;
#[cfg(unix)]
mod upgrade;
#[cfg(unix)]
mod usage;
#[cfg(unix)]
mod users;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
mod windows_install;
#[cfg(windows)]
mod windows_msi;
#[cfg(windows)]
mod windows_rights;
#[cfg(windows)]
mod windows_service;
#[cfg(windows)]
mod windows_shares;

const OVERBOARD: &str = "This frame is using more memory than it had reserved.";
const TIMED_OUT: &str = "Frame timed out";
const ENFORCE: &[&str] = &["--hard-limit", "enforce"];
/// For cases about what the kernel does when the agent does nothing.
const UNGUARDED: &[&str] = &["--hard-limit", "enforce", "--pressure", "off"];
