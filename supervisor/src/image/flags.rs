//! Which of an engine's flags have an effect on a tree, which joins only its container's files.

use super::Image;

/// The flags that shape a container's files or variables, or only say how the engine makes it.
const EFFECTIVE: &str = "--add-host --annotation --cgroup-manager --cgroups --device --dns \
    --dns-option --dns-search --env --env-file --env-host --gpus --hooks-dir --image-volume --label \
    --label-file --log-driver --log-opt --mount --no-hosts --platform --read-only --read-only-tmpfs \
    --runtime --secret --shm-size --storage-opt --tmpfs --tz --unsetenv --volume --volume-driver \
    --volumes-from -e -l -v";

impl Image {
    /// A warning that names those of `flags` that reach only the container's idle shell.
    pub fn warn_of_flags(flags: &[String]) -> Option<String> {
        // Only names, since a value may be a secret.
        let mut names: Vec<_> = flags
            .iter()
            .filter_map(|flag| match flag.starts_with("--") {
                true => flag.split('=').next(),
                false => flag.get(..2).filter(|short| short.starts_with('-')),
            })
            .filter(|name| !EFFECTIVE.split(' ').any(|effective| effective == *name))
            .collect();
        names.dedup();
        (!names.is_empty()).then(|| {
            format!(
                "{} cannot reach a frame, which gets only a container's files and variables; its \
                 limits, network, groups and rights come from the host's settings",
                names.join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_without_effect_are_named_and_never_their_values() {
        let warning = |flags: &str| {
            Image::warn_of_flags(&flags.split(' ').map(String::from).collect::<Vec<_>>())
        };
        assert_eq!(warning("-v /a:/b --env=A=b -eC=d --device /dev/fuse é"), None);
        let named = warning("--memory=1g --ulimit a --ulimit b -hsecret --tmpfs /x").unwrap();
        assert!(named.starts_with("--memory, --ulimit, -h cannot reach"), "{named}");
    }
}
