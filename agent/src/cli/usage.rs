//! `framewarden usage`

use std::time::Duration;

use anyhow::Result;
use framewarden_proto::v1;

use super::{
    connection::{Client, Target, Targets, ask_each, print_as},
    filter::FilterArgs,
    json,
    output::warn,
    show,
};
use crate::api::usage::merge;

/// An agent reads its records for one caller at a time, and its disk may be busy.
const EXTRA_TIME: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    agents: Targets,
}

/// The exit code is 1 if an agent was left out.
pub(super) async fn main(Args { filter, agents }: Args) -> Result<u8> {
    let request = v1::GetUsageRequest { filter: Some(filter.into()) };
    let ask = async |target: &Target| {
        let answer = target.call(EXTRA_TIME, request.clone(), Client::get_usage).await?;
        if answer.is_truncated {
            let agent = target.address();
            warn(&format!(
                "too many layers match on {agent}, so the oldest are left out; narrow the search"
            ));
        }
        Ok(answer.layers)
    };
    let targets = agents.list().await?;
    let answers = ask_each(&targets, ask).await?;
    let is_partial = answers.len() < targets.len();

    let layers = merge(answers.into_iter().flatten());
    let for_people = || match layers.is_empty() {
        true => "No finished frame is on record that matches.".into(),
        false => layers.iter().map(show::layer).collect::<Vec<_>>().join("\n\n"),
    };
    print_as(agents.json, || layers.iter().map(json::layer).collect(), for_people)?;
    Ok(is_partial.into())
}
