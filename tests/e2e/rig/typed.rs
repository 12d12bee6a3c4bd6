//! Launching through `framewarden.v1`, as a scheduler without a server of its own does.

use framewarden_proto::v1::{self, launch_request::Command};
use tonic::{Status, Streaming};

use super::{ALICE, Client, Rig, Site, block_on, wait_for};

pub(crate) struct Watch {
    messages: Streaming<v1::WatchFramesResponse>,
    pub(crate) cursor: String,
}

impl Site {
    /// For one core and no memory, with a key of its own.
    pub(crate) fn request(&self, shell_text: &str) -> v1::LaunchRequest {
        let key = uuid::Uuid::new_v4().to_string();
        let path = self.path("logs").join(format!("{key}.log")).display().to_string();
        v1::LaunchRequest {
            key,
            command: Some(Command::ShellText(super::shell(shell_text))),
            user: ALICE.name.into(),
            reservation: Some(v1::Resources { cores: 1.0, ..<_>::default() }),
            log: Some(v1::Log { path, ..<_>::default() }),
            ..<_>::default()
        }
    }
}

impl Client {
    pub(crate) fn start(&self, request: &v1::LaunchRequest) -> Result<v1::LaunchResponse, Status> {
        Ok(block_on(self.api().launch(request.clone()))?.into_inner())
    }

    pub(crate) fn acknowledge(&self, attempt_id: &str) -> Result<(), Status> {
        let request = v1::AcknowledgeRequest { attempt_id: attempt_id.into() };
        block_on(self.api().acknowledge(request)).map(drop)
    }

    pub(crate) fn attempt(&self, id: &str) -> v1::Frame {
        let answer = block_on(self.api().get_frame(v1::GetFrameRequest { id: id.into() }));
        answer.unwrap().into_inner().frame.unwrap()
    }

    #[track_caller]
    pub(crate) fn ending(&self, id: &str) -> v1::Frame {
        wait_for("an outcome", || Some(self.attempt(id)).filter(|frame| frame.outcome.is_some()))
    }

    /// Of states only.
    pub(crate) fn watch(&self, cursor: &str) -> Result<Watch, Status> {
        let request =
            v1::WatchFramesRequest { cursor: cursor.into(), states_only: true, ..<_>::default() };
        let messages = block_on(self.api().watch_frames(request))?.into_inner();
        Ok(Watch { messages, cursor: cursor.into() })
    }
}

impl Watch {
    /// Passes over frames that have not ended. `None` if the stream breaks first.
    pub(crate) async fn next_ending(&mut self) -> Option<v1::Frame> {
        loop {
            let message = self.messages.message().await.ok()??;
            self.cursor = message.cursor;
            if let Some(frame) = message.frame.filter(|frame| frame.outcome.is_some()) {
                return Some(frame);
            }
        }
    }
}

impl Rig {
    /// Why a frame that is to work in `directory` did not start.
    #[track_caller]
    pub(crate) fn failure_in(&self, directory: &str) -> String {
        let request =
            v1::LaunchRequest { directory: directory.into(), ..self.site.request("true") };
        let ended = self.run_typed(&request);
        assert_eq!(ended.outcome.unwrap().exit_status, 256);
        ended.cause.unwrap().evidence
    }

    /// Runs it to its end, and leaves that unacknowledged.
    #[track_caller]
    pub(crate) fn run_typed(&self, request: &v1::LaunchRequest) -> v1::Frame {
        self.client.ending(&self.client.start(request).unwrap().attempt_id)
    }
}
