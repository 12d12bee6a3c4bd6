//! The shows that Cuebot leaves to OpenCue's Rust scheduler. That launches from an address of its
//! own, which Cuebot does not know and so cannot tell us.

use framewarden_proto::show::{
    ShowGetActiveShowsRequest, show_interface_client::ShowInterfaceClient,
};
use tonic::Status;

use crate::net::Channel;

pub(crate) async fn of_the_rust_scheduler(cuebot: Channel) -> Result<Vec<String>, Status> {
    let mut cuebot = ShowInterfaceClient::new(cuebot);
    let answer = cuebot.get_active_shows(ShowGetActiveShowsRequest {}).await?.into_inner();
    let shows = answer.shows.unwrap_or_default().shows.into_iter();
    Ok(shows.filter(|show| show.scheduler_managed).map(|show| show.name).collect())
}
