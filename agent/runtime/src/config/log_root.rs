//! Where one system's log root is on this host. A scheduler chooses the root by the job's system.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

const SEPARATORS: [char; 2] = ['/', '\\'];

#[derive(Clone, Debug, PartialEq)]
pub struct LogRoot {
    from: String,
    to: PathBuf,
}

impl LogRoot {
    pub fn to(&self) -> &Path {
        &self.to
    }

    /// `dir` by the longest of `roots` that it is below, if any.
    pub fn translate(roots: &[Self], dir: &str) -> Option<PathBuf> {
        let matches = roots.iter().filter_map(|root| Some((root, root.folders_below(dir)?)));
        let (root, folders) = matches.min_by_key(|(_, folders)| folders.len())?;
        // As text, since joining a folder such as `C:` would leave the root.
        let mut translated = root.to.to_string_lossy().trim_end_matches(SEPARATORS).to_owned();
        for folder in folders {
            translated.extend([std::path::MAIN_SEPARATOR_STR, folder]);
        }
        Some(translated.into())
    }

    fn folders_below<'a>(&self, dir: &'a str) -> Option<Vec<&'a str>> {
        let is_of_windows = !self.from.starts_with('/') || self.from.starts_with("//");
        let is_same = |ours: &str, theirs: &str| {
            ours == theirs || is_of_windows && ours.to_lowercase() == theirs.to_lowercase()
        };
        // The empty parts at the start tell `/nas` from `\\nas` and from `nas`.
        let mut theirs = dir.split(SEPARATORS);
        let mut ours = self.from.trim_end_matches(SEPARATORS).split(SEPARATORS);
        let is_below = ours.all(|ours| theirs.next().is_some_and(|theirs| is_same(ours, theirs)));
        is_below.then(|| theirs.filter(|folder| !folder.is_empty()).collect())
    }
}

impl FromStr for LogRoot {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').map(|(from, to)| (from.trim(), to.trim()));
        match parts {
            Some((from, to))
                if !from.is_empty() && !to.is_empty() && !text.contains(char::is_control) =>
            {
                Ok(Self { from: from.into(), to: to.into() })
            }
            _ => Err(r"expected FROM=TO, such as /shots=\\nas\shots, in single quotes in a file"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_root_wins_by_whole_folders_and_by_its_own_systems_case() {
        let roots = ["/shots=/a", "/shots/big/ = /b/", r"S:\logs=/c", r"\\nas\logs=/d"];
        let roots = roots.map(|root| root.parse().unwrap());
        for (dir, expected) in [
            ("/shots/show/logs/", Some("/a/show/logs")),
            ("/shots", Some("/a")),
            ("/shots/big/logs", Some("/b/logs")),
            ("/shots/bigger", Some("/a/bigger")),
            ("/shots/C:/x", Some("/a/C:/x")),
            (r"s:/LOGS\Show", Some("/c/Show")),
            ("//NAS/logs/show", Some("/d/show")),
            ("/shots2/show", None),
            ("/Shots/show", None),
            ("/nas/logs", None),
            ("shots/show", None),
        ] {
            let translated = LogRoot::translate(&roots, dir);
            let translated = translated.map(|dir| dir.to_str().unwrap().replace('\\', "/"));
            assert_eq!(translated.as_deref(), expected, "{dir}");
        }
    }

    #[test]
    fn half_a_mapping_or_a_mangled_one_is_refused() {
        for text in ["/shots", "=/a", "/shots= ", "/shots=D:\temp"] {
            assert!(text.parse::<LogRoot>().is_err(), "{text}");
        }
    }
}
