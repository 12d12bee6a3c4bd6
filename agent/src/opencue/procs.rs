//! Asking Cuebot what it has booked, through a call that it offers to its clients.

use std::{collections::BTreeSet, time::Duration};

use framewarden_proto::host::{
    Proc, ProcGetProcsRequest, ProcSearchCriteria, proc_interface_client::ProcInterfaceClient,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tonic::{Code, Status};

use crate::{
    model::{Attempt, Launch},
    net::{self, Channel},
};

/// Each proc comes with a list of its frame's processes.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// How long after a connection is made its first question may still be about to be answered.
const FIRST_ANSWER: Duration = Duration::from_secs(1);
const QUESTION_INTERVAL: Duration = Duration::from_secs(60);

/// Whether a scheduler is a Cuebot. It is asked beside the reports, and the answer is remembered.
#[derive(Default)]
pub(super) struct Recognition {
    is_cuebot: watch::Sender<Option<bool>>,
}

/// Goes on until it is answered or dropped.
pub(super) struct Question {
    pub(super) asked: Instant,
    _task: JoinSet<()>,
}

impl Recognition {
    /// For a new connection. A Cuebot that comes back is not asked again by all its hosts at once.
    pub(super) fn ask<F>(&self, search: impl Fn() -> F + Send + 'static) -> Question
    where
        F: Future<Output = Result<Option<Vec<Proc>>, Status>> + Send,
    {
        let (mut task, is_cuebot) = (JoinSet::new(), self.is_cuebot.clone());
        task.spawn(async move {
            while *is_cuebot.borrow() != Some(true) {
                match net::within(net::DEADLINE, search()).await {
                    Ok(answer) => {
                        is_cuebot.send_replace(Some(answer.is_some()));
                        return;
                    }
                    Err(_) => sleep(QUESTION_INTERVAL).await,
                }
            }
        });
        Question { asked: Instant::now(), _task: task }
    }

    pub(super) fn set(&self, is_cuebot: bool) {
        self.is_cuebot.send_replace(Some(is_cuebot));
    }

    /// After a report that had to do without an answer, no other waits for one.
    pub(super) fn stop_waiting(&self) {
        self.is_cuebot.send_modify(|known| _ = known.get_or_insert(false));
    }

    /// A scheduler that has never answered is taken for none, once the question is a second old.
    pub(super) async fn is_cuebot(&self, asked: Instant) -> bool {
        let mut answers = self.is_cuebot.subscribe();
        let _ = timeout_at(asked + FIRST_ANSWER, answers.wait_for(Option::is_some)).await;
        *self.is_cuebot.borrow() == Some(true)
    }
}

/// Cuebot files a host under its name without the domain, or without the domain's last two parts.
pub(super) fn on_host(name: &str) -> ProcSearchCriteria {
    let shorter = name.match_indices('.').map(|(dot, _)| &name[..dot]);
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    let hosts = shorter.filter(|_| !is_address).chain([name]).map(String::from).collect();
    ProcSearchCriteria { hosts, ..Default::default() }
}

pub(super) fn of_jobs(frames: &[Attempt]) -> ProcSearchCriteria {
    let jobs: BTreeSet<_> = frames.iter().map(|frame| frame.launch.job_name.clone()).collect();
    ProcSearchCriteria { jobs: jobs.into_iter().collect(), ..Default::default() }
}

/// `None` if the scheduler is no Cuebot, or will not tell an agent.
pub(super) async fn search(
    channel: Channel,
    criteria: ProcSearchCriteria,
) -> Result<Option<Vec<Proc>>, Status> {
    let mut client = ProcInterfaceClient::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
    match client.get_procs(ProcGetProcsRequest { r: Some(criteria) }).await {
        // A Cuebot always sends the list, even an empty one.
        Ok(answer) => Ok(answer.into_inner().procs.map(|list| list.procs)),
        Err(status) => match status.code() {
            Code::Unimplemented | Code::PermissionDenied | Code::Unauthenticated => Ok(None),
            _ => Err(status),
        },
    }
}

pub(super) fn is_booking_of(proc: &Proc, launch: &Launch) -> bool {
    (&proc.id, &proc.job_name, &proc.frame_name)
        == (&launch.key.resource_id, &launch.job_name, &launch.frame_name)
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_question_that_hangs_or_fails_delays_no_report_past_its_first_second() {
        let (recognition, tries) = (Recognition::default(), Arc::new(AtomicUsize::new(0)));
        let counted = tries.clone();
        let search = move || {
            let earlier = counted.fetch_add(1, Relaxed);
            async move {
                match earlier {
                    0 => std::future::pending().await,
                    1 => Err(Status::internal("no database")),
                    _ => Ok(Some(Vec::new())),
                }
            }
        };
        let question = recognition.ask(search.clone());
        for _ in 0..3 {
            assert!(!recognition.is_cuebot(question.asked).await);
        }
        recognition.stop_waiting();
        assert!(!recognition.is_cuebot(Instant::now()).await);
        assert_eq!(question.asked.elapsed(), FIRST_ANSWER);
        sleep(3 * QUESTION_INTERVAL).await;

        let after_an_outage = recognition.ask(search);
        assert!(recognition.is_cuebot(after_an_outage.asked).await);
        assert_eq!(after_an_outage.asked.elapsed(), Duration::ZERO);
        sleep(3 * QUESTION_INTERVAL).await;
        assert_eq!(tries.load(Relaxed), 3);
    }

    #[test]
    fn a_host_is_sought_under_each_name_that_cuebot_may_have_given_it() {
        assert_eq!(on_host("r1.la.example").hosts, ["r1", "r1.la", "r1.la.example"]);
        assert_eq!(on_host("10.0.0.7").hosts, ["10.0.0.7"]);
    }
}
