//! One connection to a keeper: the desired state out, its state in.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    time::{sleep, timeout},
};

use super::inner::Inner;
use crate::{
    Outcome, Stage, Status,
    blocking::blocking,
    link::{self, KeeperState},
    process::Process,
};

/// How long a keeper gets to take up a kill. It needs a few seconds at most, even for a hung log.
const KILL_ACK_TIMEOUT: Duration = Duration::from_secs(10);

/// How long it then gets to hand over the outcome of an empty tree. A keeper of release 0.2.0 may
/// wait 15 s for its engine.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// How a connection ended.
pub(super) enum Disconnect {
    Outcome(Box<Outcome>),
    /// The keeper has gone; read its outcome from the state directory.
    HungUp,
    /// The keeper is stopped or hangs, or is dead but for a thread that a hung share holds with its socket.
    IgnoredKill,
}

impl Inner {
    pub(super) async fn follow(
        self: &Arc<Self>,
        stream: link::Stream,
        sent: Option<Vec<u8>>,
        on_status: impl FnMut(Status),
    ) -> Disconnect {
        let Ok(stream) = link::into_async(stream) else { return Disconnect::HungUp };
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            disconnect = self.receive(reader, on_status) => disconnect,
            never = self.send(writer, sent) => match never {},
            () = self.wait_for_ignored_kill() => Disconnect::IgnoredKill,
            () = self.wait_for_unfinished_kill() => Disconnect::IgnoredKill,
        }
    }

    async fn receive(
        &self,
        reader: impl AsyncRead + Unpin,
        mut on_status: impl FnMut(Status),
    ) -> Disconnect {
        let mut lines = BufReader::with_capacity(1024, reader).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            let Ok(state) = serde_json::from_slice::<KeeperState>(&line) else { continue };
            if let Some(outcome) = state.outcome {
                return Disconnect::Outcome(outcome.into());
            }
            on_status(state.status.clone());
            // The caller has now had its chance to describe the host, and the keeper need not wait.
            let is_memory_kill = state.status.kill.as_ref().is_some_and(|k| k.cause.is_memory());
            if is_memory_kill && !self.desired.borrow().is_snapshot_final {
                self.desired.send_modify(|desired| desired.is_snapshot_final = true);
            }
            self.reported.send_modify(|reported| {
                reported.status = state.status;
                reported.measurement = state.measurement;
            });
        }
        Disconnect::HungUp
    }

    async fn send(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        mut sent: Option<Vec<u8>>,
    ) -> Infallible {
        let mut desired = self.desired.subscribe();
        loop {
            let line = link::encode(&*desired.borrow_and_update());
            let is_sent = sent.take().is_some_and(|sent| sent == line);
            if !is_sent && writer.write_all(&line).await.is_err()
                || desired.changed().await.is_err()
            {
                // The keeper has gone, but its last message may still be unread.
                return pending().await;
            }
        }
    }

    /// Returns only if there is a kill that the keeper does not take up, or does not carry out.
    async fn wait_for_ignored_kill(self: &Arc<Self>) {
        let mut desired = self.desired.subscribe();
        let _ = desired.wait_for(|desired| desired.kill.is_some()).await;
        sleep(KILL_ACK_TIMEOUT).await;
        if self.reported.borrow().status.stage != Stage::Ending {
            return;
        }
        let spec = timeout(KILL_ACK_TIMEOUT, self.read_spec()).await;
        let grace = if let Ok(Ok(Some(spec))) = spec { spec.grace } else { Duration::MAX };
        let _ = timeout(grace, desired.wait_for(|desired| desired.skip_grace)).await;
        sleep(KILL_ACK_TIMEOUT).await;
        let has_sent_sigkill = self.reported.borrow().status.forced.is_some();
        if has_sent_sigkill {
            pending().await
        }
    }

    /// Returns only if the processes of a killed tree are gone, and no outcome follows. While one
    /// survives SIGKILL, nothing could do better than its keeper.
    async fn wait_for_unfinished_kill(&self) {
        let mut reported = self.reported.subscribe();
        let is_forced = |status: &Status| status.kill.is_some() && status.forced.is_some();
        let _ = reported.wait_for(|reported| is_forced(&reported.status)).await;
        // A pid counts only until it is first seen gone, since another process may get it.
        let mut gone = Vec::new();
        loop {
            sleep(LOOK_INTERVAL).await;
            let listed = reported.borrow().status.usage.processes.clone();
            let pids =
                listed.into_iter().map(|process| process.pid).filter(|pid| !gone.contains(pid));
            let pids: Vec<_> = pids.collect();
            let is_alive = |pid: &u32| Process::read(*pid).is_some_and(|found| !found.is_zombie());
            let (alive, ended): (Vec<_>, Vec<_>) =
                blocking(move || pids.into_iter().partition(is_alive)).await;
            if alive.is_empty() {
                return sleep(CLOSING_TIMEOUT).await;
            }
            gone.extend(ended);
        }
    }
}
