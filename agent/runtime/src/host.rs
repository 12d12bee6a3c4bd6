//! The host as a whole: its name, its machine, and snapshots of both with the table.

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;
use framewarden_supervisor::Supervisor;
use tokio::sync::watch;

use crate::{
    Purpose, hostname, live_settings::LiveSettings, machine::Machine,
    memory_monitor::MemoryMonitor, model::HostSnapshot, reporter::HostSource,
    shared_table::SharedTable,
};

pub struct Host {
    pub machine: Machine,
    pub listening: SocketAddr,
    /// What the scheduler knows this host as. It is fixed by the first report that gets through.
    pub(crate) name: watch::Sender<String>,
    /// Tells this run's table revisions from another's.
    pub run_id: u32,
    pub(crate) memory: Arc<MemoryMonitor>,
    pub(crate) supervisor: Arc<Supervisor<Purpose>>,
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
}

impl Host {
    pub fn name(&self) -> String {
        self.name.borrow().clone()
    }

    pub fn snapshot(&self) -> HostSnapshot {
        let settings = self.settings.get();
        let table = self.table.read();
        let ledger = &table.ledger;
        let mut memory = self.memory.memory();
        if let Some(budget) = settings.memory {
            memory.total = memory.total.min(budget);
            memory.available = memory.available.min(budget - table.memory_in_use());
        }
        HostSnapshot {
            name: self.name(),
            port: self.listening.port(),
            facility: settings.identity.facility.clone(),
            os: settings.os(),
            tags: settings.reported_tags(),
            containment: self.supervisor.containment(),
            containment_caveat: self.supervisor.caveat(),
            boot_time: self.machine.boot_time,
            load: self.machine.load(),
            memory,
            scratch_space: self.machine.scratch_space(),
            gpus: table.gpus.clone(),
            total: ledger.total(),
            idle: ledger.idle(),
            booked: ledger.booked(),
            in_housekeeping: ledger.in_housekeeping(),
            locked: ledger.locked(),
            holds: table.holds().collect(),
            is_desktop_watched: table.desktop.is_watched(),
            undelivered: table.undelivered(),
            fence: table.fence(),
            scheduler_epoch: table.host.scheduler_epoch,
        }
    }
}

#[async_trait]
impl HostSource for Host {
    fn snapshot(&self) -> HostSnapshot {
        self.snapshot()
    }

    async fn choose_name_again(&self) {
        let settings = self.settings.get();
        if settings.identity.hostname.is_some() {
            return;
        }
        let chosen =
            hostname::reported_name(&settings.identity, self.listening, settings.schedulers());
        if let Ok(name) = chosen.await {
            self.name.send_replace(name);
        }
    }
}
