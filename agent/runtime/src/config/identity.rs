//! Who the host says that it is.

use clap::{Args, ValueEnum};

use super::values;
use crate::platform;

/// The width of Cuebot's columns for a host's name, its facility and each tag.
pub const MAX_NAME_LENGTH: usize = 45;

#[derive(Args, Clone, Debug)]
pub struct Identity {
    /// The name that the scheduler files this host under, and dials [default: see --name-from]
    #[arg(long, value_name = "NAME", value_parser = values::word)]
    pub hostname: Option<String>,

    /// What to use as that name, if none is given
    #[arg(long, value_name = "WHAT", value_enum, default_value_t, ignore_case = true)]
    pub name_from: NameFrom,

    /// The network interface whose address to use [default: the one that faces the scheduler]
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,

    /// The OpenCue facility
    #[arg(long, value_name = "NAME", default_value = "cloud", value_parser = values::word)]
    pub facility: String,

    /// An OpenCue hardware tag
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = values::word)]
    pub tags: Vec<String>,

    /// The operating systems that jobs may ask for, with commas between
    #[arg(long, value_name = "NAMES", default_value = platform::OS, value_parser = values::names)]
    pub os: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum NameFrom {
    /// The address that faces the scheduler
    #[default]
    Address,
    /// The same, but always IPv6
    Ipv6,
    /// The IPv4 address that the machine's name resolves to
    Lookup,
    /// The IPv6 address that the machine's name resolves to
    LookupIpv6,
    /// The machine's name, without its domain
    Short,
    /// The machine's name, with its domain
    Fqdn,
}
