//! Who the host says that it is.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::{Settings, values};
use crate::platform;

/// The widths of Cuebot's columns. It acknowledges a report that overflows one, and then drops it.
pub(crate) const LONGEST_NAME: usize = 45;
const LONGEST_OS: usize = 32;
const LONGEST_TAGS: usize = 128;
/// What is left of that once Cuebot has added the host's name and its allocation's tag, as a rule.
const ROOM_FOR_TAGS: usize = LONGEST_TAGS - 32;

const VERSION_TAG: &str = concat!("framewarden-", env!("CARGO_PKG_VERSION"));

#[derive(Args, Clone, Debug)]
pub(crate) struct Identity {
    /// The name that the scheduler files this host under, and dials [default: see --name-from]
    #[arg(long, value_name = "NAME", value_parser = values::word)]
    pub(crate) hostname: Option<String>,

    /// What to use as that name, if none is given
    #[arg(long, value_name = "WHAT", value_enum, default_value_t, ignore_case = true)]
    pub(crate) name_from: NameFrom,

    /// The network interface whose address to use [default: the one that faces the scheduler]
    #[arg(long, value_name = "NAME")]
    pub(crate) interface: Option<String>,

    /// The OpenCue facility
    #[arg(long, value_name = "NAME", default_value = "cloud", value_parser = values::word)]
    pub(crate) facility: String,

    /// An OpenCue hardware tag
    #[arg(long, value_name = "TAG", value_delimiter = ',', value_parser = values::word)]
    pub(crate) tags: Vec<String>,

    /// The operating systems that jobs may ask for, with commas between
    #[arg(long, value_name = "NAMES", default_value = platform::OS, value_parser = values::names)]
    pub(crate) os: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum NameFrom {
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

impl Settings {
    /// Every tag that is reported. The configured ones come first, since Cuebot puts a new host in
    /// the first allocation that a tag names.
    pub(crate) fn reported_tags(&self) -> Vec<String> {
        let configured = self.identity.tags.iter().map(String::as_str);
        let desktop = self.workstation.desktop.then_some("desktop");
        let mut tags = Vec::new();
        for tag in configured.chain(desktop).chain([VERSION_TAG, platform::OS_TAG]) {
            if !tags.contains(&tag) {
                tags.push(tag);
            }
        }
        // A host whose tags fitted under RQD must still fit.
        if width(&tags.join(" ")) > ROOM_FOR_TAGS {
            tags.retain(|tag| *tag != VERSION_TAG);
        }
        tags.into_iter().map(String::from).collect()
    }

    /// Fails if Cuebot would drop the boot report, and gives a warning if it might.
    pub(crate) fn check_identity(&self) -> Result<Option<String>> {
        let Identity { facility, tags, os, .. } = &self.identity;
        let all = self.reported_tags().join(" ");
        let singles = tags.iter().map(|tag| ("the tag", tag, LONGEST_NAME));
        for (what, text, most) in singles.chain([
            ("the facility", facility, LONGEST_NAME),
            ("the os", os, LONGEST_OS),
            ("the list of tags", &all, LONGEST_TAGS),
        ]) {
            ensure!(
                width(text) <= most,
                "{what} {text:?} has {} characters, and Cuebot drops a host with more than {most}; \
                 shorten it",
                width(text)
            );
        }
        Ok((width(&all) > ROOM_FOR_TAGS).then(|| {
            format!(
                "the tags take {} of Cuebot's {LONGEST_TAGS} characters, and it adds the host's \
                 name and its allocation's tag; if the host does not appear, remove some",
                width(&all)
            )
        }))
    }
}

fn width(text: &str) -> usize {
    text.chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(tags: &[&str]) -> Settings {
        let mut settings = Settings::defaults().unwrap();
        settings.identity.tags = tags.iter().map(ToString::to_string).collect();
        settings
    }

    #[test]
    fn configured_tags_come_first_and_none_is_repeated() {
        let mut settings = tagged(&["gpu", platform::OS_TAG, "gpu"]);
        settings.workstation.desktop = true;
        assert_eq!(settings.reported_tags(), ["gpu", platform::OS_TAG, "desktop", VERSION_TAG]);
    }

    #[test]
    fn the_version_makes_way_before_anything_is_refused() {
        let [a, b, c] = ["é", "b", "c"].map(|letter| letter.repeat(LONGEST_NAME));
        let crowded = tagged(&[&a, &b[..40]]);
        assert_eq!(crowded.reported_tags(), [&a, &b[..40], platform::OS_TAG]);
        assert_eq!(crowded.check_identity().unwrap(), None);
        assert!(tagged(&[&a, &b]).check_identity().unwrap().is_some());
        assert!(tagged(&[&a, &b, &c]).check_identity().is_err());
    }
}
