//! Settings for running frames in images, and the choice of an image by them.

use std::{env, path::PathBuf, time::Duration};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};
use framewarden_supervisor::{Engine, Image};

use super::values;
use crate::{model::NoImage, text::excerpt};

const MAX_NAME: usize = 512;
/// With one of these and a colon in front, Podman reads an image from a path on the host.
const TRANSPORTS: [&str; 9] = [
    "containers-storage",
    "dir",
    "docker-archive",
    "docker-daemon",
    "oci",
    "oci-archive",
    "ostree",
    "sif",
    "tarball",
];

#[derive(Args, Clone, Debug)]
pub struct Containers {
    /// Run the frames of jobs for this OS in this image; the first also serves jobs that name none
    #[arg(long, value_name = "OS=IMAGE", value_delimiter = ',', value_parser = os_and_image)]
    pub images: Vec<(String, String)>,
    /// The image for jobs whose OS has none
    #[arg(long, value_name = "IMAGE", value_parser = image_name)]
    pub default_image: Option<String>,
    /// An image that a job may name itself; one that ends in * stands for all that start so
    #[arg(long, value_name = "IMAGE", value_delimiter = ',', value_parser = values::word)]
    pub allow_images: Vec<String>,
    /// Docker's or Podman's command [default: podman if it is installed, or else docker]
    #[arg(long, value_name = "PROGRAM")]
    pub container_runtime: Option<PathBuf>,
    /// What containers see of the host: PATH[:TARGET][:ro], or as for Docker's --mount
    #[arg(long, value_name = "MOUNT", value_parser = mount)]
    pub container_mounts: Vec<String>,
    /// Which GPUs a container gets
    #[arg(long, value_name = "WHICH", value_enum, default_value_t, ignore_case = true)]
    pub container_gpus: ContainerGpus,
    /// The shell within images
    #[arg(long, value_name = "PATH", default_value = "/bin/sh")]
    pub container_shell: PathBuf,
    /// Whether containers get the host's devices, and their programs may gain privileges
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set)]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub container_privileged: bool,
    /// One more flag for the runtime's `run`
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub container_flags: Vec<String>,
    /// How long pulling an image and starting its container may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = values::interval)]
    pub pull_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum ContainerGpus {
    /// GPUs for a frame that booked some
    #[default]
    Booked,
    /// The same, but all for a frame that booked none
    All,
    None,
}

impl Containers {
    /// `None` on a host that runs no images.
    pub fn engine(&self) -> Option<Engine> {
        let is_used = self.own_images().next().is_some() || !self.allow_images.is_empty();
        let installed = || {
            let path = env::var_os("PATH").unwrap_or_default();
            let has_podman = env::split_paths(&path).any(|dir| dir.join("podman").is_file());
            if has_podman { "podman" } else { "docker" }.into()
        };
        is_used.then(|| Engine::new(self.container_runtime.clone().unwrap_or_else(installed)))
    }

    pub fn own_images(&self) -> impl Iterator<Item = &String> {
        self.default_image.iter().chain(self.images.iter().map(|(_, image)| image))
    }

    pub fn warning(&self) -> Option<String> {
        Image::warn_of_flags(&self.container_flags).map(|why| format!("container-flags: {why}"))
    }

    /// The systems that there are images for, with commas between.
    pub fn systems(&self) -> String {
        self.images.iter().map(|(os, _)| &**os).collect::<Vec<_>>().join(",")
    }

    /// `None` for the host's own files. `os` may have several, with commas between.
    pub fn choose(&self, os: &str, named: Option<&str>) -> Result<Option<String>, NoImage> {
        if let Some(named) = named {
            return self.allow(named).map(Some);
        }
        let for_os = |os: &str| self.images.iter().find(|(known, _)| known == os.trim());
        let chosen = os.split(',').find_map(for_os).map(|(_, image)| image);
        match chosen.or(self.default_image.as_ref()) {
            Some(image) => Ok(Some(image.clone())),
            None if os.trim().is_empty() || self.images.is_empty() => {
                Ok(self.own_images().next().cloned())
            }
            None => Err(NoImage::UnknownOs { wanted: excerpt(os, 200), offered: self.systems() }),
        }
    }

    fn allow(&self, named: &str) -> Result<String, NoImage> {
        let name = image_name(named).map_err(|_| NoImage::Malformed(excerpt(named, 200)))?;
        let covers = |allowed: &String| match allowed.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => *allowed == name,
        };
        let is_allowed = self.allow_images.iter().chain(self.own_images()).any(covers);
        if is_allowed { Ok(name) } else { Err(NoImage::NotAllowed(name)) }
    }
}

/// Only a name in a registry, so that a job's can be neither a flag nor a path on the host.
pub fn image_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(is_plain)
    };
    let is_path = name.split_once(':').is_some_and(|(start, _)| TRANSPORTS.contains(&start));
    let is_name = name.split(['/', ':', '@']).all(is_part) && name.len() <= MAX_NAME && !is_path;
    is_name
        .then(|| name.into())
        .ok_or("expected an image's name, such as registry.example.com/rocky9:2026")
}

fn os_and_image(text: &str) -> Result<(String, String), &'static str> {
    let (os, image) =
        text.split_once('=').ok_or("expected OS=IMAGE, such as rocky9=rockylinux:9")?;
    Ok((values::word(os)?, image_name(image)?))
}

/// Gives it in the form of Docker's `--mount`.
pub fn mount(text: &str) -> Result<String, String> {
    let text = text.trim();
    if !text.starts_with('/') && text.contains('=') {
        return Ok(text.into());
    }
    let (paths, options) = match text.rsplit_once(':') {
        Some((paths, options)) if !options.contains('/') => (paths, options),
        _ => (text, "rw"),
    };
    let (source, target) = paths.split_once(':').unwrap_or((paths, paths));
    if !source.starts_with('/') || !target.starts_with('/') || target.contains(':') {
        return Err("expected absolute paths, as in /shots or /opt/apps:/apps:ro, or type=bind,source=…,target=…".into());
    }
    // SELinux does not confine frames, so `z` and `Z` need not relabel the host's files.
    if let Some(other) = options.split(',').find(|word| !["ro", "rw", "z", "Z"].contains(word)) {
        return Err(format!(
            "{other:?} is neither an absolute path nor one of the options ro, rw, z and Z; for any other, write type=bind,source=…,target=…,OPTION"
        ));
    }
    Ok(Image::bind_mount(source, target, options.split(',').any(|word| word == "ro")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn containers() -> Containers {
        Settings::defaults().unwrap().containers
    }

    #[test]
    fn the_os_chooses_among_the_hosts_images() {
        let mut host = containers();
        assert_eq!((host.choose("rocky9", None), host.engine()), (Ok(None), None));
        host.images = ["centos7=old", "rocky9=new"].map(|pair| os_and_image(pair).unwrap()).into();
        let chosen = ["", "rocky9", "ubuntu, rocky9", "ubuntu"]
            .map(|os| host.choose(os, None).ok().flatten());
        assert_eq!(
            chosen.each_ref().map(Option::as_deref),
            [Some("old"), Some("new"), Some("new"), None]
        );
        host.default_image = Some("any".into());
        assert_eq!(host.choose("ubuntu", None), Ok(Some("any".into())));
    }

    #[test]
    fn a_job_names_only_what_is_allowed_and_never_a_flag_or_a_path() {
        let mut host = containers();
        assert_eq!(host.choose("", Some("a")), Err(NoImage::NotAllowed("a".into())));
        host.allow_images = vec!["reg:5000/render/*".into(), "exact".into()];
        let allowed = ["reg:5000/render/a:1", "exact", "exact2", "reg:5000/render/../x"]
            .map(|name| host.allow(name).is_ok());
        assert_eq!(allowed, [true, true, false, false]);
        host.allow_images = vec!["*".into()];
        assert!(host.allow("a/b@sha256:0f").is_ok());
        for name in [
            "",
            "--privileged",
            "a -v /:/x",
            "oci:etc",
            "dir:/etc",
            "docker://a",
            "/a",
            "./a",
            "a\nb",
        ] {
            assert!(matches!(host.allow(name), Err(NoImage::Malformed(_))), "{name}");
        }
    }

    #[test]
    fn mounts_have_a_short_form() {
        for (text, expected) in [
            ("/shots", "type=bind,source=/shots,target=/shots"),
            ("/a:/b:ro", "type=bind,source=/a,target=/b,readonly"),
            ("/a,b=c:/d", r#"type=bind,"source=/a,b=c",target=/d"#),
            ("/shots:/shots:z", "type=bind,source=/shots,target=/shots"),
            ("/a:Z,ro", "type=bind,source=/a,target=/a,readonly"),
            ("type=tmpfs,target=/x", "type=tmpfs,target=/x"),
        ] {
            assert_eq!(mount(text).as_deref(), Ok(expected));
        }
        assert!(mount("shots").is_err() && mount("/a:b").is_err() && mount("/a:b/c").is_err());
        assert!(mount("/a:/b:ro,U").unwrap_err().starts_with("\"U\" is neither"));
    }
}
