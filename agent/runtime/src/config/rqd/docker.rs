//! Both RQDs' Docker modes.

use anyhow::{Context, Result, ensure};

use super::translation::{Entry, Found, Translation, split};
use crate::config::layers::Variables;

const IMAGES_VARIABLE: &str = "OVERRIDE_DOCKER_IMAGES";
const GPU_VARIABLE: &str = "DOCKER_GPU_MODE";

pub(super) fn of_python(config: &mut Translation, variables: &Variables) -> Result<()> {
    let Some(origin) = switch_on(config, "docker.config.RUN_ON_DOCKER")? else { return Ok(()) };
    config.rename("docker.config.DOCKER_SHELL_PATH", "container-shell")?;

    let mut has_gpus = config.switch("docker.config.DOCKER_GPU_MODE", false)?;
    if let Some(text) = variables.text(GPU_VARIABLE)? {
        let value = ["true", "yes", "1"].contains(&&*text.trim().to_lowercase());
        has_gpus = Found { value, origin: GPU_VARIABLE.into() };
    }
    config.set("container-gpus", has_gpus.map(|is_on| if is_on { "all" } else { "none" }));

    let listed = config.section("docker.images");
    match variables.text(IMAGES_VARIABLE)? {
        Some(pairs) => {
            let value = split(&pairs.replace(' ', ""));
            config.extend("images", Found { value, origin: IMAGES_VARIABLE.into() });
        }
        None => {
            ensure!(
                !listed.is_empty(),
                "{origin}: there is no image; add a line such as rocky9=rockylinux:9 to [docker.images]"
            );
            set_images(config, listed);
        }
    }
    // They are Docker's own, with colons for the equals signs.
    for Entry { values, origin, .. } in config.section("docker.mounts") {
        let text = values.concat();
        let field =
            |field: &str| field.splitn(2, [':', '=']).map(str::trim).collect::<Vec<_>>().join("=");
        let value = text.split(',').map(field).collect::<Vec<_>>().join(",");
        config.set("container-mounts", Found { value, origin });
    }
    Ok(())
}

/// Returns whether the mode is on.
pub(super) fn of_rust(config: &mut Translation, shell: Option<Found<String>>) -> Result<bool> {
    if switch_on(config, "runner.run_on_docker")?.is_none() {
        return Ok(false);
    }
    config.set_some("container-shell", shell);
    let default = config.text("runner.docker_default_image")?;
    config
        .set("default-image", default.unwrap_or_else(|| config.by_default("ubuntu:latest".into())));
    let listed = config.section("runner.docker_images");
    set_images(config, listed);

    for index in 0.. {
        let mount = format!("runner.docker_mounts.{index}");
        let Some(origin) = config.first_in(&mount) else { break };
        let mut part = |name: &str| {
            config.text(&format!("{mount}.{name}")).map(|part| part.map(|part| part.value))
        };
        let kind = part("typ")?.unwrap_or_else(|| "bind".into()).to_lowercase();
        let target =
            part("target")?.with_context(|| format!("{origin}: a mount needs a target"))?;
        let source = part("source")?.filter(|_| kind != "tmpfs");
        let propagation = part("bind_propagation")?.filter(|_| kind == "bind");
        let fields = [
            ("type", Some(kind)),
            ("source", source),
            ("target", Some(target)),
            ("bind-propagation", propagation),
        ];
        let fields =
            fields.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
        config
            .set("container-mounts", Found { value: fields.collect::<Vec<_>>().join(","), origin });
    }
    Ok(true)
}

/// The origin of `key`, if that is on.
fn switch_on(config: &mut Translation, key: &str) -> Result<Option<String>> {
    let Some(runtime) = config.switch(key, false)?.then("docker") else { return Ok(None) };
    let origin = runtime.origin.clone();
    config.set("container-runtime", runtime);
    config.warn(&format!("{origin}: RQD's containers are privileged, and these are not; if frames need that, set `container-privileged`"));
    Ok(Some(origin))
}

fn set_images(config: &mut Translation, listed: Vec<Entry>) {
    for Entry { key, values, origin } in listed {
        config.set("images", Found { value: format!("{key}={}", values.concat()), origin });
    }
}
