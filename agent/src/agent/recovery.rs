//! Taking over from an earlier run of the agent.

use std::{sync::Arc, time::Duration};

use framewarden_supervisor::{Archived, Recovered, Status};

use super::Agent;
use crate::frames::{Launch, Phase, Report};

/// How long start-up waits for keepers to say how their frames are doing.
const NEWS_PATIENCE: Duration = Duration::from_millis(500);

impl Agent {
    pub(super) async fn recover(self: &Arc<Self>) {
        let mut found = self.supervisor.recover::<Launch>().await;

        found.history.sort_by_key(|archived| archived.outcome.ended);
        for Archived { id, label, outcome, .. } in found.history {
            let phase = Phase::Finished(outcome.into(), Report::Settled);
            self.change(|table| table.restore(id, label.into(), phase));
        }

        let mut tasks = Vec::new();
        for Recovered { attempt, label, outcome, .. } in found.attempts {
            let (id, launch, outcome) = (attempt.id(), Arc::new(label), outcome.map(Arc::new));
            let phase = match &outcome {
                // Our predecessor may have sent it.
                Some(outcome) => Phase::Finished(outcome.clone(), Report::Sent),
                None => Phase::Live(Box::default()),
            };
            let how = if outcome.is_some() { "has ended meanwhile" } else { "is adopted" };
            tracing::info!(attempt = %id, "{} {how}", launch.title());
            self.change(|table| table.restore(id, launch.clone(), phase));
            tasks.push(self.clone().see_through(self.register(attempt), launch, outcome));
        }
        // Only now does the table show which completions are superseded.
        for task in tasks {
            tokio::spawn(task);
        }

        let mut table = self.watch_table();
        let has_news = |status: &Status| status.pid.is_some();
        let informed = table.wait_for(|t| t.live().filter_map(|f| f.status()).all(has_news));
        drop(tokio::time::timeout(NEWS_PATIENCE, informed).await);
        self.trim_history().await;
    }
}
