//! Running as the service: taking the manager's controls, and telling it how the agent is.
//! Outside the service, only the host's sleep is heeded.

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, Once, OnceLock, PoisonError, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use framewarden_supervisor::host::{self, Sleep};
use tokio::sync::Notify;
use tracing::Level;
use windows_service::{
    define_windows_service,
    service::{
        PowerEventParam, ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState,
        ServiceStatus, ServiceType,
    },
    service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle},
    service_dispatcher,
};

use super::{NAME, event_log, own_checks, power, retry_task, variables};
use crate::{
    config::Settings,
    platform::{data_dir, is_service, service_log_dir},
    runtime::Agent,
    service::ServiceSignal,
};

/// Our own control, for [`ServiceSignal::Shutdown`].
pub(super) const SHUTDOWN_CONTROL: u32 = 128;
/// How long starting or stopping may take before the manager calls it hung.
pub(super) const TRANSITION_TIMEOUT: Duration = Duration::from_secs(60);
/// Windows allows two seconds between announcing a sleep and beginning it.
const SUSPEND_TIMEOUT: Duration = Duration::from_millis(1900);

type Program = fn() -> Result<u8>;

static PROGRAM: OnceLock<Program> = OnceLock::new();
static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();
/// A restart that the scheduler asks for makes a new one.
static AGENT: Mutex<Weak<Agent>> = Mutex::new(Weak::new());
static SIGNALS: Mutex<VecDeque<ServiceSignal>> = Mutex::new(VecDeque::new());
static HAS_SIGNALS: Notify = Notify::const_new();

define_windows_service!(entry, service_main);

/// Runs the program under the service dispatcher. It reads the settings in there, so that
/// a mistake in them is reported as the service's failure.
pub(crate) fn run(program: Program) -> Result<u8> {
    if !is_service() {
        return program();
    }
    PROGRAM.get_or_init(|| program);
    service_dispatcher::start(NAME, entry)
        .context("only the service manager can start this; use `framewarden service start`")?;
    Ok(0)
}

/// Why the service last failed, since it has no standard error to say that on.
pub(super) fn failure_file() -> PathBuf {
    service_log_dir().join("failure.txt")
}

/// Any user may send a service a control of its own, but only an administrator can make this file.
pub(super) fn permit_file() -> PathBuf {
    data_dir().join("uninstalling")
}

/// How long a stop may take that kills the frames first.
pub(super) fn stop_timeout(settings: &Settings) -> Duration {
    // The service manager counts this in 32 bits of milliseconds.
    (TRANSITION_TIMEOUT + settings.frames.kill_grace).min(Duration::from_millis(u32::MAX.into()))
}

pub(crate) async fn next_signal() -> ServiceSignal {
    loop {
        if let Some(signal) = SIGNALS.lock().unwrap_or_else(PoisonError::into_inner).pop_front() {
            return signal;
        }
        HAS_SIGNALS.notified().await;
    }
}

pub(crate) const STATUS_INTERVAL: Duration = Duration::from_secs(2);

/// The service manager has no status line, and no watchdog.
pub(crate) fn alive(_status: &str) {}

pub(crate) fn ready() {
    let state = if power::is_paused() { ServiceState::Paused } else { ServiceState::Running };
    send_state(state, ServiceExitCode::NO_ERROR);
}

/// The service manager has no state for a reload.
pub(crate) fn reloading() {}

pub(crate) fn stopping() {
    send_state(ServiceState::StopPending, ServiceExitCode::NO_ERROR);
}

/// Has `agent` follow the host's sleep and the service's pauses, and answers `doctor` for it.
pub(crate) async fn keep_informed(agent: Arc<Agent>) {
    static DOCTOR: Once = Once::new();
    *AGENT.lock().unwrap_or_else(PoisonError::into_inner) = Arc::downgrade(&agent);
    // A service may hear of one sleep both this way and through its controls.
    if let Err(error) = host::listen_for_sleep(handle_sleep) {
        tracing::warn!("frames may sleep with this host, which does not say when it will: {error}");
    }
    if is_service() {
        // Without this thread, `doctor` says that the service does not answer.
        DOCTOR
            .call_once(|| drop(thread::Builder::new().spawn(|| own_checks::serve(current_agent))));
    }
    power::obey(&agent).await;
}

fn current_agent() -> Option<Arc<Agent>> {
    AGENT.lock().unwrap_or_else(PoisonError::into_inner).upgrade()
}

fn service_main(_arguments: Vec<OsString>) {
    let (Ok(status), Some(program)) =
        (service_control_handler::register(NAME, handle_control), PROGRAM.get())
    else {
        return;
    };
    STATUS.get_or_init(|| status);
    send_state(ServiceState::StartPending, ServiceExitCode::NO_ERROR);
    let guarded = guard_against_frames();
    let _ = fs::remove_file(failure_file());
    retry_task::note_stop(false);
    event_log::report(Level::INFO, concat!("version ", env!("CARGO_PKG_VERSION"), " is starting"));
    let exit = match guarded.and_then(|()| program()) {
        Ok(_) => {
            retry_task::note_stop(true);
            event_log::report(Level::INFO, "the service has stopped");
            ServiceExitCode::NO_ERROR
        }
        Err(error) => {
            let _ = fs::write(failure_file(), format!("{error:#}"));
            event_log::report(Level::ERROR, &format!("the service has failed: {error:#}"));
            ServiceExitCode::ServiceSpecific(1)
        }
    };
    send_state(ServiceState::Stopped, exit);
}

/// Frames will have this process's account.
fn guard_against_frames() -> Result<()> {
    variables::drop_the_accounts()?;
    ensure!(
        host::is_elevated(),
        "Windows has not elevated the service, so frames would have its rights; give the group \
         SERVICE the right \"Impersonate a client after authentication\", as it has by default"
    );
    host::close_own_process().context("cannot close this process to frames")?;
    host::give_up_impersonation().context("cannot give up the right to impersonate")
}

fn handle_control(control: ServiceControl) -> ServiceControlHandlerResult {
    let signal = match control {
        ServiceControl::Interrogate => return ServiceControlHandlerResult::NoError,
        ServiceControl::Pause | ServiceControl::Continue | ServiceControl::PowerEvent(_) => {
            handle_power_control(control);
            return ServiceControlHandlerResult::NoError;
        }
        ServiceControl::Stop => ServiceSignal::Stop,
        ServiceControl::ParamChange => ServiceSignal::Reload,
        // Otherwise Windows would end the frames, and they would pass for having failed.
        ServiceControl::Preshutdown => ServiceSignal::Shutdown,
        ServiceControl::UserEvent(code)
            if code.to_raw() == SHUTDOWN_CONTROL && permit_file().exists() =>
        {
            ServiceSignal::Shutdown
        }
        _ => return ServiceControlHandlerResult::NotImplemented,
    };
    if signal != ServiceSignal::Reload {
        stopping();
    }
    SIGNALS.lock().unwrap_or_else(PoisonError::into_inner).push_back(signal);
    HAS_SIGNALS.notify_one();
    ServiceControlHandlerResult::NoError
}

fn handle_sleep(sleep: Sleep) {
    handle_power_control(ServiceControl::PowerEvent(match sleep {
        Sleep::Beginning => PowerEventParam::Suspend,
        Sleep::Ended => PowerEventParam::ResumeAutomatic,
    }));
}

fn handle_power_control(control: ServiceControl) {
    power::on_control(control);
    match control {
        // The host stays up for as long as this call takes, so the reports can still go out.
        ServiceControl::PowerEvent(PowerEventParam::Suspend) => {
            let start = Instant::now();
            let is_busy = || current_agent().is_some_and(|agent| !agent.is_evacuated());
            while is_busy() && start.elapsed() < SUSPEND_TIMEOUT {
                thread::sleep(Duration::from_millis(20));
            }
        }
        ServiceControl::PowerEvent(_) => {}
        _ => ready(),
    }
}

fn send_state(current_state: ServiceState, exit_code: ServiceExitCode) {
    let (controls_accepted, wait_hint) = match current_state {
        ServiceState::Running | ServiceState::Paused => (
            ServiceControlAccept::STOP
                | ServiceControlAccept::PARAM_CHANGE
                | ServiceControlAccept::PAUSE_CONTINUE
                | ServiceControlAccept::POWER_EVENT
                | ServiceControlAccept::PRESHUTDOWN,
            Duration::ZERO,
        ),
        _ => {
            let timeout = current_agent().map(|agent| stop_timeout(&agent.settings.get()));
            (ServiceControlAccept::empty(), timeout.unwrap_or(TRANSITION_TIMEOUT))
        }
    };
    let status = ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state,
        controls_accepted,
        exit_code,
        checkpoint: 0,
        wait_hint,
        process_id: None,
    };
    let _ = STATUS.get().map(|manager| manager.set_service_status(status));
}
