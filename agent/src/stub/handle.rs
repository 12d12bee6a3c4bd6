//! Starting a stub, and what the command that started it may ask of it.

use std::sync::Arc;

use anyhow::Result;
use framewarden_proto::{
    report::rqd_report_interface_server::RqdReportInterfaceServer, v1::stub_server::StubServer,
};
use tokio::{sync::mpsc, task::JoinHandle};
use tonic::service::Routes;

use super::{
    Job, Store,
    driver::Driver,
    event::{Event, Events, Submission},
    follower::{Follower, JobUpdates},
    reports::Reports,
    restore::Restored,
    service::Service,
};
use crate::{
    api::with_reflection,
    net::{Allowed, Authorizer, Dialer, Listener, MAX_REPORT_BYTES, MAX_REQUEST_BYTES},
};

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) dialer: Dialer,
    pub(crate) allowed: Allowed,
    /// It must be higher than any earlier stub's.
    pub(crate) epoch: u64,
    /// Nothing is booked until so many are ready.
    pub(crate) agents: usize,
    /// Without one, jobs end with the stub.
    pub(crate) store: Option<Store>,
}

/// A running stub.
pub(crate) struct Stub {
    events: Events,
    task: JoinHandle<()>,
}

impl Stub {
    /// It waits for the store, since the stub must know its jobs before it meets their frames.
    pub(crate) fn start(listener: Listener, options: Options) -> Result<Self> {
        let Options { dialer, allowed, epoch, agents, store } = options;
        let restored = store.as_ref().map(Restored::read).transpose()?.unwrap_or_default();
        let (events, inbox) = mpsc::unbounded_channel();
        let reports = RqdReportInterfaceServer::new(Reports(events.clone()));
        let jobs = StubServer::new(Service(events.clone()));
        let routes = Routes::new(reports.max_decoding_message_size(MAX_REPORT_BYTES))
            .add_service(jobs.max_decoding_message_size(MAX_REQUEST_BYTES));
        let routes =
            with_reflection(routes, &["framewarden.v1.Stub", "report.RqdReportInterface"])?;
        let authorizer = Arc::new(Authorizer::new(allowed, Vec::new()));
        let driver = Driver::new(events.clone(), dialer, epoch, agents, store, restored);
        let task =
            tokio::spawn(listener.serve(routes, authorizer.clone(), driver.run(inbox, authorizer)));
        Ok(Self { events, task })
    }

    pub(crate) fn submit(&self, job: Job) -> JobUpdates {
        let (follower, updates) = Follower::new(None);
        let submission =
            Submission { job: job.into(), is_detached: false, is_local: true, follower };
        let _ = self.events.send(Event::Submit(submission));
        updates
    }

    pub(crate) fn cancel_all(&self) {
        let _ = self.events.send(Event::CancelAll);
    }

    /// Returns when every job has ended or is stored, and its endings have been acknowledged.
    pub(crate) async fn close(&mut self) {
        let _ = self.events.send(Event::Close);
        let _ = (&mut self.task).await;
    }
}
