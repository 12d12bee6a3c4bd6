//! Installing, upgrading and removing the service. Any of them can be repeated.

use anyhow::{Context, Result};
use framewarden_supervisor::host::{self, activity};

use super::{
    Undo,
    account::{Kind, ServiceAccount},
    files, firewall, machine_path,
    manager::Installed,
    program, registry, retry_task, session,
};
use crate::{
    config::Settings,
    net::Address,
    platform::{data_dir, installed_config, program_dir},
    service::Reply,
};

/// An installation whose inputs have been checked.
struct Plan<'a> {
    schedulers: &'a [Address],
    settings: Settings,
    account: ServiceAccount,
    password: Option<&'a str>,
    /// That of the service that is there, if one is.
    old_account: Option<ServiceAccount>,
}

/// On any failure the old service is put back, and started if it was running. The data folders stay.
pub(super) fn install(
    schedulers: &[Address],
    account: Option<&str>,
    password: Option<&str>,
) -> Result<Reply> {
    let old_name = Installed::open()?.map(|old| old.account_name()).transpose()?;
    let account = match account.or(old_name.as_deref()) {
        Some(name) => ServiceAccount::named(name)?,
        None => ServiceAccount::virtual_account(),
    };
    // An account that has been deleted must not keep the service from getting another.
    let old_account = old_name.map(|name| ServiceAccount::named_or_unknown(&name));
    let settings = files::check_config(schedulers, old_account.is_some())?;
    let plan = Plan { schedulers, settings, account, password, old_account };

    let mut undo = Undo::default();
    if let Err(failure) = plan.carry_out(&mut undo) {
        return Err(undo.run(&failure));
    }
    program::remove_old_versions();
    Ok(Reply::done(format!(
        "The service is running, with the settings in {}. `framewarden doctor` checks the host.",
        installed_config().display()
    )))
}

impl Plan<'_> {
    fn carry_out(&self, undo: &mut Undo) -> Result<()> {
        // These two come before the stop, so that their failure costs the old service nothing.
        self.allow_logon(undo)?;
        let staged = program::stage(undo)?;

        if let Some(old) = Installed::open()? {
            if old.is_active()? {
                undo.push(|| Installed::require()?.start());
            }
            old.stop()?;
        }
        files::prepare_data(&self.account, self.old_account.as_ref(), undo)?;
        files::write_config(self.schedulers, undo)?;
        files::label_named_files(&self.settings);
        if let Some(staged) = staged {
            program::replace_with(&staged, undo)?;
        }
        let service = self.register(undo)?;
        connect_to_host(&self.account, undo)?;
        service.start()
    }

    fn allow_logon(&self, undo: &mut Undo) -> Result<()> {
        let account = &self.account;
        if !account.is_built_in() && !host::has_service_logon(&account.sid).unwrap_or(false) {
            let granted = host::set_service_logon(&account.sid, true)
                .with_context(|| format!("cannot grant {account} \"Log on as a service\""));
            let sid = account.sid.clone();
            match granted {
                Ok(()) => undo.push(move || Ok(host::set_service_logon(&sid, false)?)),
                // The account may have it through a group. If not, it fails to log on below.
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        // Windows keeps one password for a service, so a wrong one would cost the old one.
        let Some(password) = self.password else { return Ok(()) };
        host::try_service_logon(&account.name, password)
            .with_context(|| format!("{account} cannot log on as a service; check the password"))
    }

    fn register(&self, undo: &mut Undo) -> Result<Installed> {
        let service = Installed::register(&self.account, self.password)?;
        match self.old_account.clone() {
            Some(old) => undo.push(move || Installed::register(&old, None)?.stop()),
            None => undo.push(|| Installed::require()?.remove()),
        }
        service.configure(session::stop_timeout(&self.settings))?;
        Ok(service)
    }
}

/// Only what was missing is taken back on a failure.
fn connect_to_host(account: &ServiceAccount, undo: &mut Undo) -> Result<()> {
    if !machine_path::has(&program_dir())? {
        machine_path::add(&program_dir())?;
        undo.push(|| machine_path::remove(&program_dir()));
    }
    if !registry::has_helper_entry() {
        undo.push(registry::remove_entries);
    }
    registry::add_entries(&program::installed())?;
    if !account.is_built_in() {
        registry::keep_profiles_loaded()?;
    }
    let had_task = retry_task::exists();
    match retry_task::add(&program::installed()) {
        Ok(()) if !had_task => undo.push(retry_task::remove),
        Ok(()) => {}
        // A policy may forbid tasks. `doctor` says that it is missing.
        Err(error) => tracing::warn!("{error:#}"),
    }
    // Frames' GPU memory is read from performance counters. `doctor` says if it cannot be.
    let sid = account.sid.clone();
    if account.kind != Kind::System && host::set_counter_access(&sid, true).unwrap_or(false) {
        undo.push(move || Ok(host::set_counter_access(&sid, false).map(drop)?));
    }
    // A rule that is there may have been narrowed on purpose.
    if !firewall::has_own_rule(&program::installed()) {
        match firewall::add_rule(&program::installed()) {
            Ok(()) => undo.push(firewall::remove_rule),
            // The firewall may be switched off, or be another maker's. `doctor` says if it matters.
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    Ok(())
}

fn disconnect_from_host() -> Result<()> {
    if firewall::has_own_rule(&program::installed())
        && let Err(error) = firewall::remove_rule()
    {
        tracing::warn!("{error:#}");
    }
    machine_path::remove(&program_dir())?;
    registry::remove_entries()
}

/// It also finishes a removal that was cut short.
pub(super) fn uninstall() -> Result<Reply> {
    if retry_task::exists() {
        retry_task::remove()?;
    }
    let service = Installed::open()?;
    let was_installed = service.is_some();
    if let Some(service) = service {
        remove_service(service)?;
    }
    disconnect_from_host()?;
    if let Err(error) = activity::stop_helpers() {
        tracing::warn!("desktop helpers may run until their users log off: {error}");
    }
    program::remove()?;
    if !was_installed {
        return Ok(Reply::done("The service is not installed."));
    }
    Ok(Reply::done(format!("The service is removed. {} is kept.", data_dir().display())))
}

fn remove_service(service: Installed) -> Result<()> {
    // Only an agent can end its frames with a cause, and report them.
    if files::has_attempts()
        && let Err(error) = service.start()
    {
        tracing::warn!("frames may still be running, since {error:#}");
    }
    let account = ServiceAccount::named_or_unknown(&service.account_name()?);
    service.evacuate()?;
    service.remove()?;
    // Other services may need the rights of any other account.
    if account.kind == Kind::Virtual {
        let _ = host::set_counter_access(&account.sid, false);
        let _ = host::set_service_logon(&account.sid, false);
    }
    Ok(())
}
