//! YAML as a flat list of keys: `grpc.rqd_port`, `runner.log_exit_status_rules.0.regex`.

use std::fmt;

use anyhow::{Context, Result, bail};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};

use super::translation::Entry;
use crate::{
    config::file::{File, refuse_mangled_path},
    text::printable,
};

enum Node {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Spanned<String>, Node)>),
}

pub(super) fn read(file: &File<'_>) -> Result<Vec<Entry>> {
    // `no` may be a tag, and `007` a host.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    let root = serde_saphyr::from_str_with_options(&file.text, options).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        let why = message.split(" at line ").next().unwrap_or_default();
        file.mistake(error.location().map_or(1, line_of), &printable(why))
    })?;
    if let Node::Scalar(_) | Node::List(_) = root {
        bail!("{}: expected sections such as `grpc:` and `machine:`", file.place(1));
    }
    let mut entries = Vec::new();
    flatten(root, "", 1, file, &mut entries);
    for Entry { values, origin, .. } in &entries {
        values.iter().try_for_each(|text| refuse_mangled_path(text)).context(origin.clone())?;
    }
    Ok(entries)
}

fn line_of(location: Location) -> usize {
    location.line().try_into().unwrap_or(usize::MAX)
}

fn flatten(node: Node, key: &str, line: usize, file: &File<'_>, entries: &mut Vec<Entry>) {
    let below = |name: &str| if key.is_empty() { name.into() } else { format!("{key}.{name}") };
    let mut values = Vec::new();
    match node {
        Node::Null => {}
        Node::Scalar(text) => values.push(text),
        Node::List(items) => {
            for (index, item) in items.into_iter().enumerate() {
                match item {
                    Node::Scalar(text) => values.push(text),
                    other => flatten(other, &below(&index.to_string()), line, file, entries),
                }
            }
        }
        Node::Map(pairs) => {
            // RQD's sample has a nameless key, to keep a section from being empty.
            for (name, node) in pairs.into_iter().filter(|(name, _)| !name.value.is_empty()) {
                flatten(node, &below(name.value.trim()), line_of(name.referenced), file, entries);
            }
        }
    }
    if !values.is_empty() {
        let origin = format!("{}: {}", file.place(line), printable(key));
        entries.push(Entry { key: key.into(), values, origin });
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),+) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.to_string()))
        }
    )+};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a mapping")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Node, A::Error> {
        let pairs = std::iter::from_fn(|| pairs.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(Node::Map)
    }
}
