//! What this host gives a frame's container. Nothing here comes from the request but the image's name.

use std::path::Path;

use framewarden_supervisor::{Image, ImageGpus};

use crate::config::{ContainerGpus, Containers};

/// `gpus` are those that its booking needs. `None` on a host that runs no images.
pub(super) fn image(
    name: &str,
    settings: &Containers,
    scratch_dir: &Path,
    gpus: ImageGpus,
) -> Option<Image> {
    let mut image = Image::new(name, settings.runtime()?);
    image.shell.clone_from(&settings.container_shell);
    image.flags.clone_from(&settings.container_flags);
    image.is_privileged = settings.container_privileged;
    image.timeout = settings.pull_timeout;
    image.gpus = match settings.container_gpus {
        ContainerGpus::None => ImageGpus::Only(Vec::new()),
        ContainerGpus::All if gpus == ImageGpus::Only(Vec::new()) => ImageGpus::All,
        ContainerGpus::All | ContainerGpus::Booked => gpus,
    };
    image.mounts.clone_from(&settings.container_mounts);
    // Frames start there.
    let scratch_dir = scratch_dir.to_string_lossy();
    if !image.has_mount_at(&scratch_dir) {
        image.mounts.push(Image::bind_mount(&scratch_dir, &scratch_dir, false));
    }
    Some(image)
}
