//! Settings that take a host which cannot work out of the farm.

use std::time::Duration;

use clap::Args;

use super::values;

#[derive(Args, Clone, Debug)]
pub struct HealthSettings {
    /// Shell text that checks the host, as the agent's user; while it fails, no frames are taken
    #[arg(long, value_name = "CMD")]
    pub health_check: Option<String>,

    /// Time between health checks
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::interval)]
    pub health_check_interval: Duration,

    /// How long a health check may take
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::interval)]
    pub health_check_timeout: Duration,

    /// Hold the host after this many launches in a row have failed through its fault; 0 for never
    #[arg(long, value_name = "N", default_value = "3")]
    pub hold_after_failed_launches: usize,

    /// How long that hold lasts at first; it doubles until a frame works
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = values::interval)]
    pub failed_launch_hold: Duration,
}
