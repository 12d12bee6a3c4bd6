//! One connection to a keeper: wishes out, news in.

use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::Inner;
use crate::{
    Outcome, Stage, Status,
    link::{self, News},
};

/// How long a keeper gets to take up a kill. It needs a few seconds at most, even for a hung log.
const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// How a connection ended.
pub(super) enum Parting {
    Outcome(Box<Outcome>),
    /// The disk has the rest of the story.
    HungUp,
    /// The keeper is stopped, or is dead but for a thread that a hung share holds with its socket.
    IgnoredKill,
}

impl Inner {
    pub(super) async fn follow(
        &self,
        stream: link::Stream,
        mut on_status: impl FnMut(Status),
    ) -> Parting {
        let Ok(stream) = link::into_async(stream) else { return Parting::HungUp };
        let ((reader, mut writer), is_ending) = (tokio::io::split(stream), AtomicBool::new(false));
        let listen = async {
            let mut lines = BufReader::with_capacity(1024, reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                let Ok(news) = serde_json::from_str::<News>(&line) else { continue };
                if let Some(outcome) = news.outcome {
                    return Parting::Outcome(outcome.into());
                }
                is_ending.store(news.status.stage == Stage::Ending, Relaxed);
                on_status(news.status);
                self.measured.send_replace(news.measurement);
            }
            Parting::HungUp
        };
        let speak = async {
            let mut wishes = self.wishes.subscribe();
            loop {
                let line = link::encode(&*wishes.borrow_and_update());
                if writer.write_all(&line).await.is_err() || wishes.changed().await.is_err() {
                    // The keeper has gone, but its last words may still be unread.
                    return pending().await;
                }
            }
        };
        let give_up = async {
            let _ = self.wishes.subscribe().wait_for(|wishes| wishes.kill.is_some()).await;
            tokio::time::sleep(KILL_PATIENCE).await;
            if is_ending.load(Relaxed) { pending().await } else { Parting::IgnoredKill }
        };
        tokio::select! {
            biased;
            parting = listen => parting,
            never = speak => never,
            parting = give_up => parting,
        }
    }
}
