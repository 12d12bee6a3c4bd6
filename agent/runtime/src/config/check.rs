//! What no single value's parser can know.

use std::{env, path::Path};

use anyhow::{Context, Result, bail, ensure};
use framewarden_supervisor::Account;

use super::{RunAs, Settings, layers};

pub fn check(settings: &Settings) -> Result<()> {
    for warning in settings.provenance.warnings.iter().chain(&settings.containers.warning()) {
        tracing::warn!("{warning}");
    }
    if let Some(why) = &settings.provenance.undecided {
        bail!("{why}");
    }
    if let Some(warning) = settings.check_identity()? {
        tracing::warn!("{warning}");
    }
    ensure!(
        !settings.scheduler.is_empty(),
        "the list of schedulers is empty; name at least one, or \"none\""
    );
    ensure!(
        settings.scheduler.len() == 1 || !settings.schedulers().is_empty(),
        "the list of schedulers has \"none\" beside others; remove one or the other"
    );
    settings.shares.check()?;
    settings.tls.acceptor()?;
    settings.tls.client.read()?;
    ensure!(
        cfg!(unix) || settings.containers.engine().is_none(),
        "images run only on Linux; remove `images`, `default-image` and `allow-images`"
    );
    let own = Account::current();
    match (settings.run_as, own.is_root()) {
        (RunAs::Job, _) if cfg!(windows) => bail!(
            "run-as is \"job\", but Windows cannot become a user without their password; remove it"
        ),
        _ if cfg!(windows) => {}
        (RunAs::Job, false) => tracing::warn!(
            "not root, so only jobs of {} can run; `--run-as agent` would run every job as that user",
            own.name
        ),
        (RunAs::Agent, true) if !settings.kill_on_parent_exit => {
            tracing::warn!("`--run-as agent` as root: whoever may submit a job can run it as root");
        }
        _ => {}
    }
    for (key, text) in
        [("prolog", &settings.hooks.prolog), ("reboot-command", &settings.reboot_command)]
    {
        ensure!(
            cfg!(unix) || text.as_ref().is_none_or(|text| !text.trim().contains('\n')),
            "{key} takes one line on Windows; put the rest in a .cmd file, and `call` that"
        );
    }
    if let Some(name) = &settings.frames.fallback_user {
        ensure!(
            cfg!(unix),
            "fallback-user {name} is of no use on Windows, where frames run as the agent; remove it"
        );
        match Account::by_name(name).with_context(|| format!("cannot look up fallback-user {name}"))
        {
            Ok(Some(account)) => {
                ensure!(!account.is_root(), "fallback-user {name} is root; name another")
            }
            // A directory server may not be up yet.
            Ok(None) => tracing::warn!("fallback-user {name} is not known on this host"),
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    Ok(())
}

/// What cannot work here as things stand. The agent starts in spite of these, since a share or a
/// directory server may only be late.
pub fn faults_on_this_host(settings: &Settings) -> Vec<String> {
    let mut faults = layers::misspelt_variables::<Settings>();
    let shell = &settings.frames.shell;
    if !is_program(shell) {
        faults.push(format!("the shell {} does not exist; correct `shell`", shell.display()));
    }
    let allowed = settings.allowed.allow_users.iter().filter(|name| name.parse::<u32>().is_err());
    let fallback = settings.frames.fallback_user.iter().map(|name| ("fallback-user", name));
    for (key, name) in allowed.map(|name| ("allow-users", name)).chain(fallback) {
        if matches!(Account::by_name(name), Ok(None)) {
            faults.push(format!("this host has no user {name}; correct `{key}`"));
        }
    }
    let texts = [
        ("prolog", &settings.hooks.prolog),
        ("housekeeping", &settings.hooks.housekeeping),
        ("health-check", &settings.health.health_check),
        ("reboot-command", &settings.reboot_command),
    ];
    for (key, text) in texts {
        let mistake = text.as_ref().and_then(|text| crate::platform::shell::mistake(shell, text));
        faults.extend(mistake.map(|why| format!("the shell cannot read `{key}`: {why}")));
    }
    faults
}

fn is_program(program: &Path) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let places = env::split_paths(&path).map(|folder| folder.join(program));
    let mut places = places.chain([program.into()]);
    places
        .any(|place| place.is_file() || place.with_extension(env::consts::EXE_EXTENSION).is_file())
}
