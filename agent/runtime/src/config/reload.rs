//! Which settings can change under a running agent.

use super::Settings;

impl Settings {
    /// Returns `new` with our values for the settings that take a restart, and the keys of those
    /// that `new` would have changed.
    pub fn reloaded(&self, mut new: Self) -> (Self, Vec<&'static str>) {
        let mut kept = Vec::new();
        macro_rules! keep {
            ($($key:literal => $($field:ident).+,)+) => {$(
                if self.$($field).+ != new.$($field).+ {
                    new.$($field).+ = self.$($field).+.clone();
                    kept.push($key);
                }
            )+};
        }
        keep! {
            "listen" => listen,
            "scheduler" => scheduler,
            "state-dir" => state_dir,
            "cores" => cores,
            "gpus" => gpus,
            "memory" => memory,
            "containment" => containment,
            "frames-unit" => frames_unit,
            "log-level" => log_level,
            "agent-log-dir" => agent_log_dir,
            "metrics" => metrics,
            "scratch-dir" => frames.scratch_dir,
            "private-tmp" => isolation.private_tmp,
            "temp-dir" => isolation.temp_dir,
            "max-starting" => hooks.max_starting,
            "pressure" => protection.pressure,
            "pressure-headroom" => protection.pressure_headroom,
            "pressure-stall" => protection.pressure_stall,
            "stuck-after" => protection.stuck_after,
            "nimby" => workstation.nimby,
            "hostname" => identity.hostname,
            "name-from" => identity.name_from,
            "interface" => identity.interface,
            "tls-*" => tls,
        }
        // The supervisor looks for stray containers with the runtime that it was opened with.
        let runtime = new.containers.engine();
        if runtime.is_some() && runtime != self.containers.engine() {
            new.containers = self.containers.clone();
            kept.push("container-runtime or the first image");
        }
        (new, kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hosts_first_image_takes_a_restart() {
        let with_image = |name: Option<&str>| {
            let mut settings = Settings::defaults().unwrap();
            settings.containers.default_image = name.map(String::from);
            settings
        };
        for (old, new, now) in
            [(None, Some("a"), None), (Some("a"), Some("b"), Some("b")), (Some("a"), None, None)]
        {
            let (settings, kept) = with_image(old).reloaded(with_image(new));
            assert_eq!(settings.containers.default_image.as_deref(), now);
            assert_eq!(kept.is_empty(), now == new);
        }
    }
}
