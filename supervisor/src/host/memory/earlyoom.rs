//! Whether earlyoom is running, and at what level it kills. Its command line says that.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    Bytes,
    kernel_file::{KernelFile, checked},
    process,
};

/// A search reads the name of every process.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_PERCENT: f64 = 10.0;
const CAP_KILL: u64 = 1 << 5;

/// Available memory and free swap. earlyoom kills when both are at its own levels or below.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Level {
    pub(crate) memory: Bytes,
    pub(crate) swap: Bytes,
}

impl Level {
    pub(crate) fn of(meminfo: &KernelFile) -> Self {
        Self { memory: meminfo.kib(&["MemAvailable"]), swap: meminfo.kib(&["SwapFree"]) }
    }

    /// How much more can be used before `floor` is reached.
    pub(crate) fn above(self, floor: Self) -> Bytes {
        (self.memory - floor.memory) + (self.swap - floor.swap)
    }
}

/// Remembers the last search: when it was, and earlyoom's arguments if it was found.
#[derive(Default)]
pub(crate) struct Earlyoom(Option<(Instant, Option<String>)>);

impl Earlyoom {
    /// Where it kills. It is not searched for anew while over a third of the memory is `available`.
    pub(crate) fn floor(&mut self, meminfo: &KernelFile, available: Bytes) -> Option<Level> {
        let is_due = |(at, _): &(Instant, _)| {
            at.elapsed() >= SEARCH_INTERVAL && is_within_reach(meminfo, available)
        };
        if self.0.as_ref().is_none_or(is_due) {
            let before = self.0.take().and_then(|(_, arguments)| arguments);
            self.0 = Some((Instant::now(), checked(search).unwrap_or(before)));
        }
        let arguments = self.0.as_ref()?.1.as_ref()?;
        floor_given(
            arguments.split('\0').skip(1),
            meminfo.kib(&["MemTotal"]),
            meminfo.kib(&["SwapTotal"]),
        )
    }
}

/// Whether so little is available that any usual setting of earlyoom's could matter.
pub(crate) fn is_within_reach(meminfo: &KernelFile, available: Bytes) -> bool {
    available <= meminfo.kib(&["MemTotal"]) / 3
}

fn search() -> Option<String> {
    let own_users = KernelFile::read("/proc/self/uid_map");
    process::all_pids().into_iter().find_map(|pid| {
        let file = |name| KernelFile::read(format!("/proc/{pid}/{name}"));
        file("comm").filter(|name| name.text() == "earlyoom\n")?;
        // Any user can give a process that name, and in a namespace any capability.
        let status = file("status")?;
        let may_kill = u64::from_str_radix(status.word("CapEff")?, 16).ok()? & CAP_KILL != 0;
        let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let sees_us = pids.is_none_or(|pids| pids.split_whitespace().count() == 1)
            && file("uid_map").as_ref().map(KernelFile::text)
                == own_users.as_ref().map(KernelFile::text);
        (may_kill && sees_us).then(|| fs::read_to_string(format!("/proc/{pid}/cmdline")).ok())?
    })
}

/// `None` for a dry run. Of a percentage and a size, the lower counts.
fn floor_given<'a>(
    mut words: impl Iterator<Item = &'a str>,
    memory: Bytes,
    swap: Bytes,
) -> Option<Level> {
    let mut given = Vec::new();
    while let Some(word) = words.next() {
        match word {
            "--dryrun" => return None,
            "--prefer" | "--avoid" | "--ignore" => _ = words.next(),
            _ if word.starts_with("--") => {}
            _ => {
                let Some(at) = word.find(['m', 's', 'M', 'S', 'r', 'N', 'P']) else { continue };
                let (letter, value) = word[at..].split_at(1);
                let value = if value.is_empty() { words.next().unwrap_or_default() } else { value };
                // `TERM,KILL`. It begins with whichever is higher.
                let numbers = value.split(',').filter_map(|number| number.trim().parse().ok());
                given.extend(numbers.reduce(f64::max).map(|number| (letter, number)));
            }
        }
    }
    #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    let level = |percent: &str, kib: &str, total: Bytes| {
        let last = |wanted| given.iter().rfind(|(letter, _)| *letter == wanted).map(|it| it.1);
        let of_total = |percent: f64| total.0 as f64 * percent / 100.0;
        let both = last(percent).map(of_total).into_iter().chain(last(kib).map(|kib| kib * 1024.0));
        Bytes(both.reduce(f64::min).unwrap_or(of_total(DEFAULT_PERCENT)) as u64).min(total)
    };
    Some(Level { memory: level("m", "M", memory), swap: level("s", "S", swap) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_levels_are_read_from_the_command_line() {
        for (line, expected) in [
            ("-r 3600", Some((100, 50))),
            ("-m 5 -s 100", Some((50, 500))),
            ("-npm2.5,1 -S20", Some((25, 20))),
            ("-m 4 -M 30,10 --prefer -m99 --avoid=-s1 -N /m", Some((30, 50))),
            ("-M 200 -m 3 -m 4", Some((40, 50))),
            ("-m", Some((100, 50))),
            ("-m 5 --dryrun", None),
        ] {
            let floor = floor_given(line.split(' '), Bytes::from_kib(1000), Bytes::from_kib(500));
            assert_eq!(floor.map(|it| (it.memory.kib(), it.swap.kib())), expected, "{line}");
        }
    }
}
