//! Keeping the table's GPUs up to date, without ever waiting on their driver.

use std::{sync::Arc, time::Duration};

use framewarden_supervisor::{Bytes, Lane};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{
    attempts::Attempts,
    live_settings::LiveSettings,
    machine::{Driver, GpuReading},
    model::Gpu,
    shared_table::SharedTable,
    tasks::if_slow,
    text,
};

static DRIVER: Lane = Lane::new(1);
const MAX_INTERVAL: Duration = Duration::from_secs(2);
/// How long the driver may take before the agent goes on without it.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct GpuWatcher {
    pub(crate) settings: LiveSettings,
    pub(crate) table: Arc<SharedTable>,
    pub(crate) attempts: Arc<Attempts>,
}

impl GpuWatcher {
    /// Returns once the GPUs are known, or the driver has had its time. They may yet come later.
    pub(crate) async fn start(self) {
        if self.settings.get().gpus == Some(0) {
            return;
        }
        let (searching, search_over) = oneshot::channel();
        tokio::spawn(self.run(searching));
        if timeout(DRIVER_TIMEOUT, search_over).await.is_err() {
            tracing::warn!(
                "the NVIDIA driver has not answered yet; its GPUs will be added when it does"
            );
        }
    }

    /// Drops `searching` when the search is over. One call at a time goes to the driver, so a hung
    /// driver costs one thread.
    async fn run(self, searching: oneshot::Sender<()>) {
        let offered = self.settings.get().gpus;
        let load = move || {
            let mut driver = Driver::load(offered.unwrap_or(u32::MAX))?;
            Some((driver.read(), driver))
        };
        let Some((mut reading, mut driver)) = DRIVER.run(load).await else {
            return self.table.change(|table| table.most_gpus = Some(offered.unwrap_or(0)));
        };
        tracing::info!("NVML shows {}", text::count(reading.gpus.len(), "GPU"));
        let count = offered.unwrap_or(reading.gpus.len().try_into().unwrap_or(u32::MAX));
        self.offer(count, reading.gpus.clone());
        drop(searching);

        loop {
            self.on_reading(count, reading).await;
            sleep(self.settings.get().report_interval.min(MAX_INTERVAL)).await;
            let is_out_of_use = self.table.read().is_drained_and_idle();
            let read = DRIVER.run(move || {
                (if is_out_of_use { driver.release() } else { driver.read() }, driver)
            });
            let on_hang = async { self.on_hung_driver() };
            (reading, driver) = if_slow(read, DRIVER_TIMEOUT, on_hang).await;
        }
    }

    fn on_hung_driver(&self) {
        tracing::warn!("the NVIDIA driver hangs; reporting no free GPU memory until it answers");
        self.table.change(|table| {
            for gpu in &mut table.gpus {
                gpu.free_memory = Bytes::ZERO;
            }
        });
    }

    fn offer(&self, count: u32, gpus: Vec<Gpu>) {
        for (place, Gpu { index, fault, .. }) in gpus.iter().enumerate() {
            if *fault == self.table.read().gpus.get(place).and_then(|known| known.fault) {
                continue;
            }
            match fault {
                Some(fault) => tracing::warn!("withdrawing GPU {index}: {fault}; see `nvidia-smi`"),
                None => tracing::info!("GPU {index} works again, and is on offer"),
            }
            self.table.request_report();
        }
        self.table.change(|table| table.offer_gpus(count, gpus));
    }

    async fn on_reading(&self, count: u32, GpuReading { gpus, used }: GpuReading) {
        self.offer(count, gpus);
        let at_new_peak = self.table.change(|table| table.update_gpu_memory(&used));
        for id in at_new_peak {
            self.attempts.save_note(id).await;
        }
    }
}
