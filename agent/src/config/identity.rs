//! Who the host says that it is.

use clap::Args;

use super::values;
use crate::platform;

#[derive(Args, Clone, Debug)]
pub(crate) struct Identity {
    /// The name that the scheduler files this host under, and dials [default: its IP address]
    #[arg(long, value_name = "NAME", value_parser = values::word)]
    pub(crate) hostname: Option<String>,

    /// The OpenCue facility
    #[arg(long, value_name = "NAME", default_value = "cloud", value_parser = values::word)]
    pub(crate) facility: String,

    /// An OpenCue hardware tag
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = values::word)]
    pub(crate) tags: Vec<String>,

    /// The operating systems that jobs may ask for, with commas between
    #[arg(long, value_name = "NAMES", default_value = platform::OS, value_parser = values::word)]
    pub(crate) os: String,
}
