//! What this host gives a frame's container, and keeping the host's images current. Nothing here
//! comes from the request but the image's name.

use std::{path::Path, thread};

use framewarden_supervisor::{Image, ImageGpus};

use crate::config::{ContainerGpus, Containers};

/// `gpus` are those that its booking needs. `None` on a host that runs no images.
pub(crate) fn image(
    name: &str,
    settings: &Containers,
    scratch_dir: &Path,
    gpus: ImageGpus,
) -> Option<Image> {
    let mut image = Image::new(name, settings.engine()?);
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

/// Pulls the host's own images again, on a thread. Frames use the old ones until that is done.
pub fn refresh_images(settings: &Containers) {
    let Some(runtime) = settings.engine() else { return };
    let (names, timeout) = (Vec::from_iter(settings.own_images().cloned()), settings.pull_timeout);
    let refresh = move || {
        for name in names {
            match runtime.refresh(&name, timeout) {
                Ok(Some(id)) => tracing::info!("pulled the image {name}, which is now {id}"),
                Ok(None) => {}
                Err(why) => tracing::warn!("keeping the image {name} as it is: {why}"),
            }
        }
    };
    if let Err(why) = thread::Builder::new().name("fw-pull".into()).spawn(refresh) {
        tracing::warn!("cannot pull the host's images again: {why}");
    }
}
