//! What a scrape gets, in Prometheus's text format.

use std::{fmt, sync::Arc};

use prometheus_client::{encoding::text::encode_registry, registry::Registry};

use super::{events::Metrics, gauges::Gauges};
use crate::{net::Authorizer, runtime::Agent};

/// The sources of a page.
pub(crate) struct Page {
    pub(crate) agent: Arc<Agent>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) counters: Arc<Metrics>,
}

impl Page {
    pub(super) fn render(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("framewarden");
        let host = self.agent.host.snapshot();
        let mut gauges = Gauges(&mut registry);
        gauges.of_host(&host, self.authorizer.refusals().len());
        gauges.of_memory(&self.agent.memory.reading());
        gauges.of_gpus(&host);
        gauges.of_frames(&self.agent.table.read());
        gauges.of_reports(&self.agent.table.read());
        self.counters.register(&mut registry);

        let mut text = String::new();
        encode_registry(&mut text, &registry)?;
        Ok(name_counters_in_full(&text))
    }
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
