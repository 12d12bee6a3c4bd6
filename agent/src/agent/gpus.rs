//! Keeping the table's GPUs up to date, without ever waiting on their driver.

use std::{sync::Arc, time::Duration};

use framewarden_supervisor::Bytes;
use tokio::{
    sync::oneshot,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::Agent;
use crate::{
    machine::{Driver, GpuReading},
    patience::wait_out,
    text,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long the driver may take before the agent goes on without it.
const PATIENCE: Duration = Duration::from_secs(3);

impl Agent {
    /// Returns once the GPUs are known, or the driver has had its time. They may yet come later.
    pub(super) async fn find_gpus(self: &Arc<Self>) {
        if self.settings().gpus == Some(0) {
            return;
        }
        let (searching, search) = oneshot::channel();
        tokio::spawn(self.clone().watch_gpus(searching));
        if timeout(PATIENCE, search).await.is_err() {
            tracing::warn!(
                "the NVIDIA driver has not answered yet; its GPUs will be added when it does"
            );
        }
    }

    /// Drops `searching` when the search is over. One call at a time goes to the driver, so a hung
    /// one costs one thread.
    async fn watch_gpus(self: Arc<Self>, searching: oneshot::Sender<()>) {
        let offer = self.settings().gpus;
        let load = move || Driver::load(offer.unwrap_or(u32::MAX)).map(|it| (it.read(), it));
        let Ok(Some((mut reading, mut driver))) = spawn_blocking(load).await else { return };
        tracing::info!("NVML shows {}", text::count(reading.gpus.len(), "GPU"));
        let count = offer.unwrap_or(reading.gpus.len().try_into().unwrap_or(u32::MAX));
        self.change(|table| {
            table.ledger.offer_gpus(count);
            table.gpus.clone_from(&reading.gpus);
        });
        drop(searching);

        loop {
            self.note_gpus(reading).await;
            sleep(self.settings().report_interval.min(LONGEST_PAUSE)).await;
            let read = spawn_blocking(move || (driver.read(), driver));
            let Ok(answer) = wait_out(read, PATIENCE, async { self.note_hung_driver() }).await
            else {
                return;
            };
            (reading, driver) = answer;
        }
    }

    fn note_hung_driver(&self) {
        tracing::warn!("the NVIDIA driver hangs; reporting no free GPU memory until it answers");
        self.change(|table| table.gpus.iter_mut().for_each(|gpu| gpu.free_memory = Bytes::ZERO));
    }

    async fn note_gpus(&self, GpuReading { gpus, used }: GpuReading) {
        let peaked = self.change(|table| {
            table.gpus = gpus;
            table.note_gpu_memory(&used)
        });
        for id in peaked {
            self.save_note(id).await;
        }
    }
}
