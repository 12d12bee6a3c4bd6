//! Wiring the runtime's parts together, and starting them in order.

use std::{net::SocketAddr, sync::Arc};

use framewarden_supervisor::{Recovery, Supervisor, host::activity};
use tokio::sync::watch;

use crate::{
    Purpose,
    accounting::Accounting,
    attempts::Attempts,
    config::Settings,
    control::Control,
    desktop_guard::DesktopGuard,
    gpus::GpuWatcher,
    health::{FramesUnit, Health},
    host::Host,
    housekeeping::Housekeeper,
    launcher::Launcher,
    lifecycle::{Lifecycle, Observer},
    live_settings::LiveSettings,
    machine::Machine,
    memory_guard::{MemoryGuard, watch_holders},
    memory_monitor::MemoryMonitor,
    model::{HostState, Resources, Table, memory::Rules},
    net, platform, recovery,
    reporter::Reporter,
    scheduler::Scheduler,
    shared_table::SharedTable,
    shutdown::Shutdown,
    stuck,
    tasks::{reserve_threads, spawn_essential},
    unbooked::UnbookedGuard,
};

/// What the runtime is made from.
pub struct Inputs {
    pub settings: Settings,
    /// What the scheduler is to know this host as.
    pub name: String,
    pub listening: SocketAddr,
    pub machine: Machine,
    pub supervisor: Supervisor<Purpose>,
    /// What an earlier run left in the state directory.
    pub recovery: Recovery<Purpose>,
    pub host_state: HostState,
    /// `None` leaves every ending to a caller.
    pub scheduler: Option<Arc<dyn Scheduler>>,
    pub observer: Arc<dyn Observer>,
}

/// The parts of the runtime that protocol adapters and commands call.
pub struct Agent {
    pub settings: LiveSettings,
    pub table: Arc<SharedTable>,
    pub host: Arc<Host>,
    pub supervisor: Arc<Supervisor<Purpose>>,
    pub memory: Arc<MemoryMonitor>,
    pub attempts: Arc<Attempts>,
    pub control: Arc<Control>,
    pub housekeeper: Arc<Housekeeper>,
    pub accounting: Arc<Accounting>,
    pub launcher: Launcher,
    pub shutdown: Shutdown,
}

impl Agent {
    /// Returns with the frames of any earlier run adopted, and reports going out.
    pub async fn start(inputs: Inputs) -> Arc<Self> {
        reserve_threads();
        let scheduler = inputs.scheduler.clone();
        let (agent, recovery) = Self::assemble(inputs);
        agent.start_tasks(recovery, scheduler).await;
        agent
    }

    /// One that only answers questions about the history in `inputs`. It starts no task.
    pub fn of_history(inputs: Inputs) -> Arc<Self> {
        let (agent, recovery) = Self::assemble(inputs);
        recovery::restore_history(recovery.history, &agent.table);
        agent.accounting.include(agent.table.read().frames());
        agent
    }

    /// Starts no task, and hands back what is to be adopted.
    pub(crate) fn assemble(inputs: Inputs) -> (Arc<Self>, Recovery<Purpose>) {
        let mut table = new_table(&inputs.settings, &inputs.machine, inputs.host_state);
        table.has_scheduler = inputs.scheduler.is_some();
        table.most_gpus = inputs.settings.gpus;
        let table = Arc::new(SharedTable::new(table));
        let supervisor = Arc::new(inputs.supervisor);
        let settings = LiveSettings::new(inputs.settings);

        let memory = Arc::new(MemoryMonitor::new(table.clone()));
        let attempts = Arc::new(Attempts::new(table.clone(), memory.clone()));
        let desktop =
            Arc::new(DesktopGuard::new(table.clone(), attempts.clone(), settings.clone()));
        let host = Arc::new(Host {
            machine: inputs.machine,
            memory: memory.clone(),
            listening: inputs.listening,
            name: watch::Sender::new(inputs.name),
            run_id: fastrand::u32(..),
            supervisor: supervisor.clone(),
            settings: settings.clone(),
            table: table.clone(),
        });
        let reporter = inputs.scheduler.clone().map(|scheduler| {
            Arc::new(Reporter::new(scheduler, host.clone(), table.clone(), settings.clone()))
        });
        let adopted = inputs.recovery.attempts.iter().map(|found| found.attempt.id());
        let accounting = Arc::new(Accounting::new(settings.clone(), adopted));
        let control = Arc::new(Control {
            table: table.clone(),
            attempts: attempts.clone(),
            desktop,
            supervisor: supervisor.clone(),
            saving: <_>::default(),
        });
        let housekeeper = Arc::new(Housekeeper {
            settings: settings.clone(),
            table: table.clone(),
            supervisor: supervisor.clone(),
            attempts: attempts.clone(),
            control: control.clone(),
            agent_address: net::from_this_host(inputs.listening),
            jobs: <_>::default(),
        });
        let lifecycle = Arc::new(Lifecycle {
            settings: settings.clone(),
            table: table.clone(),
            supervisor: supervisor.clone(),
            attempts: attempts.clone(),
            memory: memory.clone(),
            housekeeper: housekeeper.clone(),
            health: Health::new(&settings, &table, &supervisor),
            reporter,
            accounting: accounting.clone(),
            observer: inputs.observer,
        });
        let launcher = Launcher {
            settings: settings.clone(),
            table: table.clone(),
            host: host.clone(),
            supervisor: supervisor.clone(),
            attempts: attempts.clone(),
            lifecycle,
            frame_locks: <_>::default(),
        };
        let shutdown =
            Shutdown { settings: settings.clone(), table: table.clone(), trees: attempts.clone() };

        let agent = Arc::new(Self {
            settings,
            table,
            host,
            supervisor,
            memory,
            attempts,
            control,
            housekeeper,
            accounting,
            launcher,
            shutdown,
        });
        (agent, inputs.recovery)
    }

    /// Returns the keys of the settings that differ and cannot change without a restart.
    pub fn reload(&self, new: Settings) -> Vec<&'static str> {
        let kept = self.settings.reload(new);
        self.table.request_report();
        self.launcher.lifecycle.health.command.check_now();
        kept
    }

    pub fn frames_unit(&self) -> FramesUnit {
        let supervisor = self.supervisor.clone();
        FramesUnit {
            name: self.settings.get().frames_unit.clone(),
            is_lost: Box::new(move || supervisor.has_lost_anchor()),
            table: self.table.clone(),
            trees: self.attempts.clone(),
        }
    }

    async fn start_tasks(
        &self,
        recovery: Recovery<Purpose>,
        scheduler: Option<Arc<dyn Scheduler>>,
    ) {
        let settings = self.settings.get();
        let lifecycle = &self.launcher.lifecycle;
        let desktop = &self.control.desktop;
        let gpus = GpuWatcher {
            settings: self.settings.clone(),
            table: self.table.clone(),
            attempts: self.attempts.clone(),
        };
        // Before adoption, which starts the frames that were waiting, and so opens their logs.
        #[cfg(windows)]
        super::health::drives::start(&self.settings, &self.table).await;
        tokio::join!(recovery::adopt(recovery, lifecycle), gpus.start());

        // The guards look before the boot report, which must not offer a host that is in use or
        // short of memory.
        spawn_essential("desktop guard", desktop.clone().run(activity::Sensor::default));
        if settings.workstation.nimby || self.table.read().host.is_nimby_requested {
            desktop.switch_on().await;
        }
        let Machine { gauge, topology, .. } = &self.host.machine;
        let memory_guard = MemoryGuard {
            mode: settings.protection.pressure,
            rules: Rules {
                headroom: settings.protection.pressure_headroom,
                stall_limit: f32::from(settings.protection.pressure_stall) / 100.0,
                budget: settings.memory,
                cores: topology.capacity(),
            },
            gauge: gauge.clone(),
            monitor: self.memory.clone(),
            table: self.table.clone(),
            trees: self.attempts.clone(),
        };
        spawn_essential("memory guard", memory_guard.start());
        spawn_essential(
            "watch for memory holders",
            watch_holders(self.table.clone(), gauge.clone()),
        );
        spawn_essential(
            "watch for stuck frames",
            stuck::watch(self.table.clone(), settings.protection.stuck_after),
        );
        spawn_essential("heartbeat", lifecycle.clone().heartbeat());
        if let Some((scheduler, reporter)) = scheduler.zip(lifecycle.reporter.as_ref()) {
            spawn_essential("reporter", reporter.clone().run());
            let unbooked = UnbookedGuard {
                scheduler,
                host_name: self.host.name.subscribe(),
                contact_made: reporter.contact_made.clone(),
                table: self.table.clone(),
                trees: self.attempts.clone(),
                settings: self.settings.clone(),
            };
            spawn_essential("watch for unbooked frames", unbooked.run());
        }
        let health = &lifecycle.health;
        spawn_essential("watch on the state disk", health.state_disk.clone().run());
        spawn_essential("watch on free pids", health.pids.clone().run());
        spawn_essential("health check", health.command.clone().run());
        spawn_essential("watch on failed launches", health.launches.clone().run());
    }
}

fn new_table(settings: &Settings, machine: &Machine, host_state: HostState) -> Table {
    let total = Resources {
        cores: machine.cores,
        gpus: settings.gpus.unwrap_or(0),
        memory: machine.memory,
    };
    let table = Table::new(total, settings.hooks.max_starting.get(), host_state);
    table.within_descriptors(platform::claim_descriptors())
}
