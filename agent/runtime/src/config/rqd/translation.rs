//! Taking RQD's keys one by one, so that whatever is left can be named.

use std::{
    fmt::Display,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::{Context, Result, anyhow, bail};

use super::Host;
use crate::{
    config::{
        AGENT_PORT,
        layers::{self, Assignment, Layer},
    },
    net::{Address, Family, interfaces},
    text::printable,
};

/// A key of RQD's, as `section.key`, with what the file or a variable gives it.
pub(super) type Entry = Assignment;

/// A value, and the line, variable or default that it came from.
#[derive(Clone)]
pub(super) struct Found<T> {
    pub(super) value: T,
    pub(super) origin: String,
}

impl<T> Found<T> {
    pub(super) fn map<U>(self, change: impl FnOnce(T) -> U) -> Found<U> {
        Found { value: change(self.value), origin: self.origin }
    }
}

impl Found<bool> {
    /// `value`, if this is on.
    pub(super) fn then<U>(self, value: U) -> Option<Found<U>> {
        self.value.then(|| self.map(|_| value))
    }
}

/// Keys that have no counterpart here, and why. A name also covers the keys below it.
pub(super) type Unused = &'static [(&'static [&'static str], &'static str)];

pub(super) struct Translation {
    entries: Vec<Entry>,
    /// The keys that were looked for, to suggest for a misspelt one.
    known: Vec<String>,
    default_origin: &'static str,
    result: Layer,
}

/// Reading RQD's keys.
impl Translation {
    pub(super) fn new(entries: Vec<Entry>, default_origin: &'static str) -> Self {
        Self { entries, known: Vec::new(), default_origin, result: Layer::default() }
    }

    pub(super) fn by_default<T>(&self, value: T) -> Found<T> {
        Found { value, origin: self.default_origin.into() }
    }

    /// The value of a key that takes one.
    pub(super) fn text(&mut self, key: &str) -> Result<Option<Found<String>>> {
        let Some(Entry { mut values, origin, .. }) = self.take(key)? else { return Ok(None) };
        if values.len() > 1 {
            bail!("{origin}: expected one value, found {}", values.len());
        }
        Ok(values.pop().map(|value| Found { value, origin }))
    }

    pub(super) fn parsed<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<Found<T>>> {
        let Some(Found { value, origin }) = self.text(key)? else { return Ok(None) };
        let value = parse(value.trim()).map_err(|why| anyhow!("{origin}: {value:?}: {why}"))?;
        Ok(Some(Found { value, origin }))
    }

    pub(super) fn switch(&mut self, key: &str, default: bool) -> Result<Found<bool>> {
        Ok(self.parsed(key, boolean)?.unwrap_or_else(|| self.by_default(default)))
    }

    /// A list, or text with spaces or commas in it, unless there are no words.
    pub(super) fn words(&mut self, key: &str) -> Result<Option<Found<Vec<String>>>> {
        let found = self
            .take(key)?
            .map(|entry| Found { value: split(&entry.values.join(" ")), origin: entry.origin });
        Ok(found.filter(|found| !found.value.is_empty()))
    }

    /// Every entry below `section`, with the rest of its key.
    pub(super) fn section(&mut self, section: &str) -> Vec<Entry> {
        let entries = self.entries.extract_if(.., |entry| below(&entry.key, section).is_some());
        let shorten = |entry: Entry| Entry {
            key: below(&entry.key, section).unwrap_or_default().into(),
            ..entry
        };
        entries.map(shorten).collect()
    }

    /// The origin of the first entry below `section`.
    pub(super) fn first_in(&self, section: &str) -> Option<String> {
        let first = self.entries.iter().find(|entry| below(&entry.key, section).is_some());
        first.map(|entry| entry.origin.clone())
    }

    /// A blank value counts as none.
    fn take(&mut self, key: &str) -> Result<Option<Entry>> {
        self.known.push(key.into());
        let found = self.entries.extract_if(.., |entry| entry.key.eq_ignore_ascii_case(key));
        match &found.collect::<Vec<_>>()[..] {
            [first, second, ..] => bail!("{} repeats {}; remove one", second.origin, first.origin),
            [blank] if blank.values.concat().trim().is_empty() => {
                self.ignore(&blank.origin, "it has no value");
                Ok(None)
            }
            found => Ok(found.first().cloned()),
        }
    }
}

/// Writing our settings.
impl Translation {
    /// Gives a setting its value, or a list one more.
    pub(super) fn set(&mut self, key: &str, found: Found<impl Display>) {
        self.extend(key, found.map(|value| [value]));
    }

    pub(super) fn set_some(&mut self, key: &str, found: Option<Found<impl Display>>) {
        if let Some(found) = found {
            self.set(key, found);
        }
    }

    /// Sets what that RQD does whatever its config says.
    pub(super) fn always(&mut self, key: &str, value: impl Display) {
        self.set(key, self.by_default(value));
    }

    /// Copies a key that differs from ours only in name.
    pub(super) fn rename(&mut self, theirs: &str, ours: &str) -> Result<()> {
        self.text(theirs).map(|found| self.set_some(ours, found))
    }

    pub(super) fn extend(&mut self, key: &str, found: Found<impl IntoIterator<Item: Display>>) {
        let Found { value, origin } = found;
        let values = value.into_iter().map(|value| value.to_string()).collect();
        match self.result.assignments.iter_mut().find(|earlier| earlier.key == key) {
            None => self.result.assignments.push(Assignment { key: key.into(), values, origin }),
            Some(earlier) => {
                earlier.values.extend(values);
                if !earlier.origin.split("; ").any(|known| known == origin) {
                    earlier.origin = format!("{}; {origin}", earlier.origin);
                }
            }
        }
    }

    pub(super) fn ignore(&mut self, origin: &str, why: &str) {
        self.warn(&format!("{origin} is ignored: {why}"));
    }

    pub(super) fn warn(&mut self, warning: &str) {
        self.result.warnings.push(printable(warning));
    }

    /// Names every entry that was not taken.
    pub(super) fn finish(mut self, unused: Unused) -> Layer {
        for Entry { key, origin, .. } in std::mem::take(&mut self.entries) {
            let covers =
                |name: &&str| key.eq_ignore_ascii_case(name) || below(&key, name).is_some();
            let why = match unused.iter().find(|(names, _)| names.iter().any(covers)) {
                Some((_, why)) => (*why).to_owned(),
                None => match self.meant_by(&key) {
                    Some(meant) => format!("there is no such key; did you mean {meant}?"),
                    None => "there is no such key".into(),
                },
            };
            self.ignore(&origin, &why);
        }
        self.result
    }

    /// Only last parts are compared, which also finds a key that is in the wrong section.
    fn meant_by(&self, key: &str) -> Option<&String> {
        let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_lowercase();
        let known: Vec<_> = self.known.iter().map(|known| last(known)).collect();
        let meant = layers::closest(&last(key), known.iter().map(String::as_str))?;
        self.known.iter().find(|known| last(known) == meant)
    }
}

/// What both RQDs do alike.
impl Translation {
    pub(super) fn schedulers(&mut self, names: Found<Vec<String>>, port: u16) -> Result<()> {
        let Found { value: names, origin } = names;
        let read =
            |name| Address::parser(port)(name).map_err(|why| anyhow!("{origin}: {name:?}: {why}"));
        let value = names.iter().map(String::as_str).map(read).collect::<Result<Vec<_>>>()?;
        self.extend("scheduler", Found { value, origin });
        Ok(())
    }

    /// Sets `listen` to every address, or to one interface's.
    pub(super) fn listen(&mut self, port: &str, interface: &str, family: Family) -> Result<()> {
        let port = self.parsed(port, self::port)?.unwrap_or_else(|| self.by_default(AGENT_PORT));
        let (ip, origin): (IpAddr, _) = match (self.text(interface)?, family) {
            (Some(Found { value, origin }), _) => (
                interfaces::address_of(value.trim(), Some(family)).context(origin.clone())?,
                origin,
            ),
            (None, Family::V4) => (Ipv4Addr::UNSPECIFIED.into(), port.origin),
            (None, Family::V6) => (Ipv6Addr::UNSPECIFIED.into(), port.origin),
        };
        self.set("listen", Found { value: SocketAddr::new(ip, port.value), origin });
        Ok(())
    }

    /// Root is left without a choice if `key` is off, and is asked for one.
    pub(super) fn run_as(&mut self, key: &str, host: &Host) -> Result<Found<bool>> {
        let switches = self.switch(key, false)?;
        match (switches.value, host) {
            (true, Host { is_windows: true, .. }) => {
                self.ignore(&switches.origin, "nothing switches users on Windows");
            }
            (false, Host { is_windows: true, .. }) => {}
            (true, _) => self.set("run-as", switches.clone().map(|_| "job")),
            (false, Host { is_root: true, .. }) => {
                self.result.unswitched = Some(switches.origin.clone());
            }
            (false, _) => self.set("run-as", switches.clone().map(|_| "agent")),
        }
        Ok(switches)
    }

    pub(super) fn allow_reboots(&mut self, host: &Host) {
        if !host.is_windows {
            self.always("reboot-command", "systemctl reboot");
        }
    }
}

/// The rest of `key`, if it starts with `section` and a dot.
fn below<'a>(key: &'a str, section: &str) -> Option<&'a str> {
    let (start, rest) = key.split_at_checked(section.len())?;
    rest.strip_prefix('.').filter(|_| start.eq_ignore_ascii_case(section))
}

pub(super) fn split(text: &str) -> Vec<String> {
    text.replace(',', " ").split_whitespace().map(String::from).collect()
}

fn boolean(text: &str) -> Result<bool, &'static str> {
    match &*text.to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub(super) fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "expected a whole number")
}

pub(super) fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().map_err(|_| "a port is a number up to 65535")
}

/// Both RQDs' names for levels, as ours.
pub(super) fn log_level(text: &str) -> Result<&'static str, &'static str> {
    match &*text.to_lowercase() {
        "trace" | "notset" | "debug" => Ok("debug"),
        "info" => Ok("info"),
        "warn" | "warning" => Ok("warn"),
        "error" | "critical" | "fatal" => Ok("error"),
        _ => Err("expected debug, info, warning or error"),
    }
}
