//! The command that runs after each frame. It is an attempt of its own, so it has a keeper, a
//! container and a timeout, and outlives the agent just as a frame does.

use std::{
    path::{self, PathBuf},
    sync::Arc,
    time::Duration,
};

use framewarden_supervisor::{
    Attempt, AttemptId, Ending, Exit, Kill, KillCause, Outcome, Spec, Status,
};
use tokio::sync::watch;

use super::Agent;
use crate::{
    cause,
    frames::{Launch, Phase, Purpose},
    net,
    opencue::ExitReport,
    platform,
};

#[derive(Clone)]
pub(super) struct Housekeeping {
    pub(super) attempt: Attempt,
    /// An earlier run of the agent has already accepted it.
    pub(super) is_adopted: bool,
}

impl Agent {
    /// Returns once the frame's resources are free.
    pub(super) async fn keep_house(
        self: &Arc<Self>,
        job: &Housekeeping,
        id: AttemptId,
        launch: &Launch,
        outcome: &Outcome,
    ) {
        let spec = self.housekeeping_spec(id, launch, outcome);
        let log = spec.log.path.clone();
        let drain = async |why: String| {
            let reason =
                format!("housekeeping after {} {why}; see {}", launch.title(), log.display());
            self.drain_for_housekeeping(reason).await;
        };

        let purpose = Purpose::Housekeeping { frame: id.to_string() };
        let accepted = if job.is_adopted {
            Ok(())
        } else {
            self.supervisor.accept(&job.attempt, spec, &purpose).await
        };
        if let Err(error) = accepted {
            drain(format!("could not be started: {error}")).await;
        } else {
            // A kill drains the host at once, since what hung once may not die.
            let (seen, mut kills) = watch::channel(None);
            let supervised =
                job.attempt.supervise(move |status: Status| drop(seen.send_replace(status.kill)));
            let drain_on_kill = async {
                let kill = kills.wait_for(Option::is_some).await.ok()?.clone()?;
                drain(describe_kill(&kill)).await;
                Some(())
            };
            let (ended, drained) = tokio::join!(supervised, drain_on_kill);
            match failure(&ended.ending) {
                Some(why) if drained.is_none() => drain(why).await,
                Some(_) => {}
                None => drop(tokio::task::spawn_blocking(move || std::fs::remove_file(log)).await),
            }
        }

        self.change(|table| table.finish_housekeeping(id));
        self.report_now.notify_one();
        self.save_note(id).await;
        if let Err(error) = job.attempt.discard().await {
            tracing::warn!("{error}");
        }
    }

    /// Returns `None` if there was none to kill, or else whether it ended within `patience`.
    pub(crate) async fn kill_housekeeping(
        self: Arc<Self>,
        id: AttemptId,
        by: String,
        patience: Duration,
    ) -> Option<bool> {
        let is_due = |table: &crate::frames::Table| {
            table.get(id).is_some_and(|f| matches!(f.phase, Phase::Housekeeping(_)))
        };
        let job = self.handle(id)?.housekeeping.clone().filter(|_| is_due(&self.table()))?;
        job.attempt.kill(Kill::new(KillCause::UserRequest, by, "")).await;
        Some(self.wait_until(patience, |table| !is_due(table)).await)
    }

    /// Frames that wait would start on a host that has not been cleaned, so they are handed back.
    async fn drain_for_housekeeping(self: &Arc<Self>, reason: String) {
        let kill = Kill::new(
            KillCause::BookingWithdrawn,
            "the agent",
            format!("the host was drained: {reason}"),
        );
        if let Err(error) = self.clone().drain(reason).await {
            tracing::warn!("{error}; a restart would forget the drain");
        }
        let waiting = self.table().queued();
        self.kill_each(waiting, &kill).await;
    }

    /// It is told of the frame, and gets none of the job's variables: it may be root.
    fn housekeeping_spec(&self, id: AttemptId, launch: &Launch, outcome: &Outcome) -> Spec {
        let settings = self.settings();
        let (hooks, exit) = (&settings.hooks, ExitReport::of(outcome, launch));
        let logs = path::absolute(settings.state_dir())
            .unwrap_or_else(|_| PathBuf::new())
            .join("housekeeping");
        let mut spec = Spec::new(&settings.frames.shell, logs.join(format!("{id}.log")));
        platform::shell::set_text(&mut spec, hooks.housekeeping.clone().unwrap_or_default());
        (spec.log.timestamps, spec.log.umask, spec.timeout) =
            (true, 0o077, Some(hooks.housekeeping_timeout));

        let cause = cause::of_outcome(outcome).map(|cause| cause::name(cause.kind()));
        let facts = [
            ("AGENT", net::from_this_host(self.listening).to_string()),
            ("ATTEMPT_ID", id.to_string()),
            ("FRAME_ID", launch.key.frame_id.clone()),
            ("RESOURCE_ID", launch.key.resource_id.clone()),
            ("JOB_NAME", launch.job_name.clone()),
            ("FRAME_NAME", launch.frame_name.clone()),
            ("USER", launch.user_name.clone()),
            ("FRAME_LOG", launch.log_path.to_string_lossy().into()),
            ("EXIT_STATUS", exit.status.to_string()),
            ("EXIT_SIGNAL", exit.signal.to_string()),
            ("CAUSE", cause.unwrap_or_default()),
            ("MAX_RSS_KIB", outcome.usage.peak_rss.kib().to_string()),
        ];
        spec.env = platform::base_environment();
        spec.env.extend(facts.map(|(name, value)| (format!("FRAMEWARDEN_{name}"), value)));
        spec.env.extend(settings.tls.towards_self().variables());
        spec
    }
}

fn failure(ending: &Ending) -> Option<String> {
    match ending {
        Ending::Exited(Exit::Code(0)) => None,
        Ending::Exited(exit) => Some(format!("failed with {exit}")),
        Ending::Killed { kill, .. } => Some(describe_kill(kill)),
        Ending::NotStarted(failure) => Some(format!("could not be started: {}", failure.detail)),
        Ending::Lost(why) => Some(format!("was lost: {why}")),
    }
}

fn describe_kill(kill: &Kill) -> String {
    match kill.cause {
        KillCause::FrameTimedOut => format!("timed out: {}", kill.evidence),
        _ => format!("was killed by {}", kill.by),
    }
}
