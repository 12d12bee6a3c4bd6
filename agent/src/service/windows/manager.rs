//! Registering, starting and stopping the service, through Windows' service manager.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use windows_service::{
    Error,
    service::*,
    service_manager::{ServiceManager, ServiceManagerAccess},
};

use super::{NAME, account::ServiceAccount, program, retry_task, session};
use crate::{
    platform::{SERVICE_FLAG, installed_config},
    service::Reply,
    text::printable,
};

const ERROR_SERVICE_ALREADY_RUNNING: i32 = 1056;
const ERROR_SERVICE_DOES_NOT_EXIST: i32 = 1060;
const ERROR_SERVICE_LOGON_FAILED: i32 = 1069;

pub(super) struct Installed(Service);

impl Installed {
    pub(super) fn open() -> Result<Option<Self>> {
        Self::open_for(ServiceAccess::ALL_ACCESS)
    }

    /// Any user may.
    pub(super) fn open_to_ask() -> Result<Option<Self>> {
        Self::open_for(ServiceAccess::QUERY_STATUS | ServiceAccess::QUERY_CONFIG)
    }

    pub(super) fn require() -> Result<Self> {
        Self::open()?.context("the service is not installed; run `framewarden service install`")
    }

    /// Creates the service, or changes the one that is there. Without a `password`, the old one stays.
    pub(super) fn register(account: &ServiceAccount, password: Option<&str>) -> Result<Self> {
        let info = ServiceInfo {
            name: NAME.into(),
            display_name: "framewarden render agent".into(),
            service_type: ServiceType::OWN_PROCESS,
            start_type: ServiceStartType::AutoStart,
            error_control: ServiceErrorControl::Normal,
            executable_path: program::installed(),
            launch_arguments: vec![
                "serve".into(),
                "--config".into(),
                installed_config().into(),
                SERVICE_FLAG.into(),
            ],
            dependencies: Vec::new(),
            account_name: Some(account.name.clone().into()),
            account_password: password.map(Into::into),
        };
        let registered = match Self::open()? {
            Some(Self(service)) => service.change_config(&info).map(|()| service),
            None => manager(ServiceManagerAccess::CREATE_SERVICE)
                .and_then(|manager| manager.create_service(&info, ServiceAccess::ALL_ACCESS)),
        };
        registered.map(Self).context("cannot register the service")
    }

    /// `stop_timeout` is how long Windows waits for the service when it shuts down.
    pub(super) fn configure(&self, stop_timeout: Duration) -> Result<()> {
        let Self(service) = self;
        let restart = |seconds| ServiceAction {
            action_type: ServiceActionType::Restart,
            delay: Duration::from_secs(seconds),
        };
        let recovery = ServiceFailureActions {
            reset_period: ServiceFailureResetPeriod::After(Duration::from_secs(3600)),
            reboot_msg: None,
            command: None,
            // The last action is repeated, so an unattended host keeps trying.
            actions: Some([2, 2, 30].map(restart).into()),
        };
        service
            .set_description("Runs the frames of render jobs. They outlive a stop of this service.")
            .and_then(|()| service.set_preshutdown_timeout(stop_timeout))
            // Amid all else that starts at a boot, the domain may be out of reach and 30 s too short.
            .and_then(|()| service.set_delayed_auto_start(true))
            .and_then(|()| service.update_failure_actions(recovery))
            .context("cannot configure the service")?;
        // So that a failed start is tried again too, and not only a crash. It counts from the next boot.
        if let Err(error) = service.set_failure_actions_on_non_crash_failures(true) {
            tracing::warn!(
                "the service will be restarted only after a crash: {:#}",
                anyhow!(error)
            );
        }
        // Under an account that services share, this is what lets an agent open an earlier one's frames.
        if let Err(error) = service.set_config_service_sid_info(ServiceSidType::Unrestricted) {
            tracing::warn!("the service has no SID of its own: {:#}", anyhow!(error));
        }
        Ok(())
    }

    pub(super) fn account_name(&self) -> Result<String> {
        let config = self.0.query_config().context("cannot ask for the service's account")?;
        Ok(config.account_name.unwrap_or_default().to_string_lossy().into())
    }

    /// Whether it is running or paused, once it has stopped changing.
    pub(super) fn is_active(&self) -> Result<bool> {
        Ok(self.settled()? != ServiceState::Stopped)
    }

    /// Whether it should have started with Windows, and is stopped though nobody has stopped it.
    pub(super) fn has_failed(&self) -> Result<bool> {
        let config = self.0.query_config().context("cannot ask how the service is set up")?;
        Ok(config.start_type == ServiceStartType::AutoStart
            && self.status()?.current_state == ServiceState::Stopped
            && !retry_task::is_stopped_on_purpose())
    }

    /// `None` while it is stopped.
    pub(super) fn pid(&self) -> Result<Option<u32>> {
        let status = self.status()?;
        Ok(status.process_id.filter(|_| status.current_state != ServiceState::Stopped))
    }

    /// For people.
    pub(super) fn describe(&self) -> Result<String> {
        let status = self.status()?;
        let config = self.0.query_config().context("cannot ask how the service is set up")?;
        let pid = status.process_id.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
        let start = match config.start_type {
            ServiceStartType::AutoStart => "with Windows",
            _ => "only on request",
        };
        let mut text = format!(
            "The service is {}{pid}. It runs as {}, and starts {start}.",
            state_name(status.current_state),
            config.account_name.unwrap_or_default().display()
        );
        text.extend(last_failure().map(|why| format!("\nIt failed: {why}")));
        Ok(text)
    }

    /// Returns once the agent has adopted its frames and answers calls.
    pub(super) fn start(&self) -> Result<()> {
        retry_task::note_stop(false);
        let asked = match self.settled()? {
            ServiceState::Running => return Ok(()),
            ServiceState::Paused => self.0.resume().map(drop),
            _ => self.0.start::<&str>(&[]),
        };
        match asked {
            // Windows has begun to restart it by itself.
            Err(error) if code_of(&error) == Some(ERROR_SERVICE_ALREADY_RUNNING) => {}
            Err(error) if code_of(&error) == Some(ERROR_SERVICE_LOGON_FAILED) => bail!(
                "the service's account cannot log on; give its password to `framewarden service \
                 install --account NAME --password-stdin`, or add it to the group policy that sets \
                 \"Log on as a service\", which overrides what an install grants"
            ),
            Err(error) => {
                let why = last_failure().map_or_else(|| error.into(), anyhow::Error::msg);
                return Err(why.context("the service did not start"));
            }
            Ok(()) => {}
        }
        let why = || last_failure().unwrap_or_else(|| "it stopped again".into());
        ensure!(self.settled()? == ServiceState::Running, "the service did not start: {}", why());
        Ok(())
    }

    pub(super) fn stop(&self) -> Result<()> {
        self.stop_by(Service::stop)
    }

    /// Stops it, once the agent has killed and reported its frames.
    pub(super) fn evacuate(&self) -> Result<()> {
        if !self.is_active()? {
            return Ok(());
        }
        let shutdown = UserEventCode::from_raw(session::SHUTDOWN_CONTROL)?;
        let permit = session::permit_file();
        fs::write(&permit, "").with_context(|| format!("cannot write {}", permit.display()))?;
        let stopped = self.stop_by(|service| service.notify(shutdown));
        let _ = fs::remove_file(permit);
        stopped
    }

    pub(super) fn remove(self) -> Result<()> {
        self.stop()?;
        self.0.delete().context("cannot remove the service")
    }

    fn open_for(access: ServiceAccess) -> Result<Option<Self>> {
        match manager(ServiceManagerAccess::CONNECT)
            .and_then(|manager| manager.open_service(NAME, access))
        {
            Err(error) if code_of(&error) == Some(ERROR_SERVICE_DOES_NOT_EXIST) => Ok(None),
            opened => Ok(Some(Self(opened.context("cannot open the service")?))),
        }
    }

    fn stop_by(&self, control: impl Fn(&Service) -> Result<ServiceStatus, Error>) -> Result<()> {
        retry_task::note_stop(true);
        if self.is_active()? {
            control(&self.0).context("cannot stop the service")?;
        }
        self.wait_for(|state| state == ServiceState::Stopped).map(drop)
    }

    fn settled(&self) -> Result<ServiceState> {
        use ServiceState::{Paused, Running, Stopped};
        self.wait_for(|state| matches!(state, Running | Paused | Stopped))
    }

    fn wait_for(&self, is_wanted: impl Fn(ServiceState) -> bool) -> Result<ServiceState> {
        let start = Instant::now();
        loop {
            let ServiceStatus { current_state: state, wait_hint, .. } = self.status()?;
            if is_wanted(state) {
                return Ok(state);
            }
            ensure!(
                start.elapsed() < wait_hint.max(session::TRANSITION_TIMEOUT),
                "the service is still {}; see its log",
                state_name(state)
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn status(&self) -> Result<ServiceStatus> {
        self.0.query_status().context("cannot ask for the service's state")
    }
}

/// Whether the service is running, and how it is set up. Any user may ask.
pub(super) fn status() -> Result<Reply> {
    let Some(service) = Installed::open_to_ask()? else {
        return Ok(Reply::status("The service is not installed.".into(), false));
    };
    Ok(Reply::status(service.describe()?, service.status()?.current_state == ServiceState::Running))
}

fn last_failure() -> Option<String> {
    fs::read_to_string(session::failure_file()).ok().map(|why| printable(&why))
}

fn manager(access: ServiceManagerAccess) -> Result<ServiceManager, Error> {
    ServiceManager::local_computer(None::<&str>, access)
}

fn code_of(error: &Error) -> Option<i32> {
    if let Error::Winapi(cause) = error { cause.raw_os_error() } else { None }
}

fn state_name(state: ServiceState) -> &'static str {
    match state {
        ServiceState::Running => "running",
        ServiceState::Stopped => "stopped",
        ServiceState::StartPending | ServiceState::ContinuePending => "starting",
        ServiceState::StopPending => "stopping",
        ServiceState::Paused | ServiceState::PausePending => "paused",
    }
}
