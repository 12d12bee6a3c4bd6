//! Prometheus metrics. Every label has a few fixed values, and none names a job or a user.

mod events;
mod gauges;
mod server;

use std::{fmt, sync::Arc};

pub(crate) use events::Metrics;
use prometheus_client::{encoding::text::encode_registry, registry::Registry};
pub(crate) use server::serve;

use crate::{agent::Agent, api::Api};

type Labels = Vec<(&'static str, String)>;

/// What a scrape gets, in Prometheus's text format.
fn page(agent: &Arc<Agent>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("framewarden");
    let (host, frames) = Api(agent.clone()).overview();
    gauges::register(&mut registry, &host, &frames);
    agent.metrics.register(&mut registry);
    let mut text = String::new();
    encode_registry(&mut text, &registry)?;
    Ok(name_counters_in_full(&text))
}

/// The library writes OpenMetrics, which describes a counter without its `_total`. For what we
/// use, that is all that sets it apart from the older format, which every tool reads.
fn name_counters_in_full(text: &str) -> String {
    let counters =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(text.into(), |text, name| {
        text.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}

/// Every value of a protobuf enum but the unspecified one, so that each series exists from the start.
fn variants<E: TryFrom<i32>>() -> impl Iterator<Item = E> {
    (1..).map_while(|number| E::try_from(number).ok())
}
