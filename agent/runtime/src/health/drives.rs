//! Keeping Windows' drives mapped. A service has none of its own accord, and each start of it is a
//! new logon session with none again.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use framewarden_supervisor::host::{Share, ShareLogon};

use super::check::{self, Check, Monitor, Pace, Verdict};
use crate::{
    config::{Drive, DriveCredentials, ShareSettings},
    live_settings::LiveSettings,
    model::{HoldKind, Table},
    shared_table::SharedTable,
    tasks::spawn_essential,
};

/// How long the agent's start waits for servers, of the minute that the service manager allows.
const START_TIMEOUT: Duration = Duration::from_secs(20);
/// A farm that kept trying a wrong password would lock its account, and keep it locked.
const REFUSAL_INTERVAL: Duration = Duration::from_secs(15 * 60);

/// Returns once the drives have been tried. The host is held for as long as one is missing.
pub(crate) async fn start(settings: &LiveSettings, table: &Arc<SharedTable>) {
    let hold = |table: &Table| table.faults.get(&Drives::KIND).cloned();
    if !settings.get().shares.map_drives.is_empty() {
        check::hold(table, Drives::KIND, "the drives have yet to be mapped");
    }
    let untried = hold(&table.read());
    let drives = Drives { settings: settings.clone(), mapper: Arc::default() };
    spawn_essential("watch on the drives", Monitor::new(drives, table.clone()).run());
    table.wait_until(START_TIMEOUT, |table| untried.is_none() || hold(table) != untried).await;
}

struct Drives {
    settings: LiveSettings,
    mapper: Arc<Mutex<Mapper>>,
}

#[async_trait]
impl Check for Drives {
    const KIND: HoldKind = HoldKind::Drives;
    const SUBJECT: &'static str = "the server of a mapped drive";

    fn pace(&self) -> Pace {
        Pace { retry: Duration::from_secs(3), ..Pace::BUILT_IN }
    }

    async fn run(&self) -> Verdict {
        let settings = self.settings.get();
        if settings.shares.map_drives.is_empty() {
            return Verdict::Pass;
        }
        let mapper = self.mapper.clone();
        let map =
            move || mapper.lock().unwrap_or_else(PoisonError::into_inner).map(&settings.shares);
        super::check::CHECKS.run(map).await
    }
}

#[derive(Default)]
struct Mapper {
    /// What this agent has connected.
    connected: HashSet<Drive>,
    /// By server, in lower case.
    refusals: HashMap<String, Refusal>,
}

struct Refusal {
    logon: Option<ShareLogon>,
    at: Instant,
    why: String,
}

impl Mapper {
    /// The credentials are read each time, so that a new password needs no reload.
    fn map(&mut self, settings: &ShareSettings) -> Verdict {
        let credentials = match DriveCredentials::read(settings.drive_credentials.as_deref()) {
            Ok(credentials) => credentials,
            Err(error) => return Verdict::Fail(format!("{error:#}")),
        };
        let failures = settings.map_drives.iter().filter_map(|drive| {
            let why = self.map_one(drive, &credentials).err()?;
            Some(format!("cannot connect {drive}: {why}"))
        });
        let failures: Vec<_> = failures.collect();
        if failures.is_empty() { Verdict::Pass } else { Verdict::Fail(failures.join("; ")) }
    }

    fn map_one(&mut self, drive: &Drive, credentials: &DriveCredentials) -> Result<(), String> {
        let share = Share { drive: drive.letter.as_deref(), path: &drive.share };
        // Looking at a share that has no letter would log on to it, and as the wrong user.
        let may_look = share.drive.is_some() || self.connected.contains(drive);
        if may_look && share.is_usable() {
            return Ok(());
        }
        let server = drive.share.split('\\').find(|part| !part.is_empty()).unwrap_or_default();
        let logon = credentials.of_server(server);
        self.log_on(server, logon, Instant::now(), || share.connect(logon))?;
        self.connected.insert(drive.clone());
        tracing::info!("connected {drive}");
        Ok(())
    }

    /// Calls `connect`, unless the server has lately refused this very logon.
    fn log_on(
        &mut self,
        server: &str,
        logon: Option<&ShareLogon>,
        now: Instant,
        connect: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), String> {
        let server = server.to_lowercase();
        if let Some(refusal) = self.refusals.get(&server)
            && refusal.logon.as_ref() == logon
            && now - refusal.at < REFUSAL_INTERVAL
        {
            return Err(refusal.why.clone());
        }
        connect().map_err(|cause| {
            let why = format!("{cause}; check `map-drives`, and [{server}] in `drive-credentials`");
            if Share::is_refusal(&cause) {
                let refusal = Refusal { logon: logon.cloned(), at: now, why: why.clone() };
                self.refusals.insert(server, refusal);
            }
            why
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD_NETWORK_PATH: i32 = 53;
    const LOGON_FAILURE: i32 = 1326;

    #[test]
    fn a_refused_password_rests_until_it_changes_and_a_dead_server_does_not() {
        let mut mapper = Mapper::default();
        let start = Instant::now();
        let mut is_tried = |password: &str, after, code| {
            let logon = ShareLogon { user: "render".into(), password: password.into() };
            let mut is_tried = false;
            let connect = || {
                is_tried = true;
                Err(io::Error::from_raw_os_error(code))
            };
            mapper.log_on("NAS", Some(&logon), start + after, connect).unwrap_err();
            is_tried
        };
        assert!(is_tried("old", Duration::ZERO, BAD_NETWORK_PATH));
        assert!(is_tried("old", Duration::ZERO, LOGON_FAILURE));
        assert!(!is_tried("old", REFUSAL_INTERVAL / 2, LOGON_FAILURE));
        assert!(is_tried("old", REFUSAL_INTERVAL, LOGON_FAILURE));
        assert!(is_tried("new", REFUSAL_INTERVAL, LOGON_FAILURE));
    }
}
