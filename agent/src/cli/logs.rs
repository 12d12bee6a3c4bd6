//! `framewarden logs`

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use framewarden_proto::v1::{ReadLogRequest, read_log_request::Start};
use tonic::Status;

use super::connection::{Client, Target};
use crate::{net, text::PrintableLog};

/// How long a lost agent has to come back, as it does from a restart.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct Args {
    /// An attempt or frame id, the start of one, or a frame's name or number
    id: String,

    /// Go on printing until the frame ends
    #[arg(short, long)]
    follow: bool,

    /// Start this many lines from the end
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,

    /// Print the exact bytes, terminal escapes included
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    target: Target,
}

enum Stop {
    Agent(Status),
    Output(io::Error),
}

/// A log on its way to standard output.
struct Printer {
    /// Asks for what has not been printed yet.
    request: ReadLogRequest,
    /// `None` for the exact bytes.
    printable: Option<PrintableLog>,
    lost_since: Option<Instant>,
}

pub(super) async fn main(Args { id, follow, tail, raw, mut target }: Args) -> Result<u8> {
    target.prefer_run().await?;
    // Settled first, so that resuming cannot slip into the log of a retry.
    let id = target.frame(id).await?.attempt_id;
    let mut printer = Printer {
        request: ReadLogRequest { id, follow, start: tail.map(Start::LastLines) },
        printable: (!raw).then(PrintableLog::default),
        lost_since: None,
    };
    loop {
        match printer.resume(target.client()?).await {
            Ok(()) => return Ok(0),
            Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            Err(Stop::Output(error)) => return Err(error.into()),
            Err(Stop::Agent(status)) if net::is_unanswered(&status) && printer.may_wait() => {
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
            Err(Stop::Agent(status)) => return Err(target.explain(&status)),
        }
    }
}

impl Printer {
    async fn resume(&mut self, mut client: Client) -> Result<(), Stop> {
        let answer = net::within(net::DEADLINE, client.read_log(self.request.clone())).await;
        let mut pieces = answer.map_err(Stop::Agent)?.into_inner();
        while let Some(piece) = pieces.message().await.map_err(Stop::Agent)? {
            self.lost_since = None;
            let end = piece.offset.saturating_add(piece.data.len() as u64);
            self.request.start = Some(Start::Offset(end));
            match &mut self.printable {
                Some(log) => write(log.push(&piece.data).as_bytes())?,
                None => write(&piece.data)?,
            }
        }
        self.printable.take().map_or(Ok(()), |log| write(log.finish().as_bytes()))
    }

    fn may_wait(&mut self) -> bool {
        let since = self.lost_since.get_or_insert_with(|| {
            super::output::warn("lost the agent; waiting for it to return");
            Instant::now()
        });
        since.elapsed() < RECONNECT_TIMEOUT
    }
}

fn write(bytes: &[u8]) -> Result<(), Stop> {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(Stop::Output)
}
