//! A [`Record`] as bytes: postcard in COBS framing, which has no zero but the one at its end.

use serde::{Deserialize, Serialize};

use crate::{Circumstances, Record};

/// A later form goes at the end. Earlier versions pass over it.
#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    #[serde(borrow)]
    First(Record<'a>),
    Second(#[serde(borrow)] Record<'a>, Circumstances),
}

impl<'a> Stored<'a> {
    fn into_record(self) -> Record<'a> {
        match self {
            Self::First(record) => record,
            Self::Second(record, circumstances) => Record { circumstances, ..record },
        }
    }
}

impl<'a> Record<'a> {
    pub fn encode(self) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec_cobs(&Stored::Second(self, self.circumstances))
    }

    /// `None` for one that was cut short, or has a later form. It changes `framed`.
    pub fn decode(framed: &'a mut [u8]) -> Option<Self> {
        postcard::from_bytes_cobs(framed).ok().map(Stored::into_record)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use framewarden_supervisor::Bytes;

    use super::*;
    use crate::units::Cores;

    #[test]
    fn the_stored_form_does_not_change() {
        let seconds = Duration::from_secs;
        let record = Record {
            attempt_id: "id",
            job_name: "j",
            layer_name: "l",
            frame_name: "f",
            user_name: "u",
            started: 1,
            ended: 2,
            run_time: seconds(3),
            exit_status: 4,
            exit_signal: 5,
            cause: Some("c"),
            launch_failure: Some("a"),
            exit_rule: Some("r"),
            crash: Some("s"),
            cores: Cores::whole(1),
            user_time: seconds(6),
            system_time: seconds(7),
            reserved_memory: Some(Bytes(8)),
            peak_memory: Bytes(9),
            needed_memory: Some(Bytes(10)),
            io: Some([11, 12].map(Bytes)),
            waits: Some([13, 14, 15].map(seconds)),
            peak_scratch: Some(Bytes(16)),
            circumstances: Circumstances::default(),
        };
        let stored = b"\0\x02id\x01j\x01l\x01f\x01u\x02\x04\x03\0\x08\x0a\x01\x01c\x01\x01a\x01\x01r\x01\x01s\
            \x64\x06\0\x07\0\x01\x08\x09\x01\x0a\x01\x0b\x0c\x01\x0d\0\x0e\0\x0f\0\x01\x10";
        assert_eq!(postcard::to_stdvec(&Stored::First(record)).unwrap(), stored);
        assert_eq!(postcard::from_bytes(stored).map(Stored::into_record), Ok(record));

        let circumstances = Circumstances {
            is_forecast: true,
            was_paused: false,
            has_thrashed: true,
            busy_threads: Some(17),
        };
        let stored = [b"\x01", &stored[1..], b"\x01\0\x01\x01\x11"].concat();
        assert_eq!(postcard::to_stdvec(&Stored::Second(record, circumstances)).unwrap(), stored);
        let read = postcard::from_bytes(&stored).map(Stored::into_record);
        assert_eq!(read, Ok(Record { circumstances, ..record }));
    }
}
