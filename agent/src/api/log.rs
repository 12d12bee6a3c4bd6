//! A frame's log as a stream. Each has a thread, which is all that a hung share or a slow reader
//! can hold up.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
    thread,
    time::Duration,
};

use framewarden_proto::v1::{ReadLogRequest, ReadLogResponse, read_log_request::Start};
use framewarden_supervisor::{
    AttemptId,
    log_reader::{RecordedLog, Unreadable},
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, codegen::BoxStream};

use crate::runtime::Agent;

const MAX_READERS: usize = 64;
/// A thread keeps its permit while a share holds it, whether or not its caller still waits.
static READERS: Semaphore = Semaphore::const_new(MAX_READERS);
const PIECE: u64 = 64 * 1024;
/// A share gives no notice of writes, so a follower looks.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
/// Within a caller's own deadline, so that it hears why.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Pieces = BoxStream<ReadLogResponse>;

pub(super) async fn read(
    agent: Arc<Agent>,
    id: AttemptId,
    ReadLogRequest { follow, start, .. }: ReadLogRequest,
) -> Result<Pieces, Status> {
    let permit = READERS.try_acquire().map_err(|_| {
        Status::resource_exhausted(format!(
            "{MAX_READERS} logs are being read already; close some, or mend the share that holds them"
        ))
    })?;
    let (pieces, mut receiver) = mpsc::channel(1);
    let reader = Reader { agent, id, follow, pieces };
    let work = move || {
        let _permit = permit;
        if let Err(status) = reader.send_log(start.unwrap_or(Start::Offset(0))) {
            let _ = reader.pieces.blocking_send(Err(status));
        }
    };
    thread::Builder::new().name("log-reader".into()).spawn(work).map_err(|cause| {
        Status::resource_exhausted(format!("cannot start a thread to read the log: {cause}"))
    })?;

    let first = timeout(OPEN_TIMEOUT, receiver.recv()).await.map_err(|_| {
        Status::failed_precondition(format!(
            "the log did not open in {OPEN_TIMEOUT:?}; its share or the user directory may be hung"
        ))
    })?;
    Ok(Box::pin(
        tokio_stream::iter(first.transpose()?.map(Ok)).chain(ReceiverStream::new(receiver)),
    ))
}

struct Reader {
    agent: Arc<Agent>,
    id: AttemptId,
    follow: bool,
    pieces: mpsc::Sender<Result<ReadLogResponse, Status>>,
}

impl Reader {
    fn send_log(&self, start: Start) -> Result<(), Status> {
        let Some(log) = self.wait_for_log()? else { return Ok(()) };
        let mut file = log.open_for_thread().map_err(|error| match error {
            Unreadable::Missing(_) => Status::not_found(format!(
                "{error}: it was removed or replaced, or the frame logs to Loki"
            )),
            _ => Status::failed_precondition(error.to_string()),
        })?;
        let mut offset = offset_of(start, &mut file).map_err(unreadable)?;
        self.send(offset, Vec::new())?;
        loop {
            // Asked before the read: by the time that a frame has ended, its footer is written.
            let is_last_round = !self.follow || !self.is_live();
            offset = self.send_rest(&mut file, offset)?;
            if is_last_round {
                return Ok(());
            }
            self.interval()?;
        }
    }

    /// `None` if there is none yet, and the caller will not wait.
    fn wait_for_log(&self) -> Result<Option<RecordedLog>, Status> {
        let mut has_answered = false;
        loop {
            let may_come = self.is_live();
            match self.agent.supervisor.recorded_log(self.id).map_err(unreadable)? {
                None if !may_come => {
                    return Err(Status::not_found(format!(
                        "this attempt never started, so no log of it is on record; `framewarden status {}` says why",
                        self.id
                    )));
                }
                None if self.follow => {}
                found => return Ok(found),
            }
            if !has_answered {
                self.send(0, Vec::new())?;
                has_answered = true;
            }
            self.interval()?;
        }
    }

    /// Sends what the file holds now, and returns where that ends.
    fn send_rest(&self, file: &mut File, offset: u64) -> Result<u64, Status> {
        let end = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
        // The frame may have emptied its log.
        let mut offset = if offset > end { 0 } else { offset };
        while offset < end {
            let data = read_at(file, offset, PIECE.min(end - offset)).map_err(unreadable)?;
            let length = data.len() as u64;
            if length == 0 {
                break;
            }
            self.send(offset, data)?;
            offset += length;
        }
        Ok(offset)
    }

    fn is_live(&self) -> bool {
        self.agent.table.read().is_live(self.id)
    }

    fn send(&self, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.pieces.blocking_send(Ok(ReadLogResponse { data, offset })).map_err(|_| hung_up())
    }

    fn interval(&self) -> Result<(), Status> {
        thread::sleep(FOLLOW_INTERVAL);
        if self.pieces.is_closed() { Err(hung_up()) } else { Ok(()) }
    }
}

fn hung_up() -> Status {
    Status::cancelled("the caller has gone")
}

fn unreadable(cause: impl std::error::Error) -> Status {
    Status::failed_precondition(format!("cannot read the log: {cause}"))
}

fn read_at(file: &mut (impl Read + Seek), offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::with_capacity(most.try_into().unwrap_or(0));
    file.seek(SeekFrom::Start(offset))?;
    file.take(most).read_to_end(&mut data)?;
    Ok(data)
}

fn offset_of(start: Start, file: &mut (impl Read + Seek)) -> io::Result<u64> {
    let length = file.seek(SeekFrom::End(0))?;
    let mut lines = match start {
        Start::Offset(offset) => return Ok(offset),
        Start::LastBytes(bytes) => return Ok(length.saturating_sub(bytes)),
        Start::LastLines(0) => return Ok(length),
        Start::LastLines(lines) => lines,
    };
    // A line break in the last byte starts no line.
    let mut end = length.saturating_sub(1);
    while end > 0 {
        let from = end.saturating_sub(PIECE);
        let data = read_at(file, from, end - from)?;
        for (index, _) in data.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
            lines -= 1;
            if lines == 0 {
                return Ok(from + index as u64 + 1);
            }
        }
        end = from;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(lines: u32, text: &str) -> &str {
        let offset = offset_of(Start::LastLines(lines), &mut io::Cursor::new(text)).unwrap();
        &text[offset.try_into().unwrap()..]
    }

    #[test]
    fn the_last_lines_are_counted_as_tail_counts_them() {
        assert_eq!([0, 1, 2, 9].map(|n| last(n, "a\n\nb\n")), ["", "b\n", "\nb\n", "a\n\nb\n"]);
        assert_eq!([last(1, "a\nb"), last(1, ""), last(1, "\n")], ["b", "", "\n"]);
        let long = format!("{}\nend\n", "x".repeat(200_000));
        assert_eq!(last(2, &format!("first\n{long}")), long);
    }
}
