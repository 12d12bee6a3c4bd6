//! Running as the service: taking the manager's controls, and telling it how the agent is.
//! Outside the service, none of this does anything.

use std::{
    collections::VecDeque,
    env,
    ffi::OsString,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use framewarden_supervisor::host;
use tokio::sync::Notify;
use windows_service::{
    define_windows_service,
    service::{
        ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus,
        ServiceType,
    },
    service_control_handler::{self, ServiceControlHandlerResult, ServiceStatusHandle},
    service_dispatcher,
};

use super::NAME;
use crate::{agent::Agent, platform::Order};

/// Ends the command line that the service manager runs.
pub(super) const FLAG: &str = "--windows-service";
/// Our own control, for [`Order::Evacuate`].
pub(super) const EVACUATE: u32 = 128;
/// How long starting or stopping may take before the manager calls it hung.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

type Program = fn() -> Result<u8>;

static PROGRAM: OnceLock<Program> = OnceLock::new();
static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();
static ORDERS: Mutex<VecDeque<Order>> = Mutex::new(VecDeque::new());
static HAS_ORDERS: Notify = Notify::const_new();

define_windows_service!(entry, live);

pub(crate) fn is_service() -> bool {
    env::args_os().next_back().is_some_and(|last| last == FLAG)
}

/// Before the settings are read, so that a mistake in them is reported as the service's failure.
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
    crate::platform::os::service_log_dir().join("failure.txt")
}

/// Any user may send a service a control of its own, but only an administrator can make this file.
pub(super) fn permit_file() -> PathBuf {
    crate::platform::os::data_dir().join("uninstalling")
}

pub(crate) async fn next_order() -> Order {
    loop {
        if let Some(order) = ORDERS.lock().unwrap_or_else(PoisonError::into_inner).pop_front() {
            return order;
        }
        HAS_ORDERS.notified().await;
    }
}

pub(crate) fn ready() {
    tell(ServiceState::Running, ServiceExitCode::NO_ERROR);
}

/// The manager has no state for this.
pub(crate) fn reloading() {}

pub(crate) fn stopping() {
    tell(ServiceState::StopPending, ServiceExitCode::NO_ERROR);
}

/// Nor has it a watchdog, or a line of status.
pub(crate) async fn keep_informed(_agent: Arc<Agent>) {}

fn live(_arguments: Vec<OsString>) {
    let (Ok(status), Some(program)) =
        (service_control_handler::register(NAME, hear), PROGRAM.get())
    else {
        return;
    };
    STATUS.get_or_init(|| status);
    tell(ServiceState::StartPending, ServiceExitCode::NO_ERROR);
    let _ = fs::remove_file(failure_file());
    let unprivileged =
        host::give_up_impersonation().context("cannot give up the right to impersonate");
    let exit = unprivileged.and_then(|()| program()).map_or_else(
        |error| {
            let _ = fs::write(failure_file(), format!("{error:#}"));
            ServiceExitCode::ServiceSpecific(1)
        },
        |_| ServiceExitCode::NO_ERROR,
    );
    tell(ServiceState::Stopped, exit);
}

fn hear(control: ServiceControl) -> ServiceControlHandlerResult {
    let order = match control {
        ServiceControl::Interrogate => return ServiceControlHandlerResult::NoError,
        ServiceControl::Stop => Order::Stop,
        ServiceControl::ParamChange => Order::Reload,
        // Otherwise Windows would end the frames, and they would pass for having failed.
        ServiceControl::Preshutdown => Order::Evacuate,
        ServiceControl::UserEvent(code) if code.to_raw() == EVACUATE && permit_file().exists() => {
            Order::Evacuate
        }
        _ => return ServiceControlHandlerResult::NotImplemented,
    };
    if order != Order::Reload {
        stopping();
    }
    ORDERS.lock().unwrap_or_else(PoisonError::into_inner).push_back(order);
    HAS_ORDERS.notify_one();
    ServiceControlHandlerResult::NoError
}

fn tell(current_state: ServiceState, exit_code: ServiceExitCode) {
    let (controls_accepted, wait_hint) = match current_state {
        ServiceState::Running => (
            ServiceControlAccept::STOP
                | ServiceControlAccept::PARAM_CHANGE
                | ServiceControlAccept::PRESHUTDOWN,
            Duration::ZERO,
        ),
        _ => (ServiceControlAccept::empty(), PATIENCE),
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
