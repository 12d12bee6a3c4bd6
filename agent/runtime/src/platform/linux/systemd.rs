//! Calls to systemd over D-Bus.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};
use zbus::{
    Connection, Message,
    zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Value},
};

const SYSTEMD: &str = "org.freedesktop.systemd1";
/// As `systemctl` waits: systemd is slow to answer while the host boots.
const QUERY_TIMEOUT: Duration = Duration::from_secs(25);
/// Shorter, since the agent can do without a scope.
const SCOPE_TIMEOUT: Duration = Duration::from_secs(10);
const SCOPE_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The slice that the packaged frames' unit is alone in.
const OWN_SLICE: &str = "framewarden.slice";
/// Values of `CPUWeight`.
const MIN_WEIGHT: u64 = 1;
const DEFAULT_WEIGHT: u64 = 100;
const UNSET: u64 = u64::MAX;

type Property<'a> = (&'a str, Value<'a>);

/// The main process of a service of the system's, if that is running.
pub(super) async fn main_pid(unit: &str) -> Result<Option<u32>> {
    let query = async {
        let bus = Connection::system().await?;
        anyhow::Ok(u32::try_from(property(&bus, &service_name(unit), "Service", "MainPID").await?)?)
    };
    let pid = timeout(QUERY_TIMEOUT, query).await.context("no answer")??;
    Ok((pid > 0).then_some(pid))
}

/// Any weight on `unit` gives it the controller. Only its slice's counts against people's sessions.
pub(super) async fn set_cpu_weights(unit: &str, is_desktop: bool) -> Result<()> {
    let unit = service_name(unit);
    let set = async {
        let bus = Connection::system().await?;
        let weight_of = async |unit, kind| {
            anyhow::Ok(u64::try_from(property(&bus, unit, kind, "CPUWeight").await?)?)
        };
        if weight_of(&unit, "Service").await? == UNSET {
            set_cpu_weight(&bus, &unit, DEFAULT_WEIGHT).await?;
        }
        // Another slice holds other services too.
        if String::try_from(property(&bus, &unit, "Service", "Slice").await?)? != OWN_SLICE {
            return Ok(());
        }
        match (is_desktop, weight_of(OWN_SLICE, "Slice").await?) {
            (true, UNSET) => set_cpu_weight(&bus, OWN_SLICE, MIN_WEIGHT).await,
            (false, MIN_WEIGHT) => set_cpu_weight(&bus, OWN_SLICE, UNSET).await,
            // It is right already, or is an admin's own choice.
            _ => Ok(()),
        }
    };
    timeout(QUERY_TIMEOUT, set).await.context("no answer")?
}

/// Until the next boot.
async fn set_cpu_weight(bus: &Connection, unit: &str, weight: u64) -> Result<()> {
    let properties: Vec<Property<'_>> = vec![("CPUWeight", weight.into())];
    call_manager(bus, "SetUnitProperties", &(unit, true, properties)).await?;
    Ok(())
}

/// `kind` is the unit's type, as in `Service`.
async fn property(bus: &Connection, unit: &str, kind: &str, name: &str) -> Result<OwnedValue> {
    let path: OwnedObjectPath = call_manager(bus, "LoadUnit", &unit).await?.body().deserialize()?;
    let interface = Some("org.freedesktop.DBus.Properties");
    let property = (format!("{SYSTEMD}.{kind}"), name);
    let reply = bus.call_method(Some(SYSTEMD), path, interface, "Get", &property).await?;
    Ok(reply.body().deserialize()?)
}

fn service_name(unit: &str) -> String {
    if unit.ends_with(".service") { unit.into() } else { format!("{unit}.service") }
}

/// Moves this process into a new, delegated scope of its user's systemd, which removes the scope
/// when it is empty.
pub(super) async fn enter_user_scope() -> Result<()> {
    ensure!(
        Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
        "systemd gives users no controllers on cgroup v1"
    );
    let scope = format!("framewarden-{:08x}.scope", fastrand::u32(..));
    let enter = async {
        start_scope(&scope).await?;
        // The call only queues the move.
        while !fs::read_to_string("/proc/self/cgroup")?.contains(&scope) {
            sleep(SCOPE_POLL_INTERVAL).await;
        }
        Ok(())
    };
    let entered = timeout(SCOPE_TIMEOUT, enter).await;
    entered.with_context(|| format!("systemd did not move this process to {scope}"))?
}

async fn start_scope(name: &str) -> zbus::Result<()> {
    // `Delegate` also makes the scope outlive an OOM kill inside it.
    let properties: Vec<Property<'_>> = vec![
        ("PIDs", vec![std::process::id()].into()),
        ("Delegate", true.into()),
        ("CollectMode", "inactive-or-failed".into()),
    ];
    let auxiliary_units: Vec<(&str, Vec<Property<'_>>)> = Vec::new();
    let arguments = (name, "fail", properties, auxiliary_units);
    call_manager(&Connection::session().await?, "StartTransientUnit", &arguments).await?;
    Ok(())
}

async fn call_manager(
    bus: &Connection,
    method: &str,
    arguments: &(impl serde::Serialize + DynamicType),
) -> zbus::Result<Message> {
    let interface = Some("org.freedesktop.systemd1.Manager");
    bus.call_method(Some(SYSTEMD), "/org/freedesktop/systemd1", interface, method, arguments).await
}
