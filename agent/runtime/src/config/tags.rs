//! The tags that the host reports, and whether they and its other labels fit Cuebot's columns.
//! Cuebot acknowledges a report that overflows a column, and then drops it.

use anyhow::{Result, ensure};

use super::{Identity, MAX_NAME_LENGTH, Settings};
use crate::platform;

const MAX_OS_LENGTH: usize = 32;
const MAX_TAGS_LENGTH: usize = 128;
/// What is left of that once Cuebot has added the host's name and its allocation's tag, as a rule.
const ROOM_FOR_TAGS: usize = MAX_TAGS_LENGTH - 32;

const VERSION_TAG: &str = concat!("framewarden-", env!("CARGO_PKG_VERSION"));

impl Settings {
    /// Every tag that is reported. The configured ones come first, since Cuebot puts a new host in
    /// the first allocation that a tag names.
    pub fn reported_tags(&self) -> Vec<String> {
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
    pub fn check_identity(&self) -> Result<Option<String>> {
        let Identity { facility, tags, os, .. } = &self.identity;
        let all = self.reported_tags().join(" ");
        let singles = tags.iter().map(|tag| ("the tag", tag, MAX_NAME_LENGTH));
        for (what, text, limit) in singles.chain([
            ("the facility", facility, MAX_NAME_LENGTH),
            ("the os", os, MAX_OS_LENGTH),
            ("the list of tags", &all, MAX_TAGS_LENGTH),
        ]) {
            ensure!(
                width(text) <= limit,
                "{what} {text:?} has {} characters, and Cuebot drops a host with more than {limit}; \
                 shorten it",
                width(text)
            );
        }
        Ok((width(&all) > ROOM_FOR_TAGS).then(|| {
            format!(
                "the tags take {} of Cuebot's {MAX_TAGS_LENGTH} characters, and it adds the host's \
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
        let [a, b, c] = ["é", "b", "c"].map(|letter| letter.repeat(MAX_NAME_LENGTH));
        let crowded = tagged(&[&a, &b[..40]]);
        assert_eq!(crowded.reported_tags(), [&a, &b[..40], platform::OS_TAG]);
        assert_eq!(crowded.check_identity().unwrap(), None);
        assert!(tagged(&[&a, &b]).check_identity().unwrap().is_some());
        assert!(tagged(&[&a, &b, &c]).check_identity().is_err());
    }
}
