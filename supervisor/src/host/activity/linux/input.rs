//! Keyboards, mice and tablets, through evdev. Each reader has its own copy of the events.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::{self, File},
    io::{self, ErrorKind, Read},
    mem::offset_of,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::Duration,
};

use nix::libc::{self, input_event};

use super::Activity;

const DIRECTORY: &str = "/dev/input";
const EVENT_SIZE: usize = size_of::<input_event>();
/// Keys, buttons and touches, and relative motion. Absolute motion is left out, because an
/// accelerometer or a worn joystick never stops, and so are switches, such as a headphone jack's.
const EV_KEY: u16 = 1;
const EV_REL: u16 = 2;
/// More than the kernel queues for one reader, so that one read takes it all.
const QUEUE: usize = 4096 * EVENT_SIZE;

#[derive(Default)]
pub(super) struct Devices(BTreeMap<PathBuf, File>);

impl Devices {
    pub(super) fn look(&mut self, activity: &mut Activity) {
        let mut events = vec![0; QUEUE];
        self.0.retain(|path, device| match device.read(&mut events) {
            Ok(length) => {
                if is_from_a_person(&events[..length]) {
                    activity.note_use(Duration::ZERO, format!("input on {}", path.display()));
                }
                true
            }
            // Anything else means unplugged.
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        });
        activity.blind = self.open_new().err().map(|(path, error)| {
            format!("cannot read {}: {error}; run as root, or in the group input", path.display())
        });
    }

    /// Opens all that it can, and gives the last failure.
    fn open_new(&mut self) -> Result<(), (PathBuf, io::Error)> {
        let unless_gone = |path, error: io::Error| match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV | libc::ENXIO) => Ok(()),
            _ => Err((path, error)),
        };
        let entries = match fs::read_dir(DIRECTORY) {
            Ok(entries) => entries.flatten(),
            Err(error) => return unless_gone(DIRECTORY.into(), error),
        };
        let mut result = Ok(());
        for entry in entries.filter(|e| e.file_name().as_encoded_bytes().starts_with(b"event")) {
            let Entry::Vacant(new) = self.0.entry(entry.path()) else { continue };
            match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(new.key()) {
                Ok(device) => _ = new.insert(device),
                Err(error) => result = unless_gone(new.into_key(), error).and(result),
            }
        }
        result
    }
}

fn is_from_a_person(events: &[u8]) -> bool {
    const TYPE: usize = offset_of!(input_event, type_);
    let (events, _) = events.as_chunks::<EVENT_SIZE>();
    let mut types = events.iter().map(|event| u16::from_ne_bytes([event[TYPE], event[TYPE + 1]]));
    types.any(|kind| matches!(kind, EV_KEY | EV_REL))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_type_of_a_whole_event_counts(
            types in vec(0..6_u16, 0..4),
            filler in 0..3_u8,
            cut in 0..EVENT_SIZE,
        ) {
            // A time, and then the type, a code and a value.
            let event = |kind: u16| {
                [&[filler; EVENT_SIZE - 8][..], &kind.to_ne_bytes(), &[filler, 0, filler, 0, 0, 0]].concat()
            };
            let mut events: Vec<_> = types.iter().copied().flat_map(event).collect();
            events.extend(&event(EV_KEY)[..cut]);
            prop_assert_eq!(is_from_a_person(&events), types.contains(&1) || types.contains(&2));
        }
    }
}
